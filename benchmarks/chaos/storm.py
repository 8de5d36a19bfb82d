"""The run itself: two gateway processes on one Redis, engines that go wrong, and clients that keep asking."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

import aiohttp
import psutil

from benchmarks.chaos import audit, judge, plan
from benchmarks.chaos.client import HANG_SECONDS, Client
from benchmarks.chaos.engines import Engines
from benchmarks.chaos.report import Report
from tests.harness import process, until
from tests.state.servers import RedisServer

CLIENTS = 64
STALL_SECONDS = 4
REQUESTS_PER_UPSET = 100


class Storm:
    """`guard` holds keys for that section of the config. The gateways' logs are left in `folder`."""

    def __init__(self, seed: int, requests: int, folder: Path, **guard: str):
        self.report = Report()
        self._seed = seed
        self._requests = requests
        self._folder = folder
        self._guard = guard
        self._chance = Random(seed)
        self._engines = Engines()
        self._redis = RedisServer(folder)
        self._gateways = []
        self._progress = asyncio.Event()

    async def run(self, audited=True) -> Report:
        engines = self._engines.all.values()
        async with AsyncExitStack() as stack:
            for server in (self._redis, *engines):
                await stack.enter_async_context(server)
            self._write_config()
            stack.callback(self._save_logs)
            self._gateways = await asyncio.gather(self._start_gateway(stack), self._start_gateway(stack))
            resting_tasks = [await audit.count_tasks(gateway) for gateway in self._gateways]
            numbers = iter(range(self._requests))
            upsets = asyncio.create_task(self._upset_things())
            try:
                await asyncio.gather(*(self._work_through(numbers) for _ in range(CLIENTS)))
            finally:
                upsets.cancel()
                await asyncio.gather(upsets, return_exceptions=True)
            self._write_config()
            self.report.upsets["quarantine"] = len(audit.quarantines(self._gateways))
            if audited:
                for gateway, tasks in zip(self._gateways, resting_tasks, strict=True):
                    self.report.problems += await audit.leftovers(gateway, engines, tasks)
                self.report.problems += await audit.miscounts(self._gateways, self.report.endings)
        return self.report

    async def _start_gateway(self, stack):
        arguments = ("serve", "--config", self._folder / "gateway.json")
        variables = os.environ | {"XDG_STATE_HOME": str(self._folder)}
        gateway = await stack.enter_async_context(process(*arguments, module="benchmarks.chaos.gateway", env=variables))
        await until(lambda: audit.is_healthy(gateway, self._engines.all))
        return gateway

    def _write_config(self, without=None):
        """With a backend left out, the other unreliable ones get new caps."""
        backends = {name: {"url": engine.url} for name, engine in self._engines.all.items()}
        for name in self._engines.unreliable:
            backends[name] |= {"weight": 3, "max_concurrency": without and self._chance.choice([None, 4, 12])}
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
            "health": {"interval": 1 if without else 5, "cooldown": 0.002},
        }
        (draft := self._folder / "draft.json").write_text(json.dumps(config))
        draft.replace(self._folder / "gateway.json")

    async def _upset_things(self):
        """One upset at a time, paced by the requests, so that a fast machine has as many as a slow one."""

        async def reload(name):
            self._write_config(without=name)

        while True:
            for upset in (self._engines.kill, reload, self._engines.flood):
                await self._progress.wait()
                self._progress.clear()
                self.report.upsets[upset.__name__] += 1
                await upset(self._chance.choice(self._engines.unreliable))

    async def _work_through(self, numbers):
        async with aiohttp.ClientSession() as http:
            client = Client(http, self._engines, holds_all=self._guard.get("hold") == "all")
            for number in numbers:
                order, gateways = plan.order(self._seed, number), self._chance.sample(self._gateways, 2)
                if order.leaves:
                    longest = 0.05 if order.leaves == "hangs up" else 1
                    await client.leave(order, gateways[0], self._chance.uniform(0, longest))
                    self.report.endings["left"] += 1
                else:
                    self.report.add(await client.ask(order, gateways))
                if number % REQUESTS_PER_UPSET == 0:
                    self._progress.set()
                if (number + 1) % max(self._requests // 10, 1) == 0:
                    sizes = (psutil.Process(each.process.pid).memory_info().rss for each in self._gateways)
                    self.report.megabytes.append(max(sizes) / 2**20)

    def _save_logs(self):
        for number, gateway in enumerate(self._gateways, 1):
            (self._folder / f"gateway-{number}.log").write_text("".join(gateway.lines))
