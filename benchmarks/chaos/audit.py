"""What must hold of the gateways once the clients have finished. Each function gives the problems that it finds."""

import asyncio
import re
import signal
from collections import Counter

import psutil

from benchmarks.chaos import plan
from tests.harness import until

PATIENCE_SECONDS = 60
REDIS_CONNECTIONS = 2


async def count_tasks(gateway):
    mark = len(gateway.lines)
    gateway.process.send_signal(signal.SIGUSR1)
    found = await until(lambda: re.search(r"tasks=(\S+)", "".join(gateway.lines[mark:])))
    return Counter(found[1].split(","))


async def is_healthy(gateway, at_least=1):
    """Whether every backend is, and there are so many."""
    await asyncio.sleep(0.05)  # the status is dear
    states = [backend["state"] for backend in (await gateway.get("/admin/status"))["backends"]]
    return set(states) == {"healthy"} and len(states) >= at_least


async def leftovers(gateway, engines, resting_tasks):
    async def no_slots_or_queues():
        status = await gateway.get("/admin/status")
        return not any([*(each["in_flight"] for each in status["backends"]), *(q["depth"] for q in status["queues"])])

    async def no_more_tasks():
        return (await count_tasks(gateway)).total() <= resting_tasks.total()

    async def no_stray_sockets():
        await asyncio.sleep(0.1)  # listing them is slow
        # A probe's connection to each engine, the listener, and the connection that asks for the status.
        states = Counter(each.status for each in psutil.Process(gateway.process.pid).net_connections())
        return not states[psutil.CONN_CLOSE_WAIT] and states.total() <= len(engines) + REDIS_CONNECTIONS + 2

    conditions = {
        "a backend that is missing or not healthy": lambda: is_healthy(gateway, len(engines)),
        "slots or queues": no_slots_or_queues,
        "a generation": lambda: not any(engine.running for engine in engines),
        "tasks": no_more_tasks,
        "sockets": no_stray_sockets,
    }
    problems = []
    for name, condition in conditions.items():
        try:
            await until(condition, PATIENCE_SECONDS)
        except TimeoutError:
            extra = f" {dict(await count_tasks(gateway) - resting_tasks)}" if condition is no_more_tasks else ""
            problems.append(f"left over: {name}{extra}")
    return problems


def quarantines(gateways):
    """The backend of each."""
    return re.findall(r" quarantined backend=(\S+)", "".join(line for each in gateways for line in each.lines))


def misdeeds(gateways, engines, upsets):
    """Of all the gateways, those that were killed included."""
    books = {
        "quarantines of sound replicas": (sum(name.endswith("sound") for name in quarantines(gateways)), 0),
        "restarts": (sum(engine.restarts for engine in engines), upsets["go bad"] + upsets["hang"]),
        "tracebacks": (sum("Traceback" in line for gateway in gateways for line in gateway.lines), 0),
    }
    return _differences(books)


async def miscounts(gateway, endings):
    """`endings` is what its clients saw: how many got an answer, got an error, or left."""

    async def counted(suffix, *outcomes):
        labels = [{"outcome": outcome} for outcome in outcomes] or [{}]
        series = [each | {"model": model + suffix} for model in plan.MODELS for each in labels]
        return sum([await gateway.metric("requests_total", **each) or 0 for each in series])

    errors = await counted("", "degenerate", "failed", "busy")
    books = {
        "answers": (await counted("") - errors, endings["answer"]),
        "errors": (errors, endings["error"]),
        "clients that left": (await counted("-leaver"), endings["left"]),
    }
    return _differences(books)


def _differences(books):
    return [f"{name}: there were {found:g}, not {due}" for name, (found, due) in books.items() if found != due]
