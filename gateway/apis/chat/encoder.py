"""An answer, written as chat or completion chunks, or whole."""

import secrets
import time
from collections.abc import Sequence

import orjson

from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Ending, Event, Finish, Usage, text_of
from gateway.apis.api import Encoder
from gateway.json import Body, Json, dig
from gateway.request import Request
from gateway.sse import COMMENT, data_frame, framed

REASONING_KEYS = ("reasoning", "reasoning_content")

_DONE = b"data: [DONE]\n\n"
# Sent whole, sometimes more than once, where other lists arrive a piece at a time.
_WHOLE_LISTS = frozenset({"prompt_token_ids", "prompt_logprobs", "tool_calls"})


class ChatEncoder(Encoder):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        options = request.body.get("stream_options")
        self._wants_usage = bool(dig(options, "include_usage"))
        self._wants_running_usage = self._wants_usage and bool(dig(options, "continuous_usage_stats"))
        self._envelope: Json = {}
        self._spliced = False
        """The engine's chunks have another envelope than the client's."""
        self._has_role = False
        self._has_usage = False
        self._finished: set[int] = set()
        wanted = request.settings.model.reasoning_field
        self._as_sent = wanted == "as_sent"
        self._reasoning_keys: Sequence[str] = (wanted,) if wanted in REASONING_KEYS else REASONING_KEYS

    def begin(self) -> Json:
        self._spliced = self.opened
        return {}

    def relay(self, event: Event, usage: Usage | None) -> bytes:
        data = event.data
        assert data is not None
        if not event.plain or self._spliced or not self.opened:
            if not self._fit(event, data):
                return b""
        elif event.deltas[0].channel is REASONING:
            self._place_reasoning(event, data)
        if data.get("usage") and not self._fit_usage(event, data, usage):
            return b""
        if event.raw and data.get("model", self.model) == self.model:
            return framed(event.raw)
        data["model"] = self.model
        return data_frame(data)

    def write(self, delta: Delta, prompt_tokens: int) -> bytes:
        return self._chunk(delta.choice, self._fields(delta))

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        frames = [
            self._chunk(finish.choice, self._fields(None), finish.reason)
            for finish in finishes
            if finish.choice not in self._finished
        ]
        if self._wants_usage and not self._has_usage:
            frames.append(data_frame(self._own_envelope() | {"choices": [], "usage": _usage(usage)}))
        return b"".join([*frames, _DONE])

    def keepalive(self, prompt_tokens: int) -> bytes:
        unfinished = (index for index in range(self.request.choices) if index not in self._finished)
        return COMMENT + self._chunk(next(unfinished, 0), self._fields(Delta(0, CONTENT, "")))

    def idle(self) -> bytes:
        return COMMENT

    def present(self, event: Event) -> Body:
        assert event.data is not None
        self._place_reasoning(event, event.data)
        return super().present(event)

    def whole(self, ending: Ending) -> bytes:
        document: Json = {}
        choices: dict[int, Json] = {finish.choice: {"index": finish.choice} for finish in ending.finishes}
        for data in filter(None, (event.data for event in ending.events)):
            # SGLang gives each choice an id of its own; the answer takes the first.
            document |= {key: value for key, value in data.items() if key not in document or (value and key != "id")}
            for choice in data.get("choices") or ():
                _merge(choices.get(choice.get("index") or 0, {}), choice)
        parts: dict[int, list[Delta]] = {}
        for part in ending.parts:
            parts.setdefault(part.choice, []).append(part)
        for finish in ending.finishes:
            choices[finish.choice]["finish_reason"] = finish.reason
            self._fill(choices[finish.choice], parts.get(finish.choice, ()))
        document = self._own_envelope() | document | {"object": self.whole_object, "model": self.model}
        document["choices"] = [choices[index] for index in sorted(choices)]
        if ending.revised and dig(document, "usage", "completion_tokens") != ending.usage.completion:
            document["usage"] = _usage(ending.usage)
        self._place_reasoning(Event(None, document), document)
        return orjson.dumps(document)

    def _fill(self, choice: Json, parts: Sequence[Delta]) -> None:
        """Put the output in a choice of a whole answer."""
        message = choice["message"] = {"role": "assistant"} | (choice.pop("delta", None) or choice.get("message") or {})
        reasoning, calls = text_of(parts, REASONING), [_call(part) for part in parts if part.channel is ARGUMENTS]
        message["content"] = text_of(parts, CONTENT) or (None if reasoning or calls else "")
        message |= {key: reasoning or None for key in REASONING_KEYS if message.get(key)}
        message.pop("tool_calls", None)
        if calls:
            message["tool_calls"] = calls

    def _fields(self, delta: Delta | None) -> Json:
        """What a chunk's choice says of a delta."""
        fields: Json = {} if self._has_role else {"role": "assistant"}
        self._has_role = True
        if delta and delta.channel is ARGUMENTS:
            fields["tool_calls"] = [{"index": delta.number} | _call(delta)]
        elif delta:
            fields |= dict.fromkeys(self._reasoning_keys if delta.channel is REASONING else ("content",), delta.text)
        return {"delta": fields}

    def _chunk(self, index: int, fields: Json, finish: str | None = None) -> bytes:
        choice = {"index": index, **fields, "logprobs": None, "finish_reason": finish}
        return data_frame(self._own_envelope() | {"choices": [choice]})

    def _own_envelope(self) -> Json:
        if not self.opened:
            self.opened = self._spliced = True
            self._envelope = {"id": self.id_prefix + secrets.token_hex(16), "object": self.chunk_object}
            self._envelope["created"] = int(time.time())
        return self._envelope | {"model": self.model}

    def _fit(self, event: Event, data: Json) -> bool:
        """Make a chunk read as part of the one stream. False if nothing is left in it."""
        if not self.opened:
            self.opened, self._envelope = True, {key: data[key] for key in ("id", "object", "created") if key in data}
        self._finished.update(finish.choice for finish in event.finishes)
        self._place_reasoning(event, data)
        had_role, self._has_role = self._has_role, True
        if not self._spliced:
            return True
        data |= self._envelope
        event.raw = None
        fields = [choice.get("delta") or {} for choice in data.get("choices") or ()]
        # SDKs concatenate a role that comes twice.
        repeated = had_role and self.request.choices == 1 and [each.pop("role") for each in fields if each.get("role")]
        return not repeated or bool(event.finishes) or any(any(each.values()) for each in fields)

    def _fit_usage(self, event: Event, data: Json, usage: Usage | None) -> bool:
        """The gateway always asks for usage; the client gets it only if it asked. False if nothing is left."""
        if data.get("choices") and not self._wants_running_usage:
            del data["usage"]
            event.raw = None
            return True
        self._has_usage = not data.get("choices")
        if usage:
            event.put(data, "usage", _usage(usage))
        return self._wants_usage

    def _place_reasoning(self, event: Event, data: Json) -> None:
        for choice in data.get("choices") or ():
            fields = choice.get("delta") or choice.get("message")
            if not (fields and (reasoning := fields.get("reasoning") or fields.get("reasoning_content"))):
                continue
            if self._as_sent:
                self._reasoning_keys = [key for key in REASONING_KEYS if fields.get(key)]
                continue
            for key in REASONING_KEYS:
                if key in self._reasoning_keys:
                    fields.setdefault(key, None)
                    event.put(fields, key, reasoning)
                elif key in fields:
                    del fields[key]
                    event.raw = None


class CompletionEncoder(ChatEncoder):
    id_prefix = "cmpl-"
    chunk_object = whole_object = "text_completion"

    def _fill(self, choice: Json, parts: Sequence[Delta]) -> None:
        choice["text"] = text_of(parts, CONTENT)

    def _fields(self, delta: Delta | None) -> Json:
        return {"text": delta.text if delta else ""}


def _call(delta: Delta) -> Json:
    if (call := delta.opens) is None:
        return {"function": {"arguments": delta.text}}
    call_id = call.id or f"call_{secrets.token_hex(12)}"
    return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": delta.text}}


def _usage(usage: Usage) -> Json:
    total = usage.prompt + usage.completion
    return {"prompt_tokens": usage.prompt, "completion_tokens": usage.completion, "total_tokens": total}


def _merge(whole: Json, piece: Json) -> None:
    """Gather what a choice's chunks say besides their output, such as logprobs and the stop string."""
    for key, value in piece.items():
        known = whole.get(key)
        if isinstance(value, dict):
            whole[key] = known or {}
            _merge(whole[key], value)
        elif known and value and ((isinstance(value, list) and key not in _WHOLE_LISTS) or key == "refusal"):
            whole[key] += value
        elif value not in (None, "") or key not in whole:
            whole[key] = value
