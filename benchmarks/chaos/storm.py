"""The run itself: a gateway process, engines that go wrong, and clients that keep asking."""

import asyncio
import json
import re
import signal
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import aiohttp
import psutil

from benchmarks.chaos import judge, plan
from gateway.simulator import Flood, SimulatedEngine
from tests.harness import PATHS, Caller, Got, process, until

CLIENTS = 32
HANG_SECONDS = 90
STALL_SECONDS = 3
_NUMBER = re.compile(r"Tell story (\d+) ")


@dataclass
class Report:
    verdicts: Counter = field(default_factory=Counter)
    by_fault: dict = field(default_factory=lambda: defaultdict(Counter))
    """Verdicts, by the first fault that struck the request."""
    upsets: Counter = field(default_factory=Counter)
    megabytes: list = field(default_factory=list)
    """The gateway's memory after each tenth of the run."""
    problems: list = field(default_factory=list)


class Storm:
    def __init__(self, seed: int, requests: int, folder: Path, guard_mode: str = "enforce"):
        self.report = Report()
        self._seed = seed
        self._requests = requests
        self._path = folder / "gateway.json"
        self._guard_mode = guard_mode
        self._chance = Random(seed)
        self._engines = {
            f"{model}-{role}": SimulatedEngine(flavor, [f"/served/{model}"], thinking=thinking)
            for model, thinking in plan.MODELS.items()
            for role, flavor in (("vllm", "vllm"), ("sglang", "sglang"), ("sound", "vllm"))
        }
        self._unreliable = {name: engine for name, engine in self._engines.items() if not name.endswith("sound")}
        self._pending = {}
        self._reached = {}
        self._attempts = defaultdict(list)
        self._killed = set()
        self._progress = asyncio.Event()

    async def run(self) -> Report:
        async with AsyncExitStack() as stack:
            for name, engine in self._engines.items():
                engine.fault_for = lambda body, name=name: self._fault_for(name, body)
                engine.on_request = self._note
                await stack.enter_async_context(engine)
            self._write_config(shuffled=False)
            arguments = ("serve", "--config", self._path)
            self._gateway = await stack.enter_async_context(process(*arguments, module="benchmarks.chaos.gateway"))
            self._process = psutil.Process(self._gateway.process.pid)
            await until(self._all_healthy)
            resting_tasks = await self._count_tasks()
            numbers = iter(range(self._requests))
            upsets = asyncio.create_task(self._upset_things())
            await asyncio.gather(*(self._client(numbers) for _ in range(CLIENTS)))
            upsets.cancel()
            await asyncio.gather(upsets, return_exceptions=True)
            await self._check_rest(resting_tasks)
            await self._check_books()
        return self.report

    def _write_config(self, shuffled: bool):
        backends = {
            name: {"url": engine.url, "weight": 1 if name.endswith("sound") else 3}
            for name, engine in self._engines.items()
        }
        if shuffled:
            for name in self._unreliable:
                backends[name]["max_concurrency"] = self._chance.choice([None, 4, 12])
            del backends[self._chance.choice(list(self._unreliable))]
        served = {
            f"{model}{alias}": {"served_as": [f"/served/{model}"]} for model in plan.MODELS for alias in ("", "-leaver")
        }
        config = {
            "backends": backends,
            "models": served,
            "guard": {"mode": self._guard_mode},
            "retry": {"max_attempts": judge.MAX_ATTEMPTS},
            "timeouts": {"first_token": STALL_SECONDS, "stall": STALL_SECONDS, "heartbeat": 1},
            # Frequent probes would keep the whole connection pool alive, which would hide a leak.
            "health": {"interval": 0.5 if shuffled else 5, "cooldown": 0.002},
        }
        self._path.write_text(json.dumps(config))

    def _note(self, record):
        if (number := _number_in(record.body)) in self._reached:
            self._attempts[number].append(record)
            self._reached[number].set()

    def _fault_for(self, name, body):
        faults = self._pending.get(_number_in(body))
        return faults.pop(0) if faults and name in self._unreliable else None

    async def _upset_things(self):
        """One upset at a time, paced by the requests, so that a fast machine has as many as a slow one."""
        while True:
            for upset in (self._kill, self._reload, self._flood):
                await self._progress.wait()
                self._progress.clear()
                await upset(self._chance.choice(list(self._unreliable.values())))
                self.report.upsets[upset.__name__.strip("_")] += 1

    async def _kill(self, engine):
        def note_victims():
            # An answer that was finished may still have been lost on its way.
            self._killed |= {each for records in self._attempts.values() for each in records if each in engine.requests}

        try:
            note_victims()
            await engine.stop()
            note_victims()
            await asyncio.sleep(0.2)
        finally:
            await engine.start()

    async def _reload(self, _):
        self._write_config(shuffled=True)

    async def _flood(self, engine):
        engine.fail(Flood(at=3), times=None)
        try:
            await asyncio.sleep(0.5)
        finally:
            engine.heal()

    async def _client(self, numbers):
        async with aiohttp.ClientSession() as http:
            await self._work_through(numbers, Caller(self._gateway.url, http))

    async def _work_through(self, numbers, caller):
        for number in numbers:
            order = plan.order(self._seed, number)
            self._pending[number], self._reached[number] = list(order.faults), asyncio.Event()
            await (self._leave(order) if order.leaves else self._ask(order, caller))
            del self._pending[number], self._reached[number]
            self._attempts.pop(number, None)
            if number % 100 == 0:
                self._progress.set()
            if (number + 1) % max(self._requests // 10, 1) == 0:
                self.report.megabytes.append(self._process.memory_info().rss / 2**20)

    async def _ask(self, order, caller):
        got = None
        with suppress(TimeoutError):
            async with asyncio.timeout(HANG_SECONDS):
                try:
                    got = await caller.send("POST", PATHS[order.api], json=order.body)
                except aiohttp.ClientError as error:
                    got = Got(200, {}, repr(error).encode())
        faults = []
        for record in self._attempts[order.number]:
            faults += [type(record.fault).__name__] * bool(record.fault) + ["Killed"] * (record in self._killed)
        verdict = judge.verdict(order, got, faults) if got else judge.HANG
        self.report.verdicts[verdict] += 1
        self.report.by_fault[faults[0] if faults else "none"][verdict] += 1
        if verdict in judge.BROKEN_PROMISES:
            seen = got and (got.text, got.reasoning, got.arguments, got.finishes, got.usage, got.error)
            self.report.problems.append(f"{verdict}: {order}, struck by {faults}, got {str(seen)[:1500]}")

    async def _leave(self, order):
        """It leaves only once an engine has its request, so that the gateway is known to have counted it."""
        _, writer = await self._gateway.connect()
        body = json.dumps(order.body).encode()
        head = f"POST {PATHS[order.api]} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n\r\n"
        writer.transport.pause_reading()
        writer.write(head.encode() + body)
        await asyncio.wait_for(self._reached[order.number].wait(), HANG_SECONDS)
        await asyncio.sleep(self._chance.uniform(0, 0.05 if order.leaves == "hangs up" else 1))
        writer.transport.abort()
        self.report.verdicts["left"] += 1

    async def _status(self):
        return await self._gateway.get("/admin/status")

    async def _all_healthy(self):
        return [backend["state"] for backend in (await self._status())["backends"]] == ["healthy"] * len(self._engines)

    async def _count_tasks(self):
        self._gateway.lines.append("\n")
        mark = len(self._gateway.lines)
        self._process.send_signal(signal.SIGUSR1)
        return int((await until(lambda: re.search(r"tasks=(\d+)", "".join(self._gateway.lines[mark:]))))[1])

    async def _check_rest(self, resting_tasks):
        async def no_slots_or_queues():
            status = await self._status()
            return not any(each["in_flight"] for each in status["backends"]) and not any(
                each["depth"] for each in status["queues"]
            )

        async def no_more_tasks():
            return await self._count_tasks() <= resting_tasks

        def no_stray_sockets():
            # A probe's connection to each engine, the listener, and the connection that asks for the status.
            states = Counter(connection.status for connection in self._process.net_connections())
            return not states[psutil.CONN_CLOSE_WAIT] and states.total() <= len(self._engines) + 2

        def no_engine_generating():
            return not any(engine.running for engine in self._engines.values())

        self._write_config(shuffled=False)
        for condition in (self._all_healthy, no_slots_or_queues, no_engine_generating, no_more_tasks, no_stray_sockets):
            try:
                await until(condition, patience=60)
            except TimeoutError:
                self.report.problems.append(f"not at rest: {condition.__name__}")

    async def _check_books(self):
        async def counted(suffix, *outcomes):
            labels = [{"outcome": outcome} for outcome in outcomes] or [{}]
            names = [model + suffix for model in plan.MODELS]
            return sum(
                [await self._gateway.metric("requests_total", model=name, **each) for name in names for each in labels]
            )

        seen, log = self.report.verdicts, "".join(self._gateway.lines)
        errors = seen[judge.ERROR] + seen[judge.UNRESCUED]
        books = {
            "whole answers": (await counted("", "ok", "rescued"), seen.total() - seen["left"] - errors),
            "errors": (await counted("", "degenerate", "failed", "busy"), errors),
            "clients that left": (await counted("-leaver"), seen["left"]),
            "quarantines of sound replicas": (len(re.findall(r"quarantined backend=\w+-sound", log)), 0),
            "tracebacks": (log.count("Traceback"), 0),
        }
        self.report.upsets["quarantine"] = log.count("quarantined backend=")
        self.report.problems += [
            f"{name}: the gateway has {its:g}, but should have {ours}"
            for name, (its, ours) in books.items()
            if its != ours
        ]


def _number_in(body):
    found = _NUMBER.search(str(body.get("messages") or body.get("prompt") or body.get("input")))
    return found and int(found[1])
