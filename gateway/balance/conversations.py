"""Which conversation a request belongs to, and which backends it should now leave. No I/O."""

from collections.abc import Collection
from itertools import takewhile

from gateway.request import Request

MAX_CONVERSATIONS = 4096


def conversation_of(request: Request) -> int:
    """A digest of what was said before the first answer. A system prompt is left out, since it may hold the time."""
    opening = takewhile(lambda turn: turn.role != "assistant", request.turns)
    said = tuple(turn.text for turn in opening if turn.role != "system" and turn.text)
    return hash(said or tuple(filter(None, request.texts[:1])) or repr(request.body))


class Unanswered:
    """The conversations whose last turn got no sound answer, and the backends that failed them.

    The affinity index would send them back there. It is right again once any replica has finished a turn.
    """

    def __init__(self) -> None:
        self._failed_by: dict[int, Collection[str]] = {}

    def failed_by(self, request: Request) -> Collection[str]:
        return self._failed_by.get(conversation_of(request), ()) if self._failed_by and request.turns else ()

    def turn_ended(self, request: Request, failed_by: Collection[str]) -> None:
        """`failed_by` is empty if the turn was answered."""
        if not (request.turns and (failed_by or self._failed_by)):
            return
        conversation = conversation_of(request)
        self._failed_by.pop(conversation, None)
        if failed_by:
            self._failed_by[conversation] = failed_by
        if len(self._failed_by) > MAX_CONVERSATIONS:
            del self._failed_by[next(iter(self._failed_by))]
