"""Compares the routing policy with round robin and fewest in flight, and times the choice.

python -m benchmarks.routing [policies] [costs] [live] [--seeds 11 12 13 14 15]
"""

import argparse
import statistics
from itertools import product

from benchmarks.routing import costs, live, scenario
from benchmarks.routing.policies import FewestInFlight, Gateway, RoundRobin
from benchmarks.routing.world import Outcome, World


def ratios(ours: list[Outcome], theirs: list[Outcome]) -> str:
    each = [own.p95 / other.p95 for own, other in zip(ours, theirs, strict=True)]
    return f"{statistics.mean(each):.2f} ({min(each):.2f} to {max(each):.2f})"


def compare(seeds: list[int]) -> None:
    print("p95 time to finish, as the mean (and range) over the seeds.\n")
    print(
        "| Fleet | `max_concurrency` | Load | p95, s | ÷ round robin | ÷ fewest in flight | Turns that stay | Cached |"
    )
    print("| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for (name, fleet), capped, (level, load) in product(scenario.FLEETS.items(), (True, False), scenario.LOADS.items()):
        replays = {seed: scenario.traffic(fleet, load, seed) for seed in seeds}
        ours, round_robin, fewest = (
            [World(fleet, capped, policy, seed).replay(traffic) for seed, traffic in replays.items()]
            for policy in (Gateway, RoundRobin, FewestInFlight)
        )
        stayed = sum(each.stayed for each in ours) / sum(each.could_stay for each in ours)
        cached = sum(each.cached_tokens for each in ours) / sum(each.prompt_tokens for each in ours)
        print(
            f"| {name} | {'set' if capped else 'unset'} | {level} | {statistics.mean(each.p95 for each in ours):.1f} "
            f"| {ratios(ours, round_robin)} | {ratios(ours, fewest)} | {stayed:.1%} | {cached:.0%} |",
            flush=True,
        )


def main() -> None:
    parts = {"policies": compare, "costs": lambda seeds: costs.report(), "live": lambda seeds: live.report(seeds[0])}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["policies", "costs"], help="live takes a few minutes of real time")
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13, 14, 15])
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(parts)}")
    for part in args.parts:
        parts[part](args.seeds)
        print()


if __name__ == "__main__":
    main()
