"""Reads single series from an engine's page of metrics."""

import re
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

MAX_SERIES = 1024
MAX_LINE_CHARS = 2048
MAX_VALUE = 1e15


def samples(page: str, name: str, rank: str = "engine", **labels: str) -> list[float]:
    """One metric's value for each data-parallel rank, which the label `rank` tells apart.

    A rank's other series repeat its value or split it up, so the largest stands for them all.
    """
    by_rank: dict[str | None, float] = {}
    for sample in _series(page, name):
        if labels.items() <= sample.labels.items() and 0 <= sample.value < MAX_VALUE:
            number = sample.labels.get(rank)
            by_rank[number] = max(by_rank.get(number, 0), sample.value)
    return list(by_rank.values())


def totals(page: str, *names: str, rank: str = "engine") -> tuple[float, ...]:
    """Each name's sum over the ranks, or nothing if the page has none of them."""
    found = [samples(page, name, rank=rank) for name in names]
    return tuple(map(sum, found)) if any(found) else ()


def _series(page: str, name: str) -> Iterator[Sample]:
    """Parsing the whole page would cost 100 times more, and one bad line would spoil the rest."""
    for line in re.findall(rf"\n({re.escape(name)}[{{ ][^\n]*)", f"\n{page}")[:MAX_SERIES]:
        with suppress(ValueError, IndexError):
            for family in text_string_to_metric_families(line[:MAX_LINE_CHARS]):
                yield from family.samples
