"""The events and whole answers of Responses, read into events."""

from collections.abc import Iterator

import orjson

from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Event, Finish
from gateway.apis.api import Decoder, error_in
from gateway.apis.responses.tools import CALL_ITEMS, call_in
from gateway.guard import Channel
from gateway.json import Body, Json, count_in, text_in

_CHANNELS = {
    "response.output_text.delta": CONTENT,
    "response.refusal.delta": CONTENT,
    "response.reasoning_text.delta": REASONING,
    "response.reasoning_summary_text.delta": REASONING,
    "response.function_call_arguments.delta": ARGUMENTS,
    "response.custom_tool_call_input.delta": ARGUMENTS,
}
_STREAMED_CALLS = ("function_call", "custom_tool_call")
_CUT_REASONS = {None: "length", "max_output_tokens": "length", "content_filter": "content_filter"}


class ResponsesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._written: dict[int, Channel] = {}
        """The items whose output has come. Some versions give an item's only when it, or the response, is done."""
        self._opened: set[int] = set()

    def event(self, raw: Body, data: Json) -> Event:
        kind = data.get("type")
        if channel := _CHANNELS.get(kind):  # type: ignore[arg-type]
            index = int(data.get("output_index") or 0)
            if channel is ARGUMENTS and index not in self._opened:
                raise LookupError("arguments of no call")
            self._written[index] = channel
            return Event(raw, data, (Delta(0, channel, text_in(data["delta"]), index),), not data.get("logprobs"))
        if kind == "error" or data.get("error"):
            return Event(raw, data, error=data.get("error") or data)
        match text_in(data["type"]):
            case "response.output_item.added" if data["item"]["type"] in _STREAMED_CALLS:
                self._opened.add(index := int(data["output_index"]))
                return Event(raw, data, (Delta(0, ARGUMENTS, "", index, call_in(data["item"])[0]),))
            case "response.output_item.done" if (index := int(data["output_index"])) not in self._written:
                return Event(raw, data, list(self._deltas(data["item"], index)))
            case "response.completed" | "response.incomplete" | "response.failed":
                return self._ending(Event(raw, data), data["response"])
        return Event(raw, data)

    def whole(self, raw: Body, content_type: str) -> Event:
        data = orjson.loads(raw)
        return Event(raw, data, error=error) if (error := error_in(data)) else self._ending(Event(raw, data), data)

    def _ending(self, event: Event, response: Json) -> Event:
        status, usage = text_in(response["status"]), response.get("usage")
        if status == "failed":
            event.error = response.get("error") or "failed"
            return event
        streamed = set(self._written.values())
        deltas = (delta for index, item in enumerate(response["output"]) for delta in self._deltas(item, index))
        event.deltas = [delta for delta in deltas if delta.channel not in streamed]
        if status == "incomplete":
            reason = _CUT_REASONS.get((response.get("incomplete_details") or {}).get("reason"), "abort")
        else:
            reason = "abort" if status != "completed" else "tool_calls" if self._opened else "stop"
        event.finishes = (Finish(0, reason),)
        event.tokens, event.prompt_tokens = count_in(usage, "output_tokens"), count_in(usage, "input_tokens")
        self.cached_tokens = count_in(usage, "input_tokens_details", "cached_tokens") or 0
        self.reasoning_tokens = count_in(usage, "output_tokens_details", "reasoning_tokens") or 0
        return event

    def _deltas(self, item: Json, index: int) -> Iterator[Delta]:
        if item["type"] in CALL_ITEMS.values():
            call, arguments = call_in(item)
            yield Delta(0, ARGUMENTS, arguments, index, None if index in self._opened else call)
            self._opened.add(index)
            self._written[index] = ARGUMENTS
        elif item["type"] in ("message", "reasoning"):
            channel = self._written[index] = REASONING if item["type"] == "reasoning" else CONTENT
            for part in item.get("content") or item.get("summary") or ():
                yield Delta(0, channel, text_in(part.get("text") or part.get("refusal")), index)
