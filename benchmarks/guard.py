"""Measures the guard on a labelled corpus: what it catches, what it wrongly stops, what it holds and what it costs.

    python -m benchmarks.guard CORPUS_FOLDER [--part tuning|set-aside]

Every .jsonl or .jsonl.gz file in the folder holds records of `id`, `prompt`, `text`, `label` (healthy or degenerate),
`kind`, `onset` and optionally `channel`. Text is fed as `llm-gateway scan` feeds it.
"""

import argparse
import gzip
import hashlib
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.guard import Channel, Delta, Guard, Kind, Prompt, Rules
from gateway.guard.replay import as_tokens, replay
from gateway.simulator.answers import right_answer

Record = dict[str, Any]

COST_TOKENS = (20_000, 200_000)
COST_RUNS = 5


@dataclass
class Tally:
    records: int = 0
    chars: int = 0
    held: int = 0
    tripped: list[str] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    delays: list[int] = field(default_factory=list)


def read(path: Path, part: str) -> Iterator[Record]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        for record in map(json.loads, file):
            # Splitting by prompt keeps all the answers to one prompt on the same side.
            set_aside = hashlib.sha256(record["prompt"].encode()).digest()[0] % 4 == 0
            if part == "all" or set_aside == (part == "set-aside"):
                yield record


def measure(records: Iterator[Record]) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(Tally)
    for record in records:
        outcome = replay(as_tokens(record["text"]), record["prompt"], Channel(record.get("channel", "content")))
        rows = [record["kind"], f"all {record['label']}"]
        if record["kind"] in (Kind.FLOOD, Kind.LOOP):
            rows.append("flood and loop")
        for row in rows:
            tally = tallies[f"{record['label']}: {row}"]
            tally.records += 1
            tally.chars += len(record["text"])
            tally.held += outcome.held
            (tally.tripped if outcome.trip else tally.passed).append(record["id"])
            if outcome.trip and record["onset"] is not None:
                tally.delays.append(outcome.trip.detected_at - record["onset"])
    return tallies


def report(name: str, tallies: dict[str, Tally]) -> None:
    print(f"\n{name}\n\n| Kind | Records | Tripped | Share | Median characters to trip | Characters held |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for key, tally in sorted(tallies.items(), key=lambda row: (": all " in row[0], " and " in row[0], row[0])):
        label, _, row = key.partition(": ")
        delay = f"{statistics.median(tally.delays):,.0f}" if tally.delays else ""
        held = f"{tally.held / tally.chars:.3%}" if label == "healthy" else ""
        share = len(tally.tripped) / tally.records
        print(f"| {row} | {tally.records:,} | {len(tally.tripped):,} | {share:.1%} | {delay} | {held} |")
    if (healthy := tallies.get("healthy: all healthy")) and healthy.tripped:
        print("\nWrongly stopped:", *healthy.tripped)
    if (exact := tallies.get("degenerate: flood and loop")) and exact.passed:
        print("\nFloods and loops missed:", *exact.passed)


def microseconds_a_token(tokens: int) -> float:
    """The best of several runs over sound prose, in CPU time."""
    text = right_answer(f"Write a story in {tokens} tokens").text[: 4 * tokens]
    events = [(Delta(0, Channel.CONTENT, piece),) for piece in as_tokens(text)]
    runs = []
    for _ in range(COST_RUNS):
        guard: Guard[None] = Guard(Prompt(), Rules())
        start = time.process_time()
        for deltas in events:
            guard.feed(None, deltas)
        runs.append(time.process_time() - start)
        if guard.trip is not None:
            raise SystemExit(f"The guard tripped on sound prose: {guard.trip.reason}")
    return min(runs) / len(events) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of labelled records")
    parser.add_argument(
        "--part",
        choices=("all", "tuning", "set-aside"),
        default="all",
        help="a quarter of the prompts is set aside, to check what was tuned on the rest",
    )
    args = parser.parse_args()
    paths = sorted([*args.corpus.glob("*.jsonl"), *args.corpus.glob("*.jsonl.gz")])
    if not paths:
        parser.error(f"{args.corpus} holds no .jsonl or .jsonl.gz file")
    for path in paths:
        report(path.name, measure(read(path, args.part)))
    print()
    for tokens in COST_TOKENS:
        print(f"Cost over {tokens:,} tokens: {microseconds_a_token(tokens):.2f} µs a token")


if __name__ == "__main__":
    main()
