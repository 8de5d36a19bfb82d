"""The run itself: two gateway processes on one Redis, engines that go wrong, and clients that keep asking."""

import asyncio
import json
import os
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path
from random import Random

import aiohttp
import psutil

from benchmarks.chaos import audit, judge, plan
from benchmarks.chaos.client import HANG_SECONDS, Client
from benchmarks.chaos.engines import Engines
from benchmarks.chaos.report import Report
from gateway.simulator import restart_command
from tests.harness import process, until
from tests.state.servers import RedisServer

CLIENTS = 64
STALL_SECONDS = 4
REQUESTS_PER_UPSET = 100
MOST_LONG_UPSETS = 16
"""Of restarts and killed gateways. Each takes seconds, and the pause before a restart doubles every time."""


class Storm:
    """`guard` holds keys for that section of the config. The gateways' logs are left in `folder`."""

    def __init__(self, seed: int, requests: int, folder: Path, fleet: str = "several", **guard: str):
        self.report = Report()
        self._seed = seed
        self._requests = requests
        self._folder = folder
        self._alone = fleet == "one"
        self._guard = guard
        self._chance = Random(seed)
        self._engines = Engines(fleet)
        self._redis = RedisServer(folder)
        self._stack = AsyncExitStack()
        self._restart_commands = {}
        self._gateways = []
        """The first is never killed, so that its memory can be judged."""
        self._ever_started = []
        self._endings = defaultdict(Counter)
        """What each gateway's clients saw."""
        self._begun = 0

    async def run(self, audited=True) -> Report:
        engines, report = self._engines.all.values(), self.report
        async with self._stack as stack:
            for server in (self._redis, *engines):
                await stack.enter_async_context(server)
            for name, engine in self._engines.all.items() if self._alone else ():
                self._restart_commands[name] = await stack.enter_async_context(restart_command(engine, 0.2))
            self._write_config()
            stack.callback(self._save_logs)
            self._gateways = await asyncio.gather(self._start_gateway(), self._start_gateway())
            resting_tasks = await audit.count_tasks(self._gateways[0])  # A later one may start with a backend left out.
            numbers = iter(range(self._requests))
            async with asyncio.TaskGroup() as tasks:
                for work in (self._upset_things(), *(self._work_through(numbers) for _ in range(CLIENTS))):
                    tasks.create_task(work)
            self._write_config()
            report.upsets["quarantine"] = len(audit.quarantines(self._ever_started))
            if audited:
                for gateway in self._gateways:
                    report.problems += await audit.leftovers(gateway, engines, resting_tasks)
                    report.problems += await audit.miscounts(gateway, self._endings[gateway])
                report.problems += audit.misdeeds(self._ever_started, engines, report.upsets)
        return report

    async def _start_gateway(self):
        arguments = ("serve", "--config", self._folder / "gateway.json")
        variables = os.environ | {"XDG_STATE_HOME": str(self._folder / f"state-{self._chance.getrandbits(32)}")}
        starting = process(*arguments, module="benchmarks.chaos.gateway", env=variables)
        gateway = await self._stack.enter_async_context(starting)
        await until(lambda: audit.is_healthy(gateway), audit.PATIENCE_SECONDS)
        self._ever_started.append(gateway)
        return gateway

    def _write_config(self, without=None):
        """With a backend left out, the other unreliable ones get new caps."""
        backends = {name: {"url": engine.url} for name, engine in self._engines.all.items()}
        for name in self._engines.unreliable:
            backends[name] |= {"weight": 3, "max_concurrency": without and self._chance.choice([None, 4, 12])}
        for name, command in self._restart_commands.items():
            backends[name]["restart"] = command
        backends.pop(without, None)
        names = {model + alias: model for model in plan.MODELS for alias in ("", "-leaver")}
        config = {
            "backends": backends,
            "models": {name: {"served_as": [f"/served/{model}"]} for name, model in names.items()},
            "redis": {"url": self._redis.url},
            "responses": {"keep_for": 2 * HANG_SECONDS, "max_mb_per_key": 8},
            "guard": self._guard,
            "retry": {"max_attempts": judge.MAX_ATTEMPTS},
            "timeouts": {"first_token": STALL_SECONDS, "stall": STALL_SECONDS, "heartbeat": 1},
            # Frequent probes would keep the whole connection pool alive, which would hide a leak.
            "health": {"interval": 1 if without else 5, "cooldown": 0.002, "max_restarts": MOST_LONG_UPSETS},
        }
        (draft := self._folder / "draft.json").write_text(json.dumps(config))
        draft.replace(self._folder / "gateway.json")

    async def _upset_things(self):
        """One upset at a time, paced by the requests, so that a fast machine has as many as a slow one."""
        engines = self._engines

        async def reload(name):
            self._write_config(without=name)

        async def kill_gateway(_):
            # Clients are given the new one only once it is ready, as behind a load balancer.
            successor = await self._start_gateway()
            killed, self._gateways[1] = self._gateways[1], successor
            killed.process.kill()
            for name in engines.never_stop:  # Nobody is left to abort what it had asked of them.
                await engines.kill(name)

        brief = cycle([engines.kill] if self._alone else [engines.kill, reload, engines.flood])
        long = cycle([engines.go_bad, engines.hang, kill_gateway] if self._alone else [kill_gateway])
        # A kill ends every answer that a lone engine is writing, so it has fewer.
        pace = REQUESTS_PER_UPSET * (4 if self._alone else 1)
        long_pace = max(self._requests // MOST_LONG_UPSETS, REQUESTS_PER_UPSET)
        due = {brief: 0, long: long_pace}
        while min(due.values()) < self._requests:
            upsets = min(due, key=due.get)
            await until(lambda: self._begun > min(due.values()), 2 * HANG_SECONDS)
            upset = next(upsets)
            self.report.upsets[upset.__name__.replace("_", " ")] += 1
            await upset(self._chance.choice(engines.unreliable))
            due[upsets] = self._begun + (pace if upsets is brief else long_pace)

    async def _work_through(self, numbers):
        async with aiohttp.ClientSession() as http:
            client = Client(http, self._engines, holds_all=self._guard.get("hold") == "all")
            for number in numbers:
                self._begun += 1
                order = plan.order(self._seed, number)
                gateway = client.choose(order, self._chance.sample(self._gateways, 2))
                if order.leaves:
                    longest = 0.05 if order.leaves == "hangs up" else 1
                    await client.leave(order, gateway, self._chance.uniform(0, longest))
                    self.report.left += 1
                    self._endings[gateway]["left"] += 1
                elif result := await client.ask(order, gateway):
                    self.report.add(result)
                    self._endings[gateway]["error" if result.got.error else "answer"] += 1
                else:
                    self.report.lost_their_gateway += 1
                if (number + 1) % max(self._requests // 10, 1) == 0:
                    self.report.megabytes.append(
                        psutil.Process(self._gateways[0].process.pid).memory_info().rss / 2**20
                    )

    def _save_logs(self):
        for number, gateway in enumerate(self._ever_started, 1):
            (self._folder / f"gateway-{number}.log").write_text("".join(gateway.lines))
