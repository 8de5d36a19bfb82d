"""The tally of a run."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from benchmarks.chaos import judge
from gateway.cli.terminal import table

LEAST_RESCUED = 0.985
MAX_GROWTH = 1.1
REQUESTS_TO_JUDGE_MEMORY = 100_000
"""The bounded caches take some 40,000 requests to fill, so a shorter run grows throughout."""


@dataclass
class Report:
    by_fault: dict = field(default_factory=lambda: defaultdict(Counter))
    """Verdicts, by the first fault that struck the request."""
    by_count: dict = field(default_factory=lambda: defaultdict(Counter))
    """Verdicts, by how many faults struck it."""
    by_feature: dict = field(default_factory=lambda: defaultdict(Counter))
    allowed: dict = field(default_factory=lambda: defaultdict(Counter))
    """For each thing that a finished answer may hold besides, how many met one fault and how many several."""
    unrescued: dict = field(default_factory=lambda: defaultdict(Counter))
    """The same, for each cause."""
    left: int = 0
    lost_their_gateway: int = 0
    upsets: Counter = field(default_factory=Counter)
    megabytes: list = field(default_factory=list)
    """A gateway's memory after each tenth of the run."""
    problems: list = field(default_factory=list)

    @property
    def verdicts(self):
        return sum(self.by_count.values(), Counter())

    @property
    def shortfalls(self):
        """The problems that only a whole run can have."""
        halfway = self.megabytes[len(self.megabytes) // 2 - 1] if self.megabytes else 0
        is_long = self.verdicts.total() + self.left + self.lost_their_gateway >= REQUESTS_TO_JUDGE_MEMORY
        found = {
            f"under {LEAST_RESCUED:.1%} of single faults were rescued": _share(self.by_count["one fault"])
            < LEAST_RESCUED,
            "memory grew in the second half": is_long and self.megabytes[-1] > MAX_GROWTH * halfway,
        }
        return [problem for problem, holds in found.items() if holds]

    def add(self, result):
        (order, faults, *_), got, (kind, why) = result.case, result.got, result.verdict
        count = ("no fault", "one fault", "several faults")[min(len(faults), 2)]
        features = {
            order.api: True,
            order.shape: True,
            "streamed": order.stream,
            "system prompt": order.system,
            "stored response": order.follows,
        }
        for feature in filter(features.get, features):
            self.by_feature[feature][kind] += 1
        self.by_count[count][kind] += 1
        self.by_fault[faults[0].name if faults else "none"][kind] += 1
        if kind == judge.UNRESCUED:
            self.unrescued[why][count] += 1
        elif kind == judge.RIGHT and why:
            self.allowed[why][count] += 1
        elif kind != judge.RIGHT:
            struck = [f"{each.name} at {getattr(each.fault, 'at', 0)}" for each in faults]
            asked = f"order {order.number} ({', '.join(filter(features.get, features))})"
            self.problems.append(f"{kind} {why}: {asked}, {result.case.attempts} attempts, struck by {struck}: {got}")

    def __str__(self):
        kinds, counts = (judge.RIGHT, judge.UNRESCUED, *judge.BROKEN_PROMISES), ("one fault", "several faults")
        tables = [
            _table("requests", self.by_feature, kinds),
            _table("first fault", self.by_fault, kinds),
            _table("met", self.by_count, kinds),
            _table("finished, with", self.allowed, counts),
            _table("unrescued", self.unrescued, counts),
        ]
        one, several = (self.by_count[count] for count in counts)
        lines = [
            f"Rescued: {_share(one):.2%} of requests that met one fault, {_share(one + several):.2%} of all with any.",
            f"Clients that left: {self.left}, and that lost their gateway: {self.lost_their_gateway}.",
            f"Upsets: {dict(self.upsets)}",
            f"Memory after each tenth, MB: {' '.join(f'{megabytes:.0f}' for megabytes in self.megabytes)}",
        ]
        return "\n\n".join([*tables, "\n".join(lines)])


def _table(title, rows, columns):
    return table((title, *columns), ([name, *(row[each] for each in columns)] for name, row in sorted(rows.items())))


def _share(verdicts):
    return verdicts[judge.RIGHT] / max(verdicts.total(), 1)
