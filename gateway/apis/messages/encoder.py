"""An answer, written as Messages events or whole."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

import orjson

from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Ending, Event, Finish, Usage
from gateway.apis.api import Encoder
from gateway.apis.messages.decoder import BLOCKS, DELTAS
from gateway.failure import Failure
from gateway.guard import Channel
from gateway.json import Json
from gateway.request import Request
from gateway.sse import framed, named_frame

_DELTA_OF = {channel: (kind, key) for kind, (channel, key) in DELTAS.items()}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_IDENTITY = {"type": "message", "role": "assistant"}


class MessagesEncoder(Encoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._index = -1
        """Of the latest block."""
        self._open = False
        self._channel: Channel | None = None
        self._inherited = False
        """The open block is not one that the present attempt's engine will close."""
        self._places: dict[int, int] = {}
        """The client's index for each of the present attempt's parts."""
        self._has_calls = False
        self._ended = False

    def begin(self) -> Json:
        self._places, self._inherited = {}, self._open
        return {}

    def relay(self, event: Event, usage: Usage | None) -> bytes:
        data, before = event.data, b""
        assert data is not None
        kind = data["type"]
        if kind == "message_start":
            if self.opened:
                return b""
            self.opened = True
            event.put(message := data["message"], "model", self.model)
            if not _IDENTITY.keys() <= message.keys():
                data["message"], event.raw = _IDENTITY | message, None
        elif kind == "content_block_start":
            channel = BLOCKS.get(data["content_block"]["type"])
            if self._inherited and channel is self._channel is not ARGUMENTS and not event.deltas:
                self._places[data["index"]], self._inherited = self._index, False
                return b""
            before = self._start(0) + (self._close() if self._inherited else b"")
            self._places[data["index"]] = self._next_block(channel)
        elif kind == "content_block_stop":
            self._open = False
        elif event.finishes:
            before, self._ended = self._start(0) + self._close(), True
            if usage:
                data["usage"], event.raw = _usage(usage), None
        if "index" in data:
            event.put(data, "index", self._places[data["index"]])
        return before + (framed(event.raw) if event.raw else named_frame(data))

    def write(self, delta: Delta, prompt_tokens: int) -> bytes:
        channel, before = delta.channel, b""
        if delta.opens or (channel is not ARGUMENTS and not (self._open and channel is self._channel)):
            before = self._start(prompt_tokens) + self._close()
            index = self._places[delta.number] = self._next_block(channel)
            block = _block(Delta(0, channel, "", opens=delta.opens))
            before += named_frame({"type": "content_block_start", "index": index, "content_block": block})
        elif channel is ARGUMENTS and self._places[delta.number] != self._index:
            raise ValueError("blocks cannot be interleaved")
        kind, key = _DELTA_OF[channel]
        fields = {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, key: delta.text}}
        return before + b"event: content_block_delta\ndata: %b\n\n" % orjson.dumps(fields)

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        frames = [self._start(usage.prompt), self._close()]
        if not self._ended:
            stop = _stop(finishes[0], self._has_calls)
            frames.append(named_frame({"type": "message_delta", "delta": stop, "usage": _usage(usage)}))
        return b"".join([*frames, named_frame({"type": "message_stop"})])

    def keepalive(self, prompt_tokens: int) -> bytes:
        """Claude Code counts pings for only five minutes. With no block open, an empty delta needs an empty block."""
        if self._open and self._channel:
            kind, key = _DELTA_OF[self._channel]
            empty = {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, key: ""}}
            return self.idle() + named_frame(empty)
        if self._open:
            return self.idle()
        frames, self._inherited = self.write(Delta(0, CONTENT, "", number=-1), prompt_tokens), True
        return self.idle() + frames

    def idle(self) -> bytes:
        return named_frame({"type": "ping"})

    def fail(self, failure: Failure) -> bytes:
        return named_frame(self.request.api.error_body(failure))

    def whole(self, ending: Ending) -> bytes:
        message, blocks = _native(ending.events)
        # What the gateway does not know, such as a signature or a hosted tool's block, is kept in its place.
        placed = [(index, block) for index, block in blocks.items() if block.get("type") not in BLOCKS]
        for position, part in enumerate(ending.parts):
            block = _block(part)
            known = blocks.get(part.number, {})
            placed.append((part.number, known | block) if known else (position, _signed(block)))
        # Clients read `content[0]`, so engines give an empty answer an empty block.
        content = [block for _, block in sorted(placed, key=lambda pair: pair[0])] or [{"type": "text", "text": ""}]
        if ending.revised or not message:
            message |= _stop(ending.finishes[0], any(part.opens for part in ending.parts))
            message["usage"] = _usage(ending.usage)
        return orjson.dumps({"id": _fresh_id("msg_")} | _IDENTITY | message | {"model": self.model, "content": content})

    def _start(self, prompt_tokens: int) -> bytes:
        if self.opened:
            return b""
        self.opened = True
        message: Json = {"id": _fresh_id("msg_"), **_IDENTITY, "model": self.model, "content": []}
        message |= {"stop_reason": None, "stop_sequence": None, "usage": _usage(Usage(prompt_tokens, 0))}
        return named_frame({"type": "message_start", "message": message})

    def _next_block(self, channel: Channel | None) -> int:
        self._index, self._open, self._channel, self._inherited = self._index + 1, True, channel, False
        self._has_calls = self._has_calls or channel is ARGUMENTS
        return self._index

    def _close(self) -> bytes:
        if not self._open:
            return b""
        self._open = self._inherited = False
        stop = named_frame({"type": "content_block_stop", "index": self._index})
        if self._channel is not REASONING:
            return stop
        signature = {"type": "signature_delta", "signature": _fresh_id()}
        return named_frame({"type": "content_block_delta", "index": self._index, "delta": signature}) + stop


def _native(events: Sequence[Event]) -> tuple[Json, dict[int, Json]]:
    """The message and the blocks that the engine's own events describe, apart from their output."""
    message: Json = {}
    blocks: dict[int, Json] = {}
    for data in filter(None, (event.data for event in events if not event.plain)):
        match data.get("type"):
            case "message_start":
                message = data["message"]
            case "content_block_start":
                blocks[data["index"]] = data["content_block"]
            case "content_block_delta" if signature := data["delta"].get("signature"):
                blocks[data["index"]]["signature"] = signature
            case "message_delta":
                message |= data["delta"] | {"usage": (message.get("usage") or {}) | (data.get("usage") or {})}
            case _ if "content" in data:
                message, blocks = data, dict(enumerate(data["content"]))
    return message, blocks


def _block(part: Delta) -> Json:
    if part.channel is not ARGUMENTS:
        kind = "thinking" if part.channel is REASONING else "text"
        return {"type": kind, kind: part.text}
    assert part.opens
    block: Json = {"type": "tool_use", "id": part.opens.id or _fresh_id("toolu_"), "name": part.opens.name, "input": {}}
    # A call that the token limit cut keeps its empty input, beside the stop reason that says so.
    with suppress(orjson.JSONDecodeError):
        block["input"] = orjson.loads(part.text)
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
