"""Puts each heavy load on a fresh gateway, and prints a Markdown table. Needs Linux.

The stall is the most processor time that the gateway spent before it came back to a waiting timer.
It exits with 1 if a load passed a cap, had an outcome that it should not, or got the replica blamed.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections import Counter

import aiohttp
import uvloop

from benchmarks.stress.engine import Engine
from benchmarks.stress.loads import LOADS, unlimited_session
from gateway.cli.server import tune_process

ACCEPTABLE = {"whole", "waiting", "request_too_large", "gateway_overloaded"}
HARMLESS = {"healthy", "repeated_calls", "overloaded"}
"""Incidents that name a backend, and do not blame it."""


async def measure(load, options, log):
    async with Engine().running() as engine:
        config = {"backends": {"a": {"url": engine.url}}, "health": {"canary_interval": 0}}
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.stress.gateway", str(options.memory_mb), json.dumps(config)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
        )
        try:
            url = (await child.stdout.readline()).decode().strip()
            async with unlimited_session(url) as http:
                outcomes = Counter(await load(engine, http, options.scale))
                async with http.get("/admin/incidents") as response:
                    kinds = (each["kind"] for each in (await response.json())["incidents"] if each.get("backend"))
                    incidents = Counter(kind for kind in kinds if kind not in HARMLESS)
            child.stdin.close()
            return outcomes, incidents, json.loads(await child.stdout.read())
        finally:
            if child.returncode is None:
                child.kill()
            await child.wait()


async def row(load, options):
    """Prints it. True if all went as it should."""
    with tempfile.TemporaryFile("w+") as log:
        try:
            async with asyncio.timeout(options.seconds):
                outcomes, incidents, used = await measure(load, options, log)
        except (TimeoutError, aiohttp.ClientError, ValueError) as error:
            log.seek(0)
            print(f"| {load.__doc__} | failed: {error!r} | | | |", log.read()[-2000:], sep="\n", flush=True)
            return False
    counts = [f"{count:,} `{name}`" for name, count in outcomes.most_common()]
    counts += [f"{count:,} incidents `{kind}`" for kind, count in incidents.items()]
    figures = f"{used['stall'] * 1000:,.0f} | {used['megabytes']:,.0f} | {used['cpu']:.0f}"
    print(f"| {load.__doc__} | {', '.join(counts)} | {figures} |", flush=True)
    return outcomes.keys() <= ACCEPTABLE and not incidents


async def main(options):
    print("| Load | Outcomes | Longest stall, ms | Peak memory, MB | CPU, s |\n| --- | --- | ---: | ---: | ---: |")
    return all([await row(LOADS[name], options) for name in options.only])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LOADS, default=LOADS, metavar="LOAD", help=", ".join(LOADS))
    parser.add_argument("--scale", type=int, default=1, help="times the usual size (default: %(default)s)")
    parser.add_argument("--memory-mb", type=int, default=2048, help="the gateway's cap (default: %(default)s)")
    parser.add_argument("--seconds", type=int, default=600, help="each load's cap (default: %(default)s)")
    tune_process()
    sys.exit(0 if uvloop.run(main(parser.parse_args())) else 1)
