"""Runs each of one key's heavy loads beside another key's stream and prompts, and prints a Markdown table. Needs Linux.

Each row has a fresh gateway. Its figures are the bystander's worst, beside those with no load in the same run.
It exits with 1 if the bystander was refused or held up, a load ended as it should not, or the gateway grew too large.
"""

import argparse
import asyncio
import sys
import time
from contextlib import suppress

import psutil
import uvloop

from benchmarks.isolation.loads import LOADS, idle
from benchmarks.isolation.scene import BYSTANDER, Scene
from benchmarks.stress.engine import prose

TIMES_IDLE = 10
"""How many times longer than with no load the bystander may wait. A token is due every 20 ms."""
MOST_MEGABYTES = 400
LONG_PROMPT = "".join(prose(2000)) * 20


async def longest_gap(scene, done):
    """Between two writes of a stream that the engine paces evenly."""
    longest = 0.0
    async with scene.post("/v1/chat/completions", BYSTANDER, scene.chat("paced", stream=True)) as response:
        response.raise_for_status()
        last = time.monotonic()
        while not done.is_set():
            if not await response.content.readany():
                raise RuntimeError("the bystander's stream ended")
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
    return longest


async def slowest_prompt(scene, done):
    """A prompt of some 200 kB is read in a thread, so it would wait behind another key's long ones."""
    slowest = 0.0
    while not done.is_set():
        began = time.monotonic()
        async with scene.post("/v1/chat/completions", BYSTANDER, scene.chat(LONG_PROMPT)) as response:
            response.raise_for_status()
            await response.read()
        slowest = max(slowest, time.monotonic() - began)
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), 0.1)
    return slowest


async def measure(load):
    async with Scene.running(**getattr(load, "scene", {})) as scene:
        done = asyncio.Event()
        watching = asyncio.gather(longest_gap(scene, done), slowest_prompt(scene, done))
        await asyncio.sleep(0.5)
        try:
            outcome = await load(scene)
        finally:
            done.set()
        gap, prompt = await watching
        return outcome, gap, prompt, psutil.Process(scene.pid).memory_info().rss / 2**20


async def main(names):
    print("| Load | Outcome | Longest gap, ms | Slowest prompt, ms | Memory, MB |\n| --- | --- | ---: | ---: | ---: |")
    passed, usual = True, None
    for load in (idle, *(LOADS[name] for name in names)):
        try:
            outcome, gap, prompt, megabytes = await asyncio.wait_for(measure(load), 180)
        except Exception as error:
            print(f"| {load.__doc__} | failed: {error!r} | | | |", flush=True)
            passed = False
            continue
        usual = usual or (gap, prompt)
        print(
            f"| {load.__doc__} | {outcome} | {gap * 1000:,.0f} | {prompt * 1000:,.0f} | {megabytes:,.0f} |", flush=True
        )
        passed &= gap <= TIMES_IDLE * usual[0] and prompt <= TIMES_IDLE * usual[1] and megabytes <= MOST_MEGABYTES
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.isolation", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LOADS, default=LOADS, metavar="LOAD", help=", ".join(LOADS))
    sys.exit(0 if uvloop.run(main(parser.parse_args().only)) else 1)
