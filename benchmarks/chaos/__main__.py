"""python -m benchmarks.chaos [--requests 20000] [--seed 1] [--fleet one] [--guard disabled] [--logs FOLDER]"""

import argparse
import tempfile
from pathlib import Path

import uvloop

from benchmarks.chaos.engines import FLEETS
from benchmarks.chaos.storm import Storm

SHOWN_PROBLEMS = 10
SHOWN_CHARS = 1500


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fleet", choices=FLEETS, default="several")
    parser.add_argument("--hold", choices=("suspect", "all"), default="suspect")
    parser.add_argument("--guard", choices=("enforce", "disabled"), default="enforce")
    parser.add_argument("--logs", type=Path, help="a folder to leave the gateways' logs and all the problems in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.logs or Path(temporary)
        folder.mkdir(exist_ok=True)
        report = uvloop.run(Storm(args.seed, args.requests, folder, args.fleet, mode=args.guard, hold=args.hold).run())
        report.problems += report.shortfalls
        (folder / "problems.txt").write_text("".join(f"{problem}\n" for problem in report.problems))
    shown = (problem[:SHOWN_CHARS] for problem in report.problems[:SHOWN_PROBLEMS])
    print(report, f"{len(report.problems)} problems", *shown, sep="\n")
    return 1 if report.problems else 0


if __name__ == "__main__":
    raise SystemExit(main())
