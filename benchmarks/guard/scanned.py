"""The guard alone: first trips, loops across requests, and cost."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.guard.corpus import Record
from gateway.guard import Channel, ChoiceGuard, Kind, Prompt, Turn, repeated_calls
from gateway.guard.replay import as_tokens, replay
from gateway.history import turns_of
from gateway.relay.relay import NOTEWORTHY_REPEATS
from gateway.simulator.answers import right_answer

COST_RUNS = 5


@dataclass
class Tally:
    records: int = 0
    tripped: int = 0
    chars: int = 0
    held: int = 0
    delays: list[int] = field(default_factory=list)


def report_outputs(records: list[Record]) -> list[Record]:
    """Gives the healthy records that tripped."""
    tallies: dict[tuple[str, str], Tally] = defaultdict(Tally)
    false_trips = []
    for record in records:
        outcome = replay(
            as_tokens(record["text"]), [Turn("human", record["prompt"])], Channel(record.get("channel", "content"))
        )
        rows = [record["kind"], "(all)", *["(flood and loop)"] * (record["kind"] in (Kind.FLOOD, Kind.LOOP))]
        for tally in (tallies[record["label"], row] for row in rows):
            tally.records += 1
            tally.tripped += outcome.trip is not None
            tally.chars += len(record["text"])
            tally.held += outcome.held
            if outcome.trip and record["onset"] is not None:
                tally.delays.append(outcome.trip.detected_at - record["onset"])
        if outcome.trip and record["label"] == "healthy":
            false_trips.append(record)
    print("| Label | Kind | Records | First trips | Share | Median characters to trip | Characters held |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for (label, kind), tally in sorted(tallies.items()):
        delay = f"{statistics.median(tally.delays):,.0f}" if tally.delays else ""
        held = f"{tally.held / tally.chars:.2%}" if label == "healthy" else ""
        share = tally.tripped / tally.records
        print(f"| {label} | {kind} | {tally.records:,} | {tally.tripped:,} | {share:.1%} | {delay} | {held} |")
    return false_trips


def report_conversations(records: list[Record]) -> None:
    """Each request that the agent would have sent is judged: the history up to each result."""
    most: dict[str, list[int]] = defaultdict(list)
    for record in records:
        turns = turns_of(record["messages"])
        ends = (end for end, turn in enumerate(turns, start=1) if turn.role == "tool")
        repeats = max((repeated_calls(turns[:end]) for end in ends), default=0)
        long_enough = record["label"] != "healthy" and record["repeats"] >= NOTEWORTHY_REPEATS
        most[record["label"] + f", labelled {NOTEWORTHY_REPEATS} times or more" * long_enough].append(repeats)
    print("| Label | Conversations | With an incident | Three times running |\n| --- | ---: | ---: | ---: |")
    for label, counts in sorted(most.items()):
        incidents, thrice = (sum(count >= least for count in counts) for least in (NOTEWORTHY_REPEATS, 3))
        print(f"| {label} | {len(counts)} | {incidents} | {thrice} |")


def microseconds_a_token(tokens: int) -> float:
    """The best of several runs over sound prose, in CPU time."""
    pieces = list(as_tokens(right_answer(f"Write a story in {tokens} tokens").text[: 4 * tokens]))
    runs, channel = [], Channel.CONTENT
    for _ in range(COST_RUNS):
        guard = ChoiceGuard(Prompt())
        start = time.process_time()
        for piece in pieces:
            guard.add(channel, piece)
        runs.append(time.process_time() - start)
        if guard.trip is not None:
            raise SystemExit(f"The guard tripped on sound prose: {guard.trip.reason}")
    return min(runs) / len(pieces) * 1e6
