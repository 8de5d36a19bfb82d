"""Measures the guard on a labelled corpus: what it catches, what it wrongly trips on, what it holds and what it costs.

    python -m benchmarks.guard CORPUS_FOLDER [--part tuning|set-aside] [--trail] [--live]

Every .jsonl or .jsonl.gz file under the folder holds records of `id`, `prompt`, `text`, `label` (healthy or
degenerate), `kind`, `onset` and optionally `channel`; or else of `messages`, `label` (healthy or stuck) and `repeats`.
Text is fed four characters at a time, as `llm-gateway scan` feeds it.
"""

import argparse
import asyncio
import logging
from pathlib import Path

from benchmarks.guard import corpus, live, scanned, shown

COST_TOKENS = (20_000, 200_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of labelled records, or one file")
    parser.add_argument(
        "--part",
        choices=("all", "tuning", "set-aside"),
        default="all",
        help="a quarter of the prompts is set aside, to check what was tuned on the rest",
    )
    parser.add_argument(
        "--live",
        nargs="?",
        choices=("tripped", "all"),
        const="tripped",
        help="also stream through a gateway each degenerate record, and the healthy ones that tripped, or all",
    )
    parser.add_argument(
        "--trail", type=int, nargs="?", const=128, metavar="CHARS", help="also measure what a streaming client is shown"
    )
    args = parser.parse_args()
    paths = [args.corpus] if args.corpus.is_file() else sorted(args.corpus.rglob("*.jsonl*"))
    if not paths:
        parser.error(f"{args.corpus} holds no .jsonl or .jsonl.gz file")
    logging.disable(logging.WARNING)
    for path in paths:
        print(f"\n{path.name}\n", flush=True)
        _report(corpus.read(path, args.part), args.live, args.trail)
    print()
    for tokens in COST_TOKENS:
        print(f"Cost over {tokens:,} tokens: {scanned.microseconds_a_token(tokens):.2f} µs a token")


def _report(records: list[corpus.Record], live_records: str | None, trail_chars: int | None) -> None:
    if records and "messages" in records[0]:
        scanned.report_conversations(records)
        return
    sound = scanned.report_outputs(records)
    if trail_chars is not None:
        shown.report(records, trail_chars)
    if live_records == "all":
        sound = [record for record in records if record["label"] == "healthy"]
    if live_records and sound:
        print()
        asyncio.run(live.report_sound(sound))
    if live_records and (degenerate := [record for record in records if record["label"] != "healthy"]):
        print()
        asyncio.run(live.report_degenerate(degenerate))


if __name__ == "__main__":
    main()
