"""llm-gateway demo."""

import argparse
import asyncio
import itertools
import logging
import math
import random
import socket
import textwrap
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

import httpx
import orjson
import uvloop

from gateway.app import Gateway
from gateway.background import Background
from gateway.cli import server
from gateway.config import Config
from gateway.json import Json
from gateway.simulator import (
    Drop,
    Fault,
    Flood,
    Loop,
    RightAnswer,
    Salad,
    SimulatedEngine,
    restart_command,
    right_answer,
)

MODEL = "demo"
QUESTION = "Tell me about the harbour."
BAD = "arc"
BAD_SERVES = "/llm/models/demo"
LONE = "solo"
"""The name of a model that has one engine, and of that engine."""
LOADING_SECONDS = 2
COOLDOWN_SECONDS = 1
SPELL_SECONDS = 20
"""How long the bad engine stays sound, and then broken, once the tour is over."""

TASK = "The tide tables are an hour off. Find out why."
TOOLS = ("read_file", "run_command")
TURN = RightAnswer.of(
    "I will read the code that converts times, and run its tests.",
    reasoning="An error of exactly one hour suggests summer time.",
    calls=['{"path": "tides/clock.py"}', '{"command": "pytest tests/test_clock.py -k summer"}'],
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=server.port_number, default=8080, help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    logging.getLogger("gateway").setLevel(logging.ERROR)  # the tour tells the story itself
    with server.listen("127.0.0.1", args.port) as listener:
        uvloop.run(_demo(listener))
    return 0


async def _demo(listener: socket.socket) -> None:
    stopping, tasks = server.stop_signal(), Background()
    engine_of = partial(SimulatedEngine, thinking=True, answers={TASK: TURN})
    engines = {
        BAD: engine_of("vllm", [BAD_SERVES], tokens_per_second=60),
        "spark-1": engine_of("sglang", [MODEL], tokens_per_second=55),
        "spark-2": engine_of("vllm", [MODEL], tokens_per_second=55),
        LONE: engine_of("vllm", [LONE], tokens_per_second=120),
    }
    async with AsyncExitStack() as stack:
        for engine in engines.values():
            await stack.enter_async_context(engine)
        backends: Json = {name: {"url": engine.url, "max_concurrency": 4} for name, engine in engines.items()}
        backends[LONE]["restart"] = await stack.enter_async_context(restart_command(engines[LONE], LOADING_SECONDS))
        config = {
            "backends": backends,
            "models": {MODEL: {"served_as": [BAD_SERVES]}},
            "health": {"cooldown": COOLDOWN_SECONDS},
            "timeouts": {"shutdown": 2},
        }
        gateway = Gateway(Config.model_validate(config))
        await stack.enter_async_context(server.serving(gateway, listener))
        http = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=60))
        tasks.spawn(_Tour(gateway, server.url_of(listener), engines, http, tasks).run())
        await stopping.wait()
        await tasks.close()


class _Tour:
    def __init__(
        self,
        gateway: Gateway,
        url: str,
        engines: dict[str, SimulatedEngine],
        http: httpx.AsyncClient,
        tasks: Background,
    ) -> None:
        self._service = gateway.service
        self._url = url
        self._engines = engines.values()
        self._bad = engines[BAD]
        self._lone = engines[LONE]
        self._http = http
        self._tasks = tasks
        self._request_id = ""
        """Of the latest request."""

    async def run(self) -> None:
        backends = self._service.roster.backends
        await _until(lambda: all(backend.replicas for backend in backends.values()))
        replica = backends[BAD].replicas[BAD_SERVES]
        _say(f"Three simulated engines serve the model {MODEL!r}. Their answers are made-up prose.")
        _say(f"Watch them at {self._url}/ui")
        self._bad.fail(Flood(at=20), times=None)
        health = (await self._http.get(f"{self._bad.url}/health")).status_code
        _say(f"\n1. {BAD} has gone bad, yet its /health says {health}. Asked directly, it answers:\n")
        await self._show(self._bad.url, BAD_SERVES)

        _say("\n2. The same question through the gateway:\n")
        text = await self._show(self._url, MODEL)
        await self._explain("the text", sound=text == right_answer(QUESTION).text)

        await _until(lambda: replica.standing.quarantined)
        _say(f"\n3. {BAD} is quarantined: {replica.standing.reason}.")
        self._bad.heal()
        await _until(lambda: not replica.standing.quarantined)
        _say(f"4. Its engine was mended, and it is readmitted: {replica.standing.reason}.")

        _say("\n5. A coding agent's turn on /v1/messages. Its engine floods in the second tool call. The agent gets:\n")
        self._flood_once(at=TURN.tokens - 5)
        await self._explain("the turn", sound=await self._show_turn() == [TURN.reasoning, TURN.text, *TURN.calls])

        _say(f"\n6. The model {LONE!r} has one engine, and a restart command. The engine goes bad in mid-answer:\n")
        began = time.time()
        self._lone.fail(Flood(at=40))
        self._lone.fail(Flood(), times=None, until="restarted")
        text = await self._show(self._url, LONE)
        await self._explain("the text", sound=text == right_answer(QUESTION).text, lone_since=began)

        body = orjson.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hello"}]}).decode()
        _say(
            f"\nStill serving, with some traffic and a fault now and then. Ctrl-C stops it. Open {self._url}/ui or try:"
        )
        _say(f"\n  curl {self._url}/v1/chat/completions -H 'content-type: application/json' -d '{body}'\n")
        self._tasks.spawn(self._keep_breaking())
        await self._keep_asking()

    async def _show(self, url: str, model: str) -> str:
        text, shown = "", 0
        async for piece in self._ask(url, model, QUESTION):
            text += piece
            # Words are printed once they are whole, so that wrapping never takes one back.
            wrapped = _wrapped(text.rpartition(" ")[0])
            print(wrapped[shown:], end="", flush=True)
            shown = len(wrapped)
        _say(_wrapped(text)[shown:])
        return text

    def _flood_once(self, at: int) -> None:
        """On whichever engine is given the agent's task first."""
        faults = iter([Flood(at)])
        for engine in self._engines:
            engine.fault_for = lambda body: next(faults, None) if body.get("tools") else None

    async def _show_turn(self) -> list[str]:
        """Prints each block once it is whole, and gives what they held."""
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in TOOLS]
        label, blocks = "", []
        async for event in self._events(f"{self._url}/v1/messages", MODEL, TASK, tools=tools, max_tokens=400):
            match event:
                case {"content_block": block}:
                    label = block.get("name", block["type"])
                    blocks.append("")
                case {"delta": {"thinking": piece} | {"text": piece} | {"partial_json": piece}}:
                    blocks[-1] += piece
                case {"type": "content_block_stop"}:
                    _say(f"   | {label:<12} {blocks[-1]}")
        return blocks

    async def _explain(self, what: str, sound: bool, lone_since: float = math.inf) -> None:
        _say("")
        for incident in reversed(await self._service.state.entries()):
            if incident["request_id"] == self._request_id:
                _say(f"   - {incident['backend']} {incident['message']}")
            elif incident["backend"] == LONE and incident["time"] > lone_since and incident["kind"] != "canary":
                _say(f"   - {LONE} {incident['kind']}: {incident['message']}")
        _say(f"   - {what} is {'exactly' if sound else 'NOT'} a sound engine's answer")

    async def _ask(self, url: str, model: str, question: str) -> AsyncIterator[str]:
        fields = {"max_tokens": 400 if url == self._url else 80, "chat_template_kwargs": {"enable_thinking": False}}
        async for event in self._events(f"{url}/v1/chat/completions", model, question, **fields):
            for choice in event.get("choices", ()):
                yield choice["delta"].get("content") or ""

    async def _events(self, url: str, model: str, question: str, **fields: object) -> AsyncIterator[Json]:
        body = {"model": model, "messages": [{"role": "user", "content": question}], "stream": True, **fields}
        async with self._http.stream("POST", url, json=body) as response:
            self._request_id = response.headers.get("x-request-id", "")
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    yield orjson.loads(line.removeprefix("data: "))

    async def _keep_breaking(self) -> None:
        faults: list[Fault] = [Flood(at=20), Loop(at=30), Salad(at=0), Drop(at=25)]
        for fault in itertools.cycle(faults):
            await asyncio.sleep(SPELL_SECONDS)
            self._bad.fail(fault, times=None if isinstance(fault, Flood | Salad) else 1)
            await asyncio.sleep(SPELL_SECONDS)
            self._bad.heal()

    async def _keep_asking(self) -> None:
        async def ask(question: str) -> None:
            with suppress(httpx.HTTPError):
                async for _ in self._ask(self._url, MODEL, question):
                    pass

        for number in itertools.count():
            self._tasks.spawn(ask(f"Tell story {number} in {random.randrange(40, 160)} tokens."))
            await asyncio.sleep(random.uniform(0.2, 1.2))


def _wrapped(text: str) -> str:
    return textwrap.fill(
        " ".join(text.split()), 96, initial_indent="   | ", subsequent_indent="   | ", break_on_hyphens=False
    )


def _say(line: str) -> None:
    print(line, flush=True)


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.05)
