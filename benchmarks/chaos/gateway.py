"""`llm-gateway`, which also prints the names of its tasks on SIGUSR1."""

import asyncio
import signal

from gateway.cli import main


def task_names():
    return ",".join(task.get_coro().__qualname__ for task in asyncio.all_tasks())


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: print(f"tasks={task_names()}", flush=True))
    raise SystemExit(main())
