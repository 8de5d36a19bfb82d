"""An answer, written as Messages events or whole."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

import orjson

from gateway.answer.encoder import Encoder
from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Ending, Finish, Usage
from gateway.apis.errors import anthropic_shape
from gateway.failure import Cause, Failure, Refusal
from gateway.guard import Channel
from gateway.json import Json, dumps, loads
from gateway.request import Request
from gateway.sse import named_frame

_DELTA_OF = {
    CONTENT: ("text_delta", "text"),
    REASONING: ("thinking_delta", "thinking"),
    ARGUMENTS: ("input_json_delta", "partial_json"),
}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_IDENTITY = {"type": "message", "role": "assistant"}


class MessagesEncoder(Encoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._index = -1
        """Of the latest block."""
        self._open = False
        self._channel: Channel | None = None
        self._places: dict[int, int] = {}
        """The client's index for each of the present attempt's parts."""
        self._has_calls = False

    def write(self, delta: Delta, prompt_tokens: int) -> bytes:
        channel, before = delta.channel, b""
        if delta.opens or (channel is not ARGUMENTS and not (self._open and channel is self._channel)):
            before = self._start(prompt_tokens) + self._close()
            index = self._places[delta.number] = self._next_block(channel)
            block = _block(Delta(0, channel, "", opens=delta.opens))
            before += named_frame({"type": "content_block_start", "index": index, "content_block": block})
        elif channel is ARGUMENTS and self._places[delta.number] != self._index:
            raise Refusal(Cause.BAD_RESPONSE, "interleaved two calls, which this API cannot show")
        kind, key = _DELTA_OF[channel]
        fields = {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, key: delta.text}}
        return before + b"event: content_block_delta\ndata: %b\n\n" % orjson.dumps(fields)

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        frames = [self._start(usage.prompt), self._close()]
        stop = _stop(finishes[0], self._has_calls)
        frames.append(named_frame({"type": "message_delta", "delta": stop, "usage": _usage(usage)}))
        return b"".join([*frames, named_frame({"type": "message_stop"})])

    def keepalive(self, prompt_tokens: int) -> bytes:
        """Claude Code counts pings for only five minutes. With no block open, an empty delta needs an empty block."""
        if self._open and self._channel:
            kind, key = _DELTA_OF[self._channel]
            empty = {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, key: ""}}
            return self.idle() + named_frame(empty)
        return self.idle() + self.write(Delta(0, CONTENT, "", number=-1), prompt_tokens)

    def idle(self) -> bytes:
        return named_frame({"type": "ping"})

    def fail(self, failure: Failure) -> bytes:
        return named_frame(anthropic_shape(failure))

    def whole(self, ending: Ending) -> bytes:
        # Clients read `content[0]`, so engines give an empty answer an empty block.
        content = [_signed(_block(part)) for part in ending.parts] or [{"type": "text", "text": ""}]
        message = {"id": _fresh_id("msg_"), **_IDENTITY, "model": self.model, "content": content}
        stop = _stop(ending.finishes[0], any(part.opens for part in ending.parts))
        return dumps(message | stop | {"usage": _usage(ending.usage)})

    def _start(self, prompt_tokens: int) -> bytes:
        if self.opened:
            return b""
        self.opened = True
        message: Json = {"id": _fresh_id("msg_"), **_IDENTITY, "model": self.model, "content": []}
        message |= {"stop_reason": None, "stop_sequence": None, "usage": _usage(Usage(prompt_tokens, 0))}
        return named_frame({"type": "message_start", "message": message})

    def _next_block(self, channel: Channel | None) -> int:
        self._index, self._open, self._channel = self._index + 1, True, channel
        self._has_calls = self._has_calls or channel is ARGUMENTS
        return self._index

    def _close(self) -> bytes:
        if not self._open:
            return b""
        self._open = False
        stop = named_frame({"type": "content_block_stop", "index": self._index})
        if self._channel is not REASONING:
            return stop
        signature = {"type": "signature_delta", "signature": _fresh_id()}
        return named_frame({"type": "content_block_delta", "index": self._index, "delta": signature}) + stop


def _block(part: Delta) -> Json:
    if part.channel is not ARGUMENTS:
        kind = "thinking" if part.channel is REASONING else "text"
        return {"type": kind, kind: part.text}
    assert part.opens
    block: Json = {"type": "tool_use", "id": part.opens.id or _fresh_id("toolu_"), "name": part.opens.name, "input": {}}
    # A call that the token limit cut keeps its empty input, beside the stop reason that says so.
    with suppress(ValueError):
        block["input"] = loads(part.text)
    return block


def _signed(block: Json) -> Json:
    """The SDKs' types require a signature, which no engine checks."""
    return block | {"signature": _fresh_id()} if block["type"] == "thinking" else block


def _stop(finish: Finish, has_calls: bool) -> Json:
    if finish.reason in _STOP_REASONS or has_calls:
        return {"stop_reason": _STOP_REASONS.get(finish.reason, "tool_use"), "stop_sequence": None}
    return {"stop_reason": "stop_sequence" if finish.stop else "end_turn", "stop_sequence": finish.stop or None}


def _usage(usage: Usage) -> Json:
    cached = {"cache_read_input_tokens": usage.cached} if usage.cached else {}
    return {"input_tokens": usage.prompt - usage.cached, "output_tokens": usage.completion, **cached}


def _fresh_id(prefix: str = "") -> str:
    return prefix + secrets.token_hex(16)
