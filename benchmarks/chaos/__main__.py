"""python -m benchmarks.chaos [--requests 20000] [--seed 1] [--guard disabled]"""

import argparse
import tempfile
from pathlib import Path

import uvloop

from benchmarks.chaos import judge
from benchmarks.chaos.storm import Storm
from gateway.cli.terminal import table

MAX_GROWTH = 1.1
SHOWN_PROBLEMS = 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--guard", choices=("enforce", "disabled"), default="enforce")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = uvloop.run(Storm(args.seed, args.requests, Path(folder), args.guard).run())

    columns = (judge.RIGHT, judge.ERROR, *judge.BROKEN_PROMISES)
    rows = [*sorted(report.by_fault.items()), ("all", report.verdicts)]
    print(table(("first fault", *columns), ([name, *(counts[column] for column in columns)] for name, counts in rows)))
    print(f"\nClients that left: {report.verdicts['left']}. Upsets: {dict(report.upsets)}")
    print("Memory after each tenth, MB:", *(f"{megabytes:.0f}" for megabytes in report.megabytes))
    if report.megabytes[-1] > MAX_GROWTH * report.megabytes[len(report.megabytes) // 2 - 1]:
        report.problems.append("memory grew in the second half")
    print(f"{len(report.problems)} problems", *report.problems[:SHOWN_PROBLEMS], sep="\n")
    return 1 if report.problems else 0


if __name__ == "__main__":
    raise SystemExit(main())
