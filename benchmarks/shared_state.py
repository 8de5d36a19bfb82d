"""Measures what sharing state through Redis adds to a request, and the costs from which docs/scaling.md is worked out.

    python -m benchmarks.shared_state [--requests 1000]

It starts redis-server, a simulated engine and gateways on loopback. A gateway with Redis and one without take turns
request by request, so that both meet the same noise. CPU is each process's own.
"""

import argparse
import asyncio
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

import psutil

from tests.state.servers import RedisServer, gateways

KEY = {"authorization": "Bearer the-teams-secret"}
LONG_PROMPT = "Some notes on the tides, for context. " * 50
CASES = {
    "no caps, short prompt": (None, None, ""),
    "backend cap, short prompt": (100, None, ""),
    "both caps, long prompt": (100, 100, LONG_PROMPT),
}
SENT_BY_GATEWAYS = ("eval", "hmget", "hset", "xadd")
IDLE_SECONDS = 5
STREAMS = 200
STREAM_TOKENS = 600
TOKENS_PER_SECOND = 30
PROBED_BACKENDS = 50

serial = count()


def cpu_of(gateway):
    return sum(psutil.Process(gateway.process.pid).cpu_times()[:2])


async def work_of(redis):
    """Commands that were sent, all commands with those inside scripts, and CPU seconds."""
    info = await redis.client.info("all")
    sent = sum(info.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in SENT_BY_GATEWAYS)
    return sent, info["total_commands_processed"], info["used_cpu_sys"] + info["used_cpu_user"]


async def work_during(redis, work):
    """The seconds that it took, and what Redis did meanwhile."""
    before, began = await work_of(redis), time.perf_counter()
    await work
    return time.perf_counter() - began, [now - then for now, then in zip(await work_of(redis), before, strict=True)]


async def engine_url(stack, *options):
    command = sys.executable, "-m", "gateway.simulator", *map(str, options)
    child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    stack.push_async_callback(child.wait)
    stack.callback(child.kill)
    return (await child.stdout.readline()).decode().strip()


async def gateway_for(stack, url, backends=2, cap=None, key_cap=None, **sections):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (gateway,) = await gateways(
        stack,
        1,
        folder,
        backends={f"b{number}": {"url": url, "max_concurrency": cap} for number in range(backends)},
        auth={"keys": {"team": {"key": "the-teams-secret", "max_concurrency": key_cap}}},
        state={"path": str(folder / "state.db")},
        **{"health": {"canary_interval": 0}} | sections,
    )
    return gateway


async def ask(gateway, context="", tokens=1):
    began = time.perf_counter()
    got = await gateway.ask(question=f"{next(serial)}. {context}Answer in {tokens} tokens.", headers=KEY, stream=True)
    if got.status != 200 or got.error:
        raise SystemExit(f"a request failed: {got.error}")
    return time.perf_counter() - began


def compare(what, alone, shared):
    print(f"  {what}   {alone * 1e3:.2f} ms alone, {shared * 1e3:.2f} ms shared: x{shared / alone:.2f}")


async def measure_case(stack, redis, url, requests, name):
    cap, key_cap, context = CASES[name]
    alone = await gateway_for(stack, url, cap=cap, key_cap=key_cap)
    shared = await gateway_for(stack, url, cap=cap, key_cap=key_cap, redis={"url": redis.url})
    times = {alone: [], shared: []}

    async def take_turns(rounds):
        for _ in range(rounds):
            for gateway, taken in times.items():
                taken.append(await ask(gateway, context))

    await take_turns(50)
    idle_seconds, idle = await work_during(redis, asyncio.sleep(IDLE_SECONDS))
    cpu = {gateway: cpu_of(gateway) for gateway in times}
    seconds, busy = await work_during(redis, take_turns(requests))
    if await shared.metric("shared_state_up") != 1 or "not answering" in "".join(shared.lines):
        raise SystemExit("Redis did not answer throughout")

    sent, run, redis_cpu = (
        (all_ - rest * seconds / idle_seconds) / requests for all_, rest in zip(busy, idle, strict=True)
    )
    print(name)
    compare("median time", *(statistics.median(taken[-requests:]) for taken in times.values()))
    compare("gateway CPU", *((cpu_of(gateway) - before) / requests for gateway, before in cpu.items()))
    print(f"  Redis         {sent:.1f} commands ({run:.1f} with those in scripts), {redis_cpu * 1e6:.0f} µs of CPU")
    print(f"  while idle    {idle[0] / idle_seconds:.1f} commands a second")


async def measure_streams(stack, redis):
    url = await engine_url(stack, "--tokens-per-second", TOKENS_PER_SECOND)
    gateway = await gateway_for(stack, url, cap=STREAMS, redis={"url": redis.url})
    await ask(gateway)
    process, cpu = psutil.Process(gateway.process.pid), cpu_of(gateway)
    resting = peak = process.memory_info().rss
    streaming = asyncio.gather(*(ask(gateway, tokens=STREAM_TOKENS) for _ in range(STREAMS)))
    while not (await asyncio.wait([streaming], timeout=1))[0]:
        peak = max(peak, process.memory_info().rss)
    await streaming
    tokens = await gateway.metric("completion_tokens_total")
    print(f"{STREAMS} streams of {STREAM_TOKENS} tokens, at {TOKENS_PER_SECOND} a second")
    print(f"  gateway CPU   {(cpu_of(gateway) - cpu) / tokens * 1e6:.0f} µs a token")
    print(f"  memory        {resting / 2**20:.0f} MB, and {(peak - resting) / STREAMS / 2**10:.0f} kB a stream")


async def measure_probes(stack, url):
    gateway = await gateway_for(stack, url, PROBED_BACKENDS, health={"interval": 1, "canary_interval": 0})
    cpu = cpu_of(gateway)
    await asyncio.sleep(IDLE_SECONDS)
    print(f"{PROBED_BACKENDS} idle backends")
    print(f"  gateway CPU   {(cpu_of(gateway) - cpu) / IDLE_SECONDS / PROBED_BACKENDS * 1e3:.1f} ms a probe")


async def main(requests):
    async with AsyncExitStack() as stack:
        redis = await stack.enter_async_context(RedisServer(stack.enter_context(tempfile.TemporaryDirectory())))
        url = await engine_url(stack)
        for name in CASES:
            async with AsyncExitStack() as case:
                await measure_case(case, redis, url, requests, name)
        async with AsyncExitStack() as case:
            await measure_streams(case, redis)
        await measure_probes(stack, url)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1000, help="for each gateway and case (default: %(default)s)")
    options = parser.parse_args()
    if not shutil.which("redis-server"):
        parser.error("redis-server is not on PATH")
    asyncio.run(main(options.requests))
