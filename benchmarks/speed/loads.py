"""The loads. Each gives its figures by name."""

import asyncio
import secrets
import statistics
import time
from itertools import count

import aiohttp
import orjson

from benchmarks.speed.streams import MODEL
from gateway.simulator import right_answer

STREAMS = 100
RATE = 50
CLIENTS = 32
WATCHED_STREAMS = 10
WARM_UP_TOKENS = 60
"""By then the trail has its whole length."""
SPREAD_SECONDS = 1.02
KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM does not start without one, so the gateway checks it too."""
HEADERS = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
PROSE = right_answer("A prompt in 300 tokens").text

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}

_AT_THE_LIMIT = {"chat": b'"length"', "messages": b'"max_tokens"', "responses": b'"reason":"max_output_tokens"'}
_numbers = count()


def body_of(tokens, rate=0, *, prompt_chars=1024, channel="content", model=MODEL, stream=True, api="chat", watch=""):
    prompt = f"{next(_numbers)}. {PROSE * (prompt_chars // len(PROSE) + 1)}"[:prompt_chars]
    messages = [{"role": "user", "content": prompt}]
    asked = {"messages": messages, "max_tokens": tokens}
    if api == "responses":
        asked = {"input": messages, "max_output_tokens": tokens, "store": False}
    return {"model": model, **asked, "stream": stream, "user": f"{rate}:{channel}:{watch}"}


def agents_turn(steps=100, tools=40):
    """About 400 KB of history: a long system prompt, a task, and calls with their results. `#` makes each its own."""
    text = right_answer("A history in 90000 tokens").text
    messages = [{"role": "system", "content": text[:20_000]}, {"role": "user", "content": f"#. {PROSE}"}]
    for step in range(steps):
        call = {
            "id": f"call_{step}",
            "type": "function",
            "function": {"name": "tool_1", "arguments": f'{{"a":{step}}}'},
        }
        said = text[20_000 + 3600 * step :][:3600]
        messages.append({"role": "assistant", "content": said[:300], "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": said[300:]})
    parameters = {
        "type": "object",
        "properties": {name: {"type": "string", "description": PROSE[:80]} for name in "abcd"},
    }
    functions = [{"name": f"tool_{n}", "description": PROSE[:400], "parameters": parameters} for n in range(tools)]
    offered = [{"type": "function", "function": function} for function in functions]
    return orjson.dumps(body_of(200, 2 * RATE) | {"messages": messages, "tools": offered})


def _session():
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, headers=HEADERS)


async def _ask(http, proxy, body, received=None, after=0, api="chat"):
    await asyncio.sleep(after)
    data, tail = body if isinstance(body, bytes) else orjson.dumps(body), b""
    async with http.post(proxy.url + PATHS[api], data=data) as response:
        async for chunk in response.content.iter_any():
            if received is not None:
                received.append((chunk, time.monotonic()))
            tail = tail[-8000:] + chunk
    if response.status != 200 or _AT_THE_LIMIT[api] not in tail:
        raise RuntimeError(f"an answer was not whole: {response.status} {tail[-300:]}")


async def tokens(proxy, engine, seconds, rate=RATE, together=False, image_mb=0, api="chat", **shape):
    """CPU is taken once every stream is flowing, and before any ends. Delays are those of a few streams on chat."""
    warm_up = SPREAD_SECONDS + WARM_UP_TOKENS / rate
    length, engine.together = int((seconds + warm_up + 0.5) * rate), together
    every = STREAMS // WATCHED_STREAMS
    watched = {str(number): [] for number in range(0, STREAMS, every)} if api == "chat" and not shape else {}
    extra = [_with_image(image_mb)] if image_mb else []

    def stream(number):
        body = body_of(length, rate, api=api, watch=number if str(number) in watched else "", **shape)
        # The spread is no multiple of a token's interval, so that the streams' events come one at a time.
        return _ask(http, proxy, body, watched.get(str(number)), number * SPREAD_SECONDS / STREAMS, api)

    async with _session() as http:
        images = (_ask(http, proxy, body, after=warm_up + seconds / 2) for body in extra)
        asking = asyncio.gather(*map(stream, range(STREAMS)), *images)
        await asyncio.sleep(warm_up)
        cpu, generated = proxy.cpu_seconds(), engine.tokens
        await asyncio.sleep(seconds)
        cpu, generated, megabytes = proxy.cpu_seconds() - cpu, engine.tokens - generated, proxy.megabytes()
        await asking
    engine.together, figures = False, {"µs a token": cpu / max(generated, 1) * 1e6, "MB": megabytes}
    if delays := [_delays(engine.sent.pop(watch), received) for watch, received in watched.items()]:
        figures["ms first"], figures["ms last"] = (statistics.median(each[at] for each in delays) for at in (0, -1))
        figures["ms between"] = statistics.median(delay for each in delays for delay in each[1:-1])
    return figures


def _delays(sent, received):
    """For each token, the milliseconds until the client had all its text."""
    chars, pending, delays = 0, b"", []
    for chunk, arrived in received:
        *frames, pending = (pending + chunk).split(b"\n\n")
        events = (orjson.loads(frame[6:]) for frame in frames if frame.startswith(b"data: {"))
        chars += sum(len(choice["delta"].get("content") or "") for event in events for choice in event["choices"])
        while len(delays) < len(sent) and sent[len(delays)][0] <= chars:
            delays.append((arrived - sent[len(delays)][1]) * 1000)
    return delays


async def requests(proxy, seconds, answer_tokens=1, clients=CLIENTS, **shape):
    done = 0

    async def keep_asking(until):
        nonlocal done
        while time.monotonic() < until:
            await _ask(http, proxy, body_of(answer_tokens, **shape))
            done += 1

    async with _session() as http:
        await asyncio.gather(*(keep_asking(time.monotonic() + 0.5) for _ in range(clients)))
        cpu, done = proxy.cpu_seconds(), 0
        await asyncio.gather(*(keep_asking(time.monotonic() + seconds) for _ in range(clients)))
        return {"µs a request": (proxy.cpu_seconds() - cpu) / done * 1e6}


async def turns(proxy, seconds):
    """Agents that each take one turn after another. A turn lasts two seconds."""
    template, each = agents_turn(), max(round(seconds / 2), 1)

    async def work(number):
        await asyncio.sleep(number * 2.01 / CLIENTS)
        for _ in range(each):
            await _ask(http, proxy, template.replace(b'"#.', b'"%d.' % number, 1))

    async with _session() as http:
        cpu = proxy.cpu_seconds()
        await asyncio.gather(*map(work, range(CLIENTS)))
        return {"µs a turn": (proxy.cpu_seconds() - cpu) / (each * CLIENTS) * 1e6}


async def slow_streams(proxy, engine, streams=2000):
    """Each has 100 tokens, at 4 a second. Any that does not finish raises."""
    most_open = megabytes = 0
    async with _session() as http:
        asking = asyncio.gather(*(_ask(http, proxy, body_of(100, 4), after=number / 500) for number in range(streams)))
        while not asking.done():
            await asyncio.wait([asking], timeout=0.5)
            most_open, megabytes = max(most_open, engine.open_streams), max(megabytes, proxy.megabytes())
        await asking
    return {"open at once": most_open, "MB": megabytes}


def _with_image(megabytes):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AbC9" * (megabytes * 2**18)}}
    return orjson.dumps(body_of(1) | {"messages": [{"role": "user", "content": [image]}]})
