"""The same traffic, sped up, through a real gateway over simulated engines. It checks the direction, not the figures.

The other two policies are applied by the client, which asks for a name that only its chosen engine serves.
"""

import asyncio
import statistics
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp

from benchmarks.routing import scenario
from benchmarks.routing.policies import FewestInFlight, Policy, RoundRobin
from benchmarks.routing.scenario import Conversation
from gateway import Config
from gateway.app import Gateway
from gateway.cli import server
from gateway.simulator import SimulatedEngine

FLEET = scenario.FLEETS["mixed"]
SECONDS = 120
SHORTER = 4
"""Prompts, answers and pauses are this much shorter, so that time passes faster at the engines' true speeds."""


@dataclass(eq=False)
class Seat:
    name: str
    slots: int
    in_flight: int = 0


class Clients:
    def __init__(self, url: str, http: aiohttp.ClientSession, policy: type[Policy] | None) -> None:
        self.seconds: list[float] = []
        self.served: Counter[str] = Counter()
        self._url, self._http = url, http
        self._seats = [Seat(str(index), box.slots) for index, box in enumerate(FLEET)]
        self._policy = policy and policy(SimpleNamespace(engines=self._seats))

    async def converse(self, conversation: Conversation) -> None:
        await asyncio.sleep(conversation.start / SHORTER)
        messages = [{"role": "system", "content": shortened(conversation.system)}]
        for turn in conversation.turns:
            messages.append({"role": "user", "content": shortened(turn.question)})
            answer = await self._ask(messages, turn.answer_tokens // SHORTER + 1)
            messages.append({"role": "assistant", "content": answer})
            await asyncio.sleep(turn.thinking_seconds / SHORTER)

    async def _ask(self, messages: list[dict], tokens: int) -> str:
        free = [seat for seat in self._seats if seat.in_flight < seat.slots] or self._seats
        seat = self._policy.choose(None, free) if self._policy else Seat("all", 0)
        began = time.monotonic()
        seat.in_flight += 1
        body = {"model": seat.name, "messages": messages, "max_tokens": tokens}
        async with self._http.post(f"{self._url}/v1/chat/completions", json=body, raise_for_status=True) as response:
            answer = await response.json()
        seat.in_flight -= 1
        self.seconds.append(time.monotonic() - began)
        self.served[response.headers["x-gateway-backend"]] += 1
        return answer["choices"][0]["message"]["content"]


def shortened(text: str) -> str:
    """As words of one token each."""
    return "".join(f" {text[start : start + 3].translate(_LETTERS)}" for start in range(0, len(text) // SHORTER, 4))


_LETTERS = str.maketrans("0123456789", "ghijklmnop")


async def replay(policy: type[Policy] | None, seed: int) -> Clients:
    async with AsyncExitStack() as stack:
        backends = {}
        for index, box in enumerate(FLEET):
            engine = await stack.enter_async_context(SimulatedEngine(models=("all", str(index)), **box._asdict()))
            backends[str(index)] = {"url": engine.url, "max_concurrency": box.slots}
        gateway = Gateway(Config.model_validate({"backends": backends, "health": {"canary_interval": 0}}))
        listener = stack.enter_context(server.listen("127.0.0.1", 0))
        await stack.enter_async_context(server.serving(gateway, listener))
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        clients = Clients(server.url_of(listener), http, policy)
        await asyncio.gather(*map(clients.converse, scenario.traffic(FLEET, scenario.LOADS["moderate"], seed, SECONDS)))
        return clients


def report(seed: int) -> None:
    print("| Policy | Requests, slowest engine first | Mean, s | p95, s |\n| --- | --- | ---: | ---: |")
    for name, policy in {"gateway": None, "round robin": RoundRobin, "fewest in flight": FewestInFlight}.items():
        clients = asyncio.run(replay(policy, seed))
        served = ", ".join(str(clients.served[str(index)]) for index in range(len(FLEET)))
        p95 = statistics.quantiles(clients.seconds, n=20)[-1]
        print(f"| {name} | {served} | {statistics.mean(clients.seconds):.2f} | {p95:.2f} |", flush=True)
