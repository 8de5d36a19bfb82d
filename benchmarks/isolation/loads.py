"""Each load does its worst as the heavy key or the operator, and says how that ended. Its docstring names its row."""

import asyncio
import sqlite3
import time
from collections import Counter
from contextlib import closing
from urllib.parse import urlsplit

import orjson

from benchmarks.isolation.scene import HEAVY
from benchmarks.stress.engine import MODEL, stream, text_deltas
from gateway.store import day_of

TURNS = 24_000
MEGABYTE = 2**20
LOADS = {}


def load(**scene):
    def register(function):
        function.scene = scene
        return LOADS.setdefault(function.__name__, function)

    return register


def expect(condition, what):
    if not condition:
        raise RuntimeError(what)


async def timed(scene, path, body):
    began = time.monotonic()
    async with scene.post(path, HEAVY, body) as response:
        text = await response.read()
    expect(response.status == 200, text[:200])
    return time.monotonic() - began, text


async def begin(scene, path, length, sent):
    """Opens a request by hand, so that it can be left unfinished or unread."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(scene.url).port)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {HEAVY}\r\ncontent-length: {length}\r\n\r\n"
    writer.write(head.encode())
    for start in range(0, len(sent), 2**18):
        if not writer.is_closing():
            writer.write(sent[start : start + 2**18])
            await asyncio.gather(writer.drain(), asyncio.sleep(0.001), return_exceptions=True)
    return reader, writer


def history(role):
    turns = [{"role": role, "content": f"Remember rule {number}."} for number in range(TURNS)]
    return orjson.dumps({"model": MODEL, "max_tokens": 20, "messages": [*turns, {"role": "user", "content": "Go."}]})


async def idle(scene):
    """None"""
    await asyncio.sleep(3)
    return ""


@load(keys=1000, models=200)
async def start(scene):
    """Start with 1,000 keys and 200 models"""
    await scene.get("/admin/status")
    return f"ready in {scene.ready_seconds:.1f} s"


@load()
async def reload(scene):
    """Reload to 500 keys and 100 models"""
    scene.configure(keys=500, models=100)
    while not (reloaded := orjson.loads(await scene.get("/admin/status"))["reload"]):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    expect(reloaded["ok"], reloaded["error"])
    return "reloaded"


@load(keys=300, models=50)
async def scrape(scene):
    """Eight scrapes at once, at 300 keys and 50 models"""
    pages = await asyncio.gather(*(scene.get("/metrics") for _ in range(8)))
    return f"{len(pages[0]) / MEGABYTE:.1f} MB each"


@load()
async def usage(scene):
    """The status and the usage, after a month of 1,000 keys on three models"""
    days = [day_of(time.time() - ago * 86_400) for ago in range(30)]
    rows = [(day, f"key-{key}", f"model-{model}") for day in days for key in range(1000) for model in range(3)]

    def fill():
        with closing(sqlite3.connect(scene.state_path)) as db, db:
            db.executemany("INSERT INTO usage VALUES (?, 'an earlier run', ?, ?, 1, 900, 0, 60)", rows)

    await asyncio.to_thread(fill)
    *_, sheet = [await scene.get(f"/admin/{asked}") for asked in ("status", "usage", "usage?format=csv")]
    expect(sheet.count(b'"key-') == len(rows), sheet[:200])
    return f"{len(rows):,} rows"


@load()
async def system_turns(scene):
    """24,000 system turns on Messages"""
    (as_user, _), (as_system, _) = [await timed(scene, "/v1/messages", history(role)) for role in ("user", "system")]
    expect(as_system < 3 * as_user, f"{as_system:.1f} s, against {as_user:.1f} s for user turns")
    return f"{as_system / as_user:.1f} times as long as user turns"


@load()
async def abandoned(scene):
    """32 such bodies, abandoned"""
    body = history("system")
    for _, writer in await asyncio.gather(*(begin(scene, "/v1/messages", len(body), body) for _ in range(32))):
        writer.close()
    seconds, _ = await timed(scene, "/v1/messages", body)
    return f"its next took {seconds:.1f} s"


@load()
async def enum(scene):
    """A rescued JSON answer, with an enum of 40,000 values"""
    values = [{"place": number} for number in range(40_000)]
    schema = {"type": "object", "properties": {"at": {"enum": values}, "why": {"type": "string"}}}
    opening, rest = ['{"why": "', *(f"word{number} " for number in range(150))], ['", "at": ', '{"place": 39999}', "}"]
    attempts = []

    def answer(body):
        attempts.append(last := body["messages"][-1])
        if len(attempts) == 1:
            return [b"".join(stream([text_deltas(opening)])).rsplit(b"\n\ndata: ", 3)[0] + b"\n\n", 0.2]
        shown = last["content"] if last["role"] == "assistant" else ""
        return stream([text_deltas(["".join(opening + rest).removeprefix(shown)])])

    scene.answer_heavy = answer
    shape = {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}
    body = scene.chat("Where?", user="heavy", stream=True, response_format=shape)
    _, text = await timed(scene, "/v1/chat/completions", body)
    expect(len(attempts) > 1 and b"39999" in text and b'"error"' not in text, text[-300:])
    return "rescued"


@load(buffered_mb=128)
async def uploads(scene):
    """16 unfinished uploads, which would fill `max_buffered_mb`"""
    size, opened = 8 * MEGABYTE, []
    for _ in range(16):
        opened.append(await begin(scene, "/v1/chat/completions", size, b" " * (size - 1)))
    answers = [asyncio.create_task(reader.readline()) for reader, _ in opened]
    await asyncio.sleep(2)
    counts = Counter(answer.result().split()[1].decode() if answer.done() else "held" for answer in answers)
    for (_, writer), answer in zip(opened, answers, strict=True):
        answer.cancel()
        writer.close()
    expect(counts.keys() == {"held", "429"}, counts)
    return f"{counts['held']} held, {counts['429']} refused"
