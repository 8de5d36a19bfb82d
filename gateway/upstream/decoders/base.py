"""What every decoder does."""

from gateway.answer.events import Event
from gateway.json import Body, Json


class Decoder:
    """Reads one attempt's output. JSON of the wrong shape makes it raise one of `MALFORMED`."""

    usage_follows_finish = False

    def __init__(self) -> None:
        self.cached_tokens = 0
        self.reasoning_tokens = 0

    def event(self, data: Json) -> Event:
        """One frame of a stream."""
        raise TypeError("this route has no stream")

    def done(self) -> Event | None:
        """What a stream's `[DONE]` says, on a route whose events do not show that it has finished."""
        return None

    def whole(self, raw: Body, content_type: str) -> Event:
        """An unstreamed answer."""
        raise NotImplementedError


def error_in(data: Json) -> object:
    return data.get("error") or (data if data.get("object") == "error" else None)
