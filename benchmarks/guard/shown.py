"""What a streaming client is shown: how much of a fault gets past the trail, and how long sound text waits."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from benchmarks.guard.corpus import Record
from gateway import Config
from gateway.answer.events import Delta, Event
from gateway.answer.hold import Hold
from gateway.answer.trail import LONGEST_WORD
from gateway.apis import CHAT
from gateway.guard import Channel, ChoiceGuard, Prompt
from gateway.guard.replay import as_tokens
from gateway.request import Caller


class Flow(NamedTuple):
    caught: bool
    shown: int
    """Characters, when the guard tripped or the text ended."""
    late: int
    """Characters that waited for longer than the trail and a word."""
    longest_gap: int
    """The most tokens that the engine wrote while the client got nothing."""


def flow_of(record: Record, trail_chars: int) -> Flow:
    config = Config.model_validate({"backends": {"a": {"url": "http://a:1"}}, "guard": {"trail_chars": trail_chars}})
    body = {"model": "m", "messages": [{"role": "user", "content": record["prompt"]}], "stream": True}
    request = CHAT.read(body, config.settings("m"), Caller())
    guard, hold, channel = ChoiceGuard(Prompt(request.turns)), Hold(request), Channel(record.get("channel", "content"))
    written = shown = late = gap = longest_gap = 0
    for token in as_tokens(record["text"]):
        delta, written = Delta(0, channel, token), written + len(token)
        hold.note(delta, guard.add(channel, token), guard)
        if guard.trip:
            break
        hold.add(Event((delta,), plain=True))
        released = sum(len(event.deltas[0].text) for event in hold.release())
        late += min(max(written - trail_chars - LONGEST_WORD - shown, 0), released)
        shown, gap = shown + released, 0 if released else gap + 1
        longest_gap = max(longest_gap, gap)
    guard.end(at_limit=False, hidden_tokens=0)
    late += max(written - trail_chars - LONGEST_WORD - shown, 0)
    return Flow(guard.trip is not None, shown, late, longest_gap)


def report(records: list[Record], trail_chars: int) -> None:
    """Tool arguments are left out, since they wait for the end of their turn."""
    faults, sound = defaultdict(list), defaultdict(list)
    for record in records:
        if record.get("channel") == Channel.TOOL_ARGUMENTS:
            continue
        flow = flow_of(record, trail_chars)
        if record["label"] == "healthy" and not flow.caught:
            for kind in (record["kind"], "(all)"):
                sound[kind].append((flow, len(record["text"])))
        elif record["label"] != "healthy" and flow.caught and record["onset"] is not None:
            faults[record["kind"]].append(flow.shown <= record["onset"])
    if faults:
        print("\n| Fault | Caught | Nothing shown from its onset on |\n| --- | ---: | ---: |")
    for kind, clean in sorted(faults.items()):
        print(f"| {kind} | {len(clean)} | {sum(clean)} ({statistics.mean(clean):.1%}) |")
    if sound:
        print("\n| Sound | Records | Characters later than the trail | Longest gap in tokens: median | 90% | 99% |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for kind, flows in sorted(sound.items()):
        late = sum(flow.late for flow, _ in flows) / sum(chars for _, chars in flows)
        gaps = sorted(flow.longest_gap for flow, _ in flows)
        points = " | ".join(f"{gaps[int(share * len(gaps))]:,}" for share in (0.5, 0.9, 0.99))
        print(f"| {kind} | {len(flows):,} | {late:.1%} | {points} |")
