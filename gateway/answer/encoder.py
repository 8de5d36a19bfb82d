"""What an API must do to write an answer for its clients."""

from collections.abc import Sequence

from gateway.answer.events import Delta, Ending, Event, Finish, Usage
from gateway.failure import Failure
from gateway.json import Body
from gateway.request import Request


class Encoder:
    """Writes one answer, however many attempts make it. For a route that has no stream, `whole` is enough."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.model = request.name_for(request.body["model"])
        self.opened = False
        """The client has the stream's first event."""

    def whole(self, ending: Ending) -> Body:
        """The unstreamed answer."""
        raise NotImplementedError

    def show(self, event: Event, usage: Usage) -> bytes:
        """Some of a stream. `usage` is that of the whole answer up to here."""
        return b"".join([self.write(delta, usage.prompt) for delta in event.deltas if delta.text or delta.opens])

    def write(self, delta: Delta, prompt_tokens: int) -> bytes:
        raise NotImplementedError

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        """Whatever a whole stream still lacks."""
        raise NotImplementedError

    def abandon(self) -> None:
        """An attempt has failed, so a call that it was showing will never be whole."""

    def keepalive(self, prompt_tokens: int) -> bytes:
        """An event that clients' idle timers count, and that adds nothing to the answer."""
        raise NotImplementedError

    def idle(self) -> bytes | None:
        """A keep-alive that does not begin the answer, if this API's clients are content with one."""
        return None

    def fails_in_stream(self, failure: Failure) -> bool:
        """Whether this client understands the failure only as an event, so that a stream must be opened for it."""
        return False

    def fail(self, failure: Failure) -> bytes:
        """The last bytes of an open stream, which make this API's SDK raise."""
        raise NotImplementedError
