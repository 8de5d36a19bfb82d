"""The gateway's own time for a choice, and for a prompt's affinity."""

import asyncio
import statistics
import time
from random import Random

from benchmarks.routing.scenario import text
from gateway.balance import affinity
from gateway.balance.dispatch import Dispatcher, Waiter
from gateway.balance.pick import Work, choose
from gateway.balance.routing import Offer
from gateway.config import BackendConfig
from gateway.config.schema import Queue
from gateway.engines import Card
from gateway.fleet import Backend
from gateway.state import State

BACKENDS = 200
RUNS = 2000
WORK = Work(prompt_tokens=1000, answer_tokens=256)
PROMPTS = {"1 KB": 10**3, "100 KB": 10**5, "1 MB": 10**6, "10 MB": 10**7}
MESSAGES = 10


def microseconds(action, runs: int = RUNS) -> float:
    """The median, in this thread's CPU time, which other processes disturb least."""
    spans = []
    for _ in range(runs):
        began = time.thread_time()
        action()
        spans.append(time.thread_time() - began)
    return 1e6 * statistics.median(spans)


def backends(speeds: tuple[float, float]) -> list[Backend]:
    random, made = Random(0), []
    for index in range(BACKENDS):
        backend = Backend(str(index), BackendConfig(url="http://127.0.0.1", max_concurrency=32))
        backend.list_models([Card("model", "vllm", None, None, {})])
        backend.probe_passed(asleep=False, now=time.time())
        pace = 1 / random.uniform(*speeds)
        for _ in range(10):
            backend.load.succeeded()
            backend.load.measure_pace(pace, 0)
        backend.load.add(random.randrange(8))
        made.append(backend)
    return made


async def lease_microseconds(fleet: list[Backend]) -> float:
    dispatcher, queue, spans = Dispatcher(State()), Queue(), []
    offer = Offer("model", [backend.replicas["model"] for backend in fleet])
    for _ in range(RUNS):
        began = time.thread_time()
        await dispatcher.release(await dispatcher.lease(Waiter(lambda: offer, WORK, queue, "model")))
        spans.append(time.thread_time() - began)
    return 1e6 * statistics.median(spans)


def affinity_microseconds(chars: int) -> float:
    random, table = Random(0), {}
    turns = [text(random, chars // MESSAGES) for _ in range(MESSAGES)]

    def route() -> None:
        marks = affinity.marks_of("model", turns)
        match = affinity.deepest(marks, [table.get(mark.row) for mark in marks])
        table.update(affinity.rows_after(marks, match, "backend", 0))

    return microseconds(route, runs=200)


def report() -> None:
    print(f"| {BACKENDS} backends | `choose`, µs | Lease and release, µs |\n| --- | ---: | ---: |")
    for name, speeds in {"mixed": (12, 98), "uniform": (45, 45)}.items():
        fleet = backends(speeds)
        loads = [backend.load for backend in fleet]
        alone = microseconds(lambda loads=loads: choose(loads, WORK, 0))
        print(f"| {name} | {alone:.0f} | {asyncio.run(lease_microseconds(fleet)):.0f} |")
    print("\n| Prompt | Affinity, µs |\n| --- | ---: |")
    for name, chars in PROMPTS.items():
        print(f"| {name} | {affinity_microseconds(chars):.0f} |")
