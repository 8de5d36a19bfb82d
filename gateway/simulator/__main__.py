"""Serves one simulated engine, for benchmarks."""

import argparse
import asyncio
from contextlib import suppress

from gateway.simulator.engine import SimulatedEngine
from gateway.simulator.settings import VERSIONS


async def _serve(engine: SimulatedEngine) -> None:
    async with engine:
        print(engine.url, flush=True)
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gateway.simulator", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--flavor", choices=list(VERSIONS), default="vllm")
    parser.add_argument("--model", action="append", metavar="NAME", help="may be repeated; default: sim")
    parser.add_argument("--tokens-per-second", type=float, help="default: as fast as it can")
    options = parser.parse_args()
    engine = SimulatedEngine(
        options.flavor,
        options.model or ["sim"],
        host=options.host,
        port=options.port,
        tokens_per_second=options.tokens_per_second,
    )
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(engine))


if __name__ == "__main__":
    main()
