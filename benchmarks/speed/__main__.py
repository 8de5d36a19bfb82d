"""python -m benchmarks.speed [--rounds 5] [--seconds 4] [--only PART]...

Peers are found on PATH: vllm-router, litellm and nginx. Each proxy is charged its own CPU time. Rounds alternate
between the proxies, and a ratio is taken within each round. Figures are medians, with the lowest and highest.
"""

import argparse
import statistics
from collections import defaultdict
from contextlib import AsyncExitStack
from itertools import product

import uvloop

from benchmarks.speed import loads, proxies
from benchmarks.speed.engine import Engine
from gateway.cli.server import tune_process
from gateway.cli.terminal import table

RATES = (15, 50, 200)
PATHS = {
    "plain": {},
    "renamed model": {"model": proxies.RENAMED},
    "mirrored reasoning": {"channel": "reasoning"},
    "unstreamed": {"stream": False},
    "a 20 MB image among the streams": {"image_mb": 20},
}


class Figures:
    def __init__(self):
        self._values = defaultdict(lambda: defaultdict(list))

    def add(self, row, figures):
        for column, value in figures.items():
            self._values[row][column].append(value)

    def add_ratios(self, base, *columns):
        for values in self._values.values():
            for column in columns:
                values[f"x {base}, {column.split()[-1]}"] = [
                    own / other for own, other in zip(values[column], self._values[base][column], strict=True)
                ]

    def show(self, title):
        columns = list(dict.fromkeys(column for values in self._values.values() for column in values))
        rows = ([row, *(_spread(values[column]) for column in columns)] for row, values in self._values.items())
        print(table((title, *columns), rows), end="\n\n", flush=True)


def _spread(values):
    if not values:
        return None
    digits = 0 if (median := statistics.median(values)) >= 20 else 2
    return f"{median:.{digits}f}" + (f" ({min(values):.{digits}f}-{max(values):.{digits}f})" if len(values) > 1 else "")


async def peers(engine, url, args):
    costs, delays = Figures(), Figures()
    async with AsyncExitStack() as stack:
        running = {"direct": proxies.Proxy(url)}
        for name, command in ({"llm-gateway": proxies.gateway} | proxies.installed()).items():
            running[name] = await stack.enter_async_context(proxies.started(command, url))
        for round_number in range(args.rounds):
            for name, proxy in list(running.items())[:: -1 if round_number % 2 else 1]:
                figures = await loads.tokens(proxy, engine, args.seconds)
                delays.add(name, {column: figures.pop(column) for column in list(figures) if column.startswith("ms")})
                if proxy.process:
                    figures |= await loads.requests(proxy, args.seconds)
                    costs.add(name, figures | await loads.turns(proxy, args.seconds))
    costs.add_ratios(_yardstick(), "µs a token", "µs a request", "µs a turn")
    costs.show("cost")
    delays.show("engine to client")


async def apis(engine, url, args):
    figures, base = Figures(), _yardstick()
    async with (
        proxies.started(proxies.installed()[base], url) as peer,
        proxies.started(proxies.gateway, url) as gateway,
    ):
        rows = [(base, peer, "chat"), *((api, gateway, api) for api in ("chat", "messages", "responses"))]
        for round_number in range(args.rounds):
            for name, proxy, api in rows[:: -1 if round_number % 2 else 1]:
                measured = await loads.tokens(proxy, engine, args.seconds, api=api)
                figures.add(name, {"µs a token": measured["µs a token"]})
    figures.add_ratios(base, "µs a token")
    figures.show("API")


async def beat(engine, url, args):
    """The trail is a trade, so each of its sides is shown at each pace."""
    base = _yardstick()
    async with (
        proxies.started(proxies.installed()[base], url) as peer,
        proxies.started(proxies.gateway, url) as gateway,
        proxies.started(proxies.gateway, url, guard={"trail_chars": 0}) as untrailed,
    ):
        rows = [(base, peer), ("llm-gateway", gateway), ("with no trail", untrailed)]
        for rate, together in product(RATES, (False, True)):
            figures = Figures()
            for round_number in range(args.rounds):
                for name, proxy in rows[:: -1 if round_number % 2 else 1]:
                    measured = await loads.tokens(proxy, engine, args.seconds, rate, together)
                    figures.add(name, measured | {"tokens a second a core": 1e6 / measured["µs a token"]})
            figures.add_ratios(base, "µs a token")
            figures.show(f"{rate} tokens a second, {'all at once' if together else 'spread evenly'}")


def _yardstick():
    return "vllm-router" if "vllm-router" in proxies.installed() else "bare relay"


async def paths(engine, url, args):
    figures = Figures()
    async with proxies.started(proxies.gateway, url) as proxy:
        for _ in range(args.rounds):
            for name, shape in PATHS.items():
                figures.add(name, await loads.tokens(proxy, engine, args.seconds, **shape))
    figures.add_ratios("plain", "µs a token")
    figures.show("path")


async def scale(engine, url, args):
    steps = {
        "answer tokens": [(size, {"answer_tokens": size, "clients": 2}, 1) for size in (2000, 20_000)],
        "prompt characters": [(size, {"prompt_chars": size, "clients": 4}, 2) for size in (100_000, 1_000_000)],
        "backends": [(size, {}, size) for size in (20, 200)],
    }
    for title, sizes in steps.items():
        figures = Figures()
        for _ in range(args.rounds):
            for size, shape, backends in sizes:
                async with proxies.started(proxies.gateway, url, backends=backends) as proxy:
                    figures.add(size, await loads.requests(proxy, args.seconds / 2, **shape))
        figures.add_ratios(sizes[0][0], "µs a request")
        figures.show(title)


async def footprint(engine, url, args):
    figures = Figures()
    for _ in range(args.rounds):
        async with proxies.started(proxies.gateway, url) as proxy:
            figures.add("llm-gateway", {"seconds to its first answer": proxy.start_seconds})
    async with proxies.started(proxies.gateway, url) as proxy:
        at_rest, busy = proxy.megabytes(), await loads.slow_streams(proxy, engine)
        each = (busy["MB"] - at_rest) * 1024 / busy["open at once"]
        figures.add("llm-gateway", busy | {"MB at rest": at_rest, "kB a stream": each})
    figures.show("start, and 2,000 slow streams")


PARTS = {part.__name__: part for part in (peers, apis, beat, paths, scale, footprint)}


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--only", choices=PARTS, action="append")
    args = parser.parse_args()
    engine = Engine()
    url = f"http://127.0.0.1:{await engine.start()}"
    tune_process()
    for name in args.only or PARTS:
        await PARTS[name](engine, url, args)


if __name__ == "__main__":
    uvloop.run(main())
