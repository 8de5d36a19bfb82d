"""The events and whole answers of Messages, read into events."""

from collections.abc import Sequence

import orjson

from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Call, Delta, Event, Finish
from gateway.apis.api import Decoder, error_in
from gateway.json import Body, Json, count_in, text_in

BLOCKS = {"text": CONTENT, "thinking": REASONING, "tool_use": ARGUMENTS}
DELTAS = {
    "text_delta": (CONTENT, "text"),
    "thinking_delta": (REASONING, "thinking"),
    "input_json_delta": (ARGUMENTS, "partial_json"),
}
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


class MessagesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._hosted: set[int] = set()
        """Blocks of other types, such as a call that the server runs itself. Their deltas are only relayed."""

    def event(self, raw: Body, data: Json) -> Event | None:
        match text_in(data["type"]):
            case "content_block_delta":
                fields, index = data["delta"], int(data["index"])
                if (known := DELTAS.get(fields["type"])) and index not in self._hosted:
                    return Event(raw, data, (Delta(0, known[0], text_in(fields[known[1]]), index),), True)
            case "content_block_start":
                return Event(raw, data, self._deltas(data["content_block"], int(data["index"])))
            case "message_start":
                return Event(raw, data, prompt_tokens=self._prompt_tokens(data["message"].get("usage")))
            case "message_delta":
                return self._ending(Event(raw, data), data["delta"], data.get("usage"))
            case "error":
                return Event(raw, data, error=data.get("error") or data)
            case "ping" | "message_stop":
                return None
        return Event(raw, data)

    def whole(self, raw: Body, content_type: str) -> Event:
        data = orjson.loads(raw)
        if error := error_in(data):
            return Event(raw, data, error=error)
        deltas = [delta for index, block in enumerate(data["content"]) for delta in self._deltas(block, index)]
        return self._ending(Event(raw, data, deltas), data, data.get("usage"))

    def _deltas(self, block: Json, index: int) -> Sequence[Delta]:
        channel = BLOCKS.get(block["type"])
        if channel is ARGUMENTS:
            arguments = orjson.dumps(block["input"]).decode() if block.get("input") else ""
            return (Delta(0, channel, arguments, index, Call(text_in(block.get("name")), text_in(block.get("id")))),)
        if channel is None:
            self._hosted.add(index)
            return ()
        text = text_in(block.get(block["type"]))
        return (Delta(0, channel, text, index),) if text else ()

    def _ending(self, event: Event, fields: Json, usage: Json | None) -> Event:
        if reason := text_in(fields.get("stop_reason")):
            stop = text_in(fields.get("stop_sequence")) or (None if reason == "stop_sequence" else "")
            event.finishes = (Finish(0, _REASONS.get(reason, reason), stop),)
        event.tokens, event.prompt_tokens = count_in(usage, "output_tokens"), self._prompt_tokens(usage)
        return event

    def _prompt_tokens(self, usage: Json | None) -> int | None:
        """This API counts cached tokens apart from the rest."""
        self.cached_tokens = count_in(usage, "cache_read_input_tokens") or self.cached_tokens
        fresh = count_in(usage, "input_tokens")
        return None if fresh is None else fresh + self.cached_tokens
