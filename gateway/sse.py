"""Server-sent events, as bytes. Splitting decoded text would also split on U+2028, which JSON may hold raw."""

from collections.abc import Callable, Sequence

import orjson

from gateway.failure import Cause, Refusal
from gateway.json import Json, dumps

MAX_FRAME_BYTES = 16 * 2**20
COMMENT = b": keep-alive\n\n"
DONE = b"data: [DONE]\n\n"

# Looking for a number in bytes takes a fraction of the time that looking for bytes does.
_CR, _LF = b"\r\n"


class Framer:
    """Cuts a byte stream into frames, without the blank line that ends each."""

    __slots__ = ("_after_cr", "_partial")

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> Sequence[bytes]:
        if self._after_cr or _CR in chunk:
            chunk = self._with_plain_line_ends(chunk)
        if partial := self._partial:
            # Only the new bytes are searched, or a long frame in small pieces would cost quadratic time.
            searched = len(partial) - 1
            partial += chunk
            if len(partial) > MAX_FRAME_BYTES:
                raise Refusal(Cause.BAD_RESPONSE, f"sent an event of more than {MAX_FRAME_BYTES // 2**20} MB")
            if partial.find(b"\n\n", searched) < 0:
                return ()
            chunk = bytes(partial)
            partial.clear()
        elif chunk.find(_LF) == len(chunk) - 2 > 0 and chunk[-1] == _LF:  # the usual read: one frame of one line
            return (chunk[:-2],)
        frames = chunk.split(b"\n\n")
        if rest := frames.pop():
            partial += rest
        return frames

    def _with_plain_line_ends(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def payload_of(frame: bytes) -> bytes:
    """The frame's data, which is empty for a comment."""
    if frame.startswith(b"data: ") and _LF not in frame:
        return frame[6:]
    return b"\n".join(line[5:].removeprefix(b" ") for line in frame.split(b"\n") if line.startswith(b"data:"))


def data_frame(data: Json) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(data)


def named_frame(data: Json, encode: Callable[[Json], bytes] = dumps) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), encode(data))
