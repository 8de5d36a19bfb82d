"""An answer, written as Messages events or whole."""

import secrets
from collections.abc import Sequence

import orjson

from gateway.answer.encoder import Encoder
from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Ending, Finish, Usage
from gateway.apis.calls import INTERLEAVED, object_in
from gateway.apis.errors import anthropic_shape
from gateway.apis.sealed import seal
from gateway.failure import Failure, Refusal
from gateway.guard import Channel
from gateway.json import Json, dumps
from gateway.request import Request
from gateway.sse import named_frame

_DELTA_OF = {
    CONTENT: ("text_delta", "text"),
    REASONING: ("thinking_delta", "thinking"),
    ARGUMENTS: ("input_json_delta", "partial_json"),
}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_PING = named_frame({"type": "ping"})


class MessagesEncoder(Encoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._hides_reasoning = request.body.get("include_reasoning") is False
        self._hidden = bytearray()
        """The thought in the open block, which the client gets only in the block's signature."""
        self._index = -1
        """Of the latest block."""
        self._channel: Channel | None = None
        """Of the open block, if there is one."""
        self._latest_call: int | None = None

    def write(self, delta: Delta, prompt_tokens: int) -> bytes:
        channel, before = delta.channel, b""
        if channel is ARGUMENTS and not delta.opens:
            if self._channel is not ARGUMENTS or delta.number != self._latest_call:
                raise Refusal.of(INTERLEAVED)
        elif delta.opens or channel is not self._channel:
            before = self._start(prompt_tokens) + self._close() + self._open(delta)
        if channel is REASONING and self._hides_reasoning:
            self._hidden += delta.text.encode()
            return before
        return before + self._delta(*_DELTA_OF[channel], delta.text)

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        stop = _stop(finishes[0], has_calls=self._latest_call is not None)
        ending = named_frame({"type": "message_delta", "delta": stop, "usage": _usage(usage)})
        return self._start(usage.prompt) + self._close() + ending + named_frame({"type": "message_stop"})

    def keepalive(self, prompt_tokens: int) -> bytes:
        """Claude Code counts pings for only five minutes. With no block open, an empty delta needs an empty block."""
        if self._channel:
            return _PING + self._delta(*_DELTA_OF[self._channel], "")
        return _PING + self.write(Delta(0, CONTENT, ""), prompt_tokens)

    def idle(self) -> bytes:
        return _PING

    def fail(self, failure: Failure) -> bytes:
        return named_frame(anthropic_shape(failure))

    def whole(self, ending: Ending) -> bytes:
        # Clients read `content[0]`, so an empty answer has an empty block.
        content = [self._whole_block(part) for part in ending.parts or [Delta(0, CONTENT, "")]]
        stop = _stop(ending.finishes[0], any(part.opens for part in ending.parts))
        return dumps(self._message(content, ending.usage) | stop)

    def _message(self, content: list[Json], usage: Usage) -> Json:
        identity = {"id": _fresh_id("msg_"), "type": "message", "role": "assistant", "model": self.model}
        return identity | {"content": content, "stop_reason": None, "stop_sequence": None, "usage": _usage(usage)}

    def _whole_block(self, part: Delta) -> Json:
        if part.channel is ARGUMENTS:
            # A call that the token limit cut has an empty input, beside the stop reason that says so.
            return _empty_block(part) | {"input": object_in(part.text)}
        if part.channel is CONTENT:
            return _empty_block(part) | {"text": part.text}
        shown, hidden = ("", part.text) if self._hides_reasoning else (part.text, "")
        return _empty_block(part) | {"thinking": shown, "signature": seal(hidden)}

    def _start(self, prompt_tokens: int) -> bytes:
        if self.opened:
            return b""
        self.opened = True
        return named_frame({"type": "message_start", "message": self._message([], Usage(prompt_tokens, 0))})

    def _open(self, delta: Delta) -> bytes:
        self._index, self._channel = self._index + 1, delta.channel
        if delta.opens:
            self._latest_call = delta.number
        return named_frame({"type": "content_block_start", "index": self._index, "content_block": _empty_block(delta)})

    def _delta(self, kind: str, key: str, text: str) -> bytes:
        """Every token passes here, and orjson is faster than `named_frame`, which must keep long integers."""
        fields = {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, key: text}}
        return b"event: content_block_delta\ndata: %b\n\n" % orjson.dumps(fields)

    def _close(self) -> bytes:
        channel, self._channel = self._channel, None
        stop = named_frame({"type": "content_block_stop", "index": self._index}) if channel else b""
        if channel is not REASONING:
            return stop
        signature, self._hidden = seal(self._hidden.decode()), bytearray()
        return self._delta("signature_delta", "signature", signature) + stop


def _empty_block(delta: Delta) -> Json:
    if call := delta.opens:
        return {"type": "tool_use", "id": call.id or _fresh_id("toolu_"), "name": call.name, "input": {}}
    if delta.channel is REASONING:
        return {"type": "thinking", "thinking": "", "signature": ""}
    return {"type": "text", "text": ""}


def _stop(finish: Finish, has_calls: bool) -> Json:
    if finish.reason in _STOP_REASONS or has_calls:
        return {"stop_reason": _STOP_REASONS.get(finish.reason, "tool_use"), "stop_sequence": None}
    return {"stop_reason": "stop_sequence" if finish.stop else "end_turn", "stop_sequence": finish.stop or None}


def _usage(usage: Usage) -> Json:
    cached = {"cache_read_input_tokens": usage.cached} if usage.cached else {}
    return {"input_tokens": usage.prompt - usage.cached, "output_tokens": usage.completion, **cached}


def _fresh_id(prefix: str) -> str:
    return prefix + secrets.token_hex(16)
