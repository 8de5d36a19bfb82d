"""The events that wait to be shown."""

from collections.abc import Iterator
from dataclasses import replace

from gateway.answer.events import Delta, Event

KEPT_EVENTS = 128
"""So many wait as they came. Later text is merged, so that it costs about its own size and not 2 kB a token."""
MERGED_CHARS = 2048
_PARSED_CHUNK_BYTES = 1500


class Hold:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.size = 0
        """Roughly, in bytes."""
        self._latest: dict[int, Event] = {}
        """For each choice, its last event, if further text can be merged after that."""

    def add(self, event: Event) -> None:
        if not event.plain:
            self._latest.clear()
        elif self._merge(event):
            return
        self.events.append(event)
        self.size += _PARSED_CHUNK_BYTES * bool(event.data) + sum([len(delta.text) for delta in event.deltas])

    def take(self) -> list[Event]:
        events, self.events, self.size = self.events, [], 0
        self._latest.clear()
        return events

    def deltas(self) -> Iterator[Delta]:
        return (delta for event in self.events for delta in event.deltas)

    def _merge(self, event: Event) -> bool:
        delta = event.deltas[0]
        latest, self._latest[delta.choice] = self._latest.get(delta.choice), event
        if latest is None or len(self.events) < KEPT_EVENTS or (earlier := latest.deltas[0]).key != delta.key:
            return False
        if len(earlier.text) >= MERGED_CHARS:
            return False
        latest.deltas, latest.tokens = (replace(earlier, text=earlier.text + delta.text),), event.tokens
        self._latest[delta.choice] = latest
        self.size += len(delta.text)
        return True
