"""Events that have not been shown, kept at about the size of their text."""

from collections.abc import Iterator

from gateway.answer.events import Delta, Event

KEPT_EVENTS = 128
"""So many wait as they came. Later text is merged, so that it costs about its own size and not 2 kB a token."""
MERGED_CHARS = 2048
_PARSED_CHUNK_BYTES = 1500


class Backlog:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.size = 0
        """Roughly, in bytes."""
        self._latest: dict[int, Event] = {}
        """For each choice, its last event, if further text can be merged into that."""

    def add(self, event: Event) -> None:
        self.size += _size_of(event)
        if event.plain:
            choice = event.deltas[0].choice
            latest = self._latest.get(choice) if len(self.events) >= KEPT_EVENTS else None
            if latest and latest.absorb(event, MERGED_CHARS, blanks=True):
                return
            self._latest[choice] = event
        else:
            self._latest.clear()
        self.events.append(event)

    def take(self, count: int | None = None) -> list[Event]:
        """The oldest `count`, or all."""
        taken = self.events[:count]
        del self.events[:count]
        self.size -= sum(map(_size_of, taken))
        self._latest.clear()
        return taken

    def deltas(self) -> Iterator[Delta]:
        return (delta for event in self.events for delta in event.deltas)


def _size_of(event: Event) -> int:
    if event.plain:
        return len(event.deltas[0].text)
    return _PARSED_CHUNK_BYTES * bool(event.data) + sum([len(delta.text) for delta in event.deltas])
