"""Counters and histograms whose zeros cost nothing until they are scraped.

prometheus_client keeps an object and a lock for each series, and making a large fleet's would hold up every stream.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate, product

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import INF, floatToGoString

Labels = tuple[str, ...]


class Counters:
    """Has a series for each subject, such as a replica or a model, with each combination of `values`."""

    def __init__(self, name: str, meaning: str, subject: Labels, values: Mapping[str, Sequence[str]]) -> None:
        self._description = name, meaning
        self._label_names = (*subject, *values)
        self._subject_length = len(subject)
        self._endings = list(product(*values.values()))
        self._counts: dict[Labels, dict[Labels, float]] = {}

    def follow(self, subjects: Set[Labels]) -> None:
        self._counts = {subject: self._counts.get(subject, {}) for subject in subjects}

    def begin(self, subject: Labels) -> None:
        self._counts.setdefault(subject, {})

    def add(self, *labels: str, amount: float = 1) -> None:
        # A stream may outlive its backend's removal, and must not bring its series back.
        if (counts := self._counts.get(labels[: self._subject_length])) is not None:
            ending = labels[self._subject_length :]
            counts[ending] = counts.get(ending, 0) + amount

    def collect(self) -> Iterator[Metric]:
        """May run in a thread, so it works on a copy."""
        metric = CounterMetricFamily(*self._description, labels=self._label_names)
        for (subject, counts), ending in product(self._counts.copy().items(), self._endings):
            metric.add_metric(subject + ending, counts.get(ending, 0))
        yield metric


@dataclass(slots=True)
class _Observed:
    in_bucket: list[int]
    total: float = 0


class Histograms:
    """Has one histogram for each subject."""

    def __init__(self, name: str, meaning: str, subject: Labels, bounds: Sequence[float]) -> None:
        self._description = name, meaning
        self._label_names = subject
        self._bounds = (*bounds, INF)
        self._observed: dict[Labels, _Observed] = {}

    def follow(self, subjects: Set[Labels]) -> None:
        self._observed = {each: self._observed.get(each) or _Observed([0] * len(self._bounds)) for each in subjects}

    def observe(self, *subject: str, seconds: float | None) -> None:
        if seconds is not None and (observed := self._observed.get(subject)):
            observed.in_bucket[bisect_left(self._bounds, seconds)] += 1
            observed.total += seconds

    def collect(self) -> Iterator[Metric]:
        """May run in a thread, so it works on a copy."""
        metric = HistogramMetricFamily(*self._description, labels=self._label_names)
        bounds = [floatToGoString(bound) for bound in self._bounds]  # type: ignore[no-untyped-call]
        for subject, observed in self._observed.copy().items():
            metric.add_metric(subject, list(zip(bounds, accumulate(observed.in_bucket), strict=True)), observed.total)
        yield metric
