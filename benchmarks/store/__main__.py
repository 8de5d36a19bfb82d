"""python -m benchmarks.store [--requests 1000000] [--rounds 5] [--seconds 4]

Three gateways run side by side: one with its store taken out, one with a new file, and one with a month's requests in
its file. They are loaded at the same moment, so that whatever else the machine does falls on all alike.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import orjson
import uvloop

from benchmarks.speed import loads, proxies
from benchmarks.speed.__main__ import Figures
from benchmarks.speed.engine import Engine
from benchmarks.store.filling import fill

ADMIN_KEY = f"admin-{loads.KEY}"
NO_STORE, NEW_FILE, LARGE_FILE = "no store", "new file", "large file"
TURN_TOKENS = 200
TURN_CHARS = 400_000


def gateway(port, engine, folder, module="gateway", path=None):
    config = {
        "backends": {"engine-0": {"url": f"{engine}/0"}},
        "auth": {"keys": {"bench": loads.KEY}, "admin_key": ADMIN_KEY},
        "responses": {"keep_for": 86_400},
        "state": {"path": str(path or folder / "state.db")},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return [sys.executable, "-m", module, "serve", "--config", folder / "config.json", "--port", port]


async def stored_turns(proxy, seconds, agents=16):
    """An agent's long turns on Responses, each of which is stored whole."""
    body = loads.body_of(TURN_TOKENS, 2 * loads.RATE, prompt_chars=TURN_CHARS, api="responses") | {"store": True}
    each = max(round(seconds / 2), 1)

    async def work(number):
        await asyncio.sleep(number * 2 / agents)
        for _ in range(each):
            async with http.post(f"{proxy.url}/v1/responses", data=orjson.dumps(body)) as response:
                assert b"response.incomplete" in await response.read()

    async with aiohttp.ClientSession(headers=loads.HEADERS) as http:
        cpu = proxy.cpu_seconds()
        await asyncio.gather(*map(work, range(agents)))
        await asyncio.sleep(1.5)  # The last of them are written only now.
        return {"µs a turn": (proxy.cpu_seconds() - cpu) / (each * agents) * 1e6}


async def cpu(running, args):
    figures = Figures()
    for load in (loads.requests, stored_turns):
        for _ in range(args.rounds):
            measured = await asyncio.gather(*(load(proxy, args.seconds) for proxy in running.values()))
            for name, each in zip(running, measured, strict=True):
                figures.add(name, each)
    figures.add_ratios(NO_STORE, "µs a request", "µs a turn")
    figures.show("CPU")


async def lookups(running, old_id, args):
    figures = Figures()
    async with aiohttp.ClientSession(headers={"x-api-key": ADMIN_KEY}) as http:

        async def milliseconds(name, path):
            began = time.perf_counter()
            async with http.get(f"{running[name].url}/admin/{path}") as response:
                await response.read()
            assert response.status == 200 or (name, path) == (NEW_FILE, f"requests/{old_id}")
            return (time.perf_counter() - began) * 1000

        async def is_being_checked():
            async with http.get(f"{running[LARGE_FILE].url}/admin/status") as response:
                return "being checked" in ((await response.json())["store"]["problem"] or "")

        while await is_being_checked():  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        paths = "status", f"requests/{old_id}", "incidents?backend=engine-1&limit=26", "history", "history?span=month"
        for path in (*paths, "usage?format=csv") * (4 * args.rounds):
            new, large = await milliseconds(NEW_FILE, path), await milliseconds(LARGE_FILE, path)
            row = path.replace(old_id, "ID")
            figures.add(row, {f"ms, {NEW_FILE}": new, f"ms, {LARGE_FILE}": large, f"x {NEW_FILE}": large / new})
    figures.show("GET /admin/")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4)
    args = parser.parse_args()
    url = f"http://127.0.0.1:{await Engine().start()}"
    async with AsyncExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "large.db")
        old_id = await asyncio.to_thread(fill, path, args.requests)
        options = {NO_STORE: {"module": "benchmarks.store.without"}, NEW_FILE: {}, LARGE_FILE: {"path": path}}
        running = {}
        for name, own in options.items():
            running[name] = await stack.enter_async_context(proxies.started(gateway, url, **own))
            print(f"{name}: {running[name].start_seconds:.1f} s to its first answer", flush=True)
        await lookups(running, old_id, args)
        await cpu(running, args)


if __name__ == "__main__":
    uvloop.run(main())
