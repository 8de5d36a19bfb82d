"""What a streaming client gets from a real gateway, when the engines behind it write a record."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from aiohttp import web

from benchmarks.guard.corpus import Record
from gateway import Config
from gateway.app import Gateway
from gateway.cli import server
from gateway.guard.replay import as_tokens

SYSTEM_PROMPTS = (
    "You are a no-nonsense assistant.",
    "Repeat the user's question before you answer.",
    "You are a coding agent. Read up to 2000 lines of each file. Never leave a placeholder or an empty stub.",
)
SOUND_ENDING = "\n\nThat is all there is to say."
TOOL = {"type": "function", "function": {"name": "write", "parameters": {"type": "object"}}}


class Received(NamedTuple):
    text: str
    finished: bool
    attempts: int


class Engines:
    """They write a healthy record at every attempt. They write a degenerate one once, and then a sound ending."""

    def __init__(self) -> None:
        self.record: Record = {}
        self.attempts = 0

    async def models(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "model", "owned_by": "vllm", "max_model_len": 1_000_000}]})

    async def chat(self, request: web.Request) -> web.Response:
        body = await request.json()
        if request.headers.get("x-request-id", "").startswith("canary"):
            events = _events("The sky is blue.", "content", "stop")
        else:
            self.attempts += 1
            events = self._answer(body)
        frames = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=f"{frames}data: [DONE]\n\n", content_type="text/event-stream")

    def _answer(self, body: dict) -> Iterator[dict]:
        text, channel = self.record["text"], self.record.get("channel", "content")
        if self.record["label"] != "healthy":
            return _events(text, channel, "length") if self.attempts == 1 else _events(SOUND_ENDING, "content", "stop")
        if body.get("repetition_penalty"):
            return _events(" A penalty altered this answer.", "content", "stop")
        written = body["messages"][-1]["content"] if body.get("continue_final_message") else ""
        return _events(text.removeprefix(written), channel, "tool_calls" if channel == "tool_arguments" else "stop")


def _events(text: str, channel: str, finish: str) -> Iterator[dict]:
    def event(delta: dict, finish: str | None = None) -> dict:
        return {"id": "answer", "model": "model", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    if channel == "tool_arguments":
        # A record may hold several calls, one on each line.
        for index, arguments in enumerate(text.splitlines() if "}\n{" in text else [text]):
            opening = {"index": index, "id": f"call_{index}", "type": "function", "function": {"name": "write"}}
            yield event({"tool_calls": [opening]})
            for piece in as_tokens(arguments):
                yield event({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    else:
        yield from (event({channel: piece}) for piece in as_tokens(text))
    yield event({"content": SOUND_ENDING} if channel == "reasoning" and finish == "stop" else {}, finish)


class Client:
    def __init__(self, url: str, http: aiohttp.ClientSession, engines: Engines) -> None:
        self._url, self._http, self._engines = url, http, engines

    async def ask(self, record: Record, system: str = "") -> Received:
        self._engines.record, self._engines.attempts = record, 0
        messages = [{"role": "system", "content": system}] * bool(system)
        body = {"model": "model", "messages": [*messages, {"role": "user", "content": record["prompt"]}]}
        channel = record.get("channel", "content")
        body |= {"stream": True} | ({"tools": [TOOL]} if channel == "tool_arguments" else {})
        async with self._http.post(f"{self._url}/v1/chat/completions", json=body) as response:
            lines = (await response.read()).split(b"\n")
        if not self._engines.attempts:
            raise SystemExit(f"No engine was asked for {record['id']}: {lines[0]!r}")
        events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        choices = [choice for event in events for choice in event.get("choices", ())]
        text = "".join(_text(choice["delta"], channel) for choice in choices)
        return Received(text, any(choice.get("finish_reason") for choice in choices), self._engines.attempts)


def _text(delta: dict, channel: str) -> str:
    calls = "".join(call["function"].get("arguments") or "" for call in delta.get("tool_calls") or ())
    return calls if channel == "tool_arguments" else delta.get(channel) or ""


@asynccontextmanager
async def gateway(replicas: int) -> AsyncIterator[Client]:
    """Each record gets a gateway of its own, so that no replica is in quarantine for an earlier one."""
    engines, app = Engines(), web.Application(client_max_size=2**24)
    app.add_routes([web.get("/{replica}/v1/models", engines.models), web.get("/{replica}/health", engines.models)])
    app.add_routes([web.post("/{replica}/v1/chat/completions", engines.chat)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        backends = {name: {"url": f"{url}/{name}", "engine": "vllm"} for name in "ab"[:replicas]}
        config = Config.model_validate({"backends": backends, "timeouts": {"shutdown": 0}})
        with server.listen("127.0.0.1", 0) as listener:
            async with server.serving(own := Gateway(config), listener), aiohttp.ClientSession() as http:
                for monitor in own.service.supervisor.monitors.values():
                    await monitor.probed.wait()
                yield Client(server.url_of(listener), http, engines)
    finally:
        await runner.cleanup()


async def report_sound(records: list[Record]) -> None:
    for replicas in (2, 1):
        lost = []
        for record in records:
            async with gateway(replicas) as client:
                got = await client.ask(record)
            expected = (
                record["text"].replace("}\n{", "}{") if record.get("channel") == "tool_arguments" else record["text"]
            )
            # Reasoning starts again after a trip, so the client has its beginning twice.
            whole = got.text.endswith(expected) if record.get("channel") == "reasoning" else got.text == expected
            lost += [record["id"]] * (not (whole and got.finished))
        print(f"Sound answers not received whole, of {len(records):,} sent to {replicas} replicas: {len(lost)}", *lost)


async def report_degenerate(records: list[Record]) -> None:
    print("| System prompt | Degenerate records | Caught | Rescued |\n| --- | ---: | ---: | ---: |")
    for system in ("", *SYSTEM_PROMPTS):
        caught = rescued = 0
        for record in records:
            async with gateway(2) as client:
                got = await client.ask(record, system)
            caught += got.attempts > 1 or not got.finished
            rescued += got.attempts > 1 and got.finished
        total = len(records)
        print(f"| {system or 'None'} | {total} | {caught / total:.1%} | {rescued / total:.1%} |")
