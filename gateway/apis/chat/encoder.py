"""An answer, written as chat or completion chunks, or whole."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

import orjson

from gateway.answer.encoder import Encoder
from gateway.answer.events import (
    ARGUMENTS,
    CONTENT,
    REASONING,
    Delta,
    Ending,
    Event,
    Finish,
    Usage,
    new_call_id,
    text_of,
)
from gateway.apis.errors import openai_shape
from gateway.apis.translation import tool_call
from gateway.failure import Failure
from gateway.json import Json, dig
from gateway.request import Request
from gateway.sse import COMMENT, DONE, data_frame

REASONING_KEYS = ("reasoning", "reasoning_content")

_ENVELOPE_KEYS = ("id", "object", "created", "system_fingerprint", "service_tier")
# These are sent whole, sometimes more than once, where other lists arrive a piece at a time.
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
        self._has_role: set[int] = set()
        self._finished: set[int] = set()
        self._has_usage = False
        wanted = request.settings.model.reasoning_field
        self._as_sent = wanted == "as_sent"
        self._reasoning_keys: Sequence[str] = (wanted,) if wanted in REASONING_KEYS else REASONING_KEYS
        self._hides_reasoning = request.body.get("include_reasoning") is False
        if self._hides_reasoning:
            self._as_sent, self._reasoning_keys = False, ()

    def show(self, event: Event, usage: Usage) -> bytes:
        if (data := event.data) is None:
            return b"".join([self._write(delta, usage) for delta in event.deltas if delta.text or delta.opens])
        if not self.opened:
            self.opened, self._envelope = True, {key: data[key] for key in _ENVELOPE_KEYS if data.get(key)}
        self._finished.update(finish.choice for finish in event.finishes)
        self._place_reasoning(data)
        choices = data.get("choices") or ()
        # The gateway always asks for usage, and the client gets it only if it asked too.
        if given := data.pop("usage", None):
            if not (choices or self._wants_usage):
                return b""
            if self._wants_running_usage or not choices:
                data["usage"], self._has_usage = self._fit_usage(given, usage), not choices
        if choices and not [choice for choice in choices if self._fit_choice(choice)]:
            return b""
        return data_frame(data | self._envelope | {"model": self.model})

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        frames = [
            data_frame(self._chunk(finish.choice, self._fields(finish.choice, None), finish.reason))
            for finish in finishes
            if finish.choice not in self._finished
        ]
        if self._wants_usage and not self._has_usage:
            frames.append(data_frame(self._own_envelope() | {"choices": [], "usage": _usage(usage)}))
        return b"".join([*frames, DONE])

    def keepalive(self, prompt_tokens: int) -> bytes:
        index = next((index for index in range(self.request.choices) if index not in self._finished), 0)
        return COMMENT + data_frame(self._chunk(index, self._fields(index, Delta(index, CONTENT, ""))))

    def idle(self) -> bytes:
        return COMMENT

    def fail(self, failure: Failure) -> bytes:
        return data_frame(openai_shape(failure))

    def whole(self, ending: Ending) -> bytes:
        document: Json = {}
        choices: dict[int, Json] = {each.choice: {"index": each.choice, "logprobs": None} for each in ending.finishes}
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
            if ending.revised or not ending.whole:
                self._fill(choices[finish.choice], parts.get(finish.choice, ()))
            if message := choices[finish.choice].get("message"):
                message |= {key: message.get(key) for key in ("content", "refusal")}
        document = self._own_envelope() | document | {"object": self.whole_object, "model": self.model}
        document["choices"] = [choices[index] for index in sorted(choices)]
        document["usage"] = self._fit_usage(document.get("usage"), ending.usage)
        if isinstance(metadata := document.get("metadata"), dict):
            # OpenAI's type for this field holds only text, and SGLang puts a list in it.
            document["metadata"] = {key: value for key, value in metadata.items() if isinstance(value, str)}
        self._place_reasoning(document)
        return orjson.dumps(document)

    def _fill(self, choice: Json, parts: Sequence[Delta]) -> None:
        """Put the output in a choice of a whole answer."""
        message = choice.pop("delta", None) or choice.get("message") or {}
        message = choice["message"] = message | {"role": "assistant"}
        reasoning, calls = text_of(parts, REASONING), [_call(part) for part in parts if part.channel is ARGUMENTS]
        message["content"] = text_of(parts, CONTENT) or (None if reasoning or calls else "")
        keys = [key for key in REASONING_KEYS if message.get(key)] or REASONING_KEYS * bool(reasoning)
        message |= dict.fromkeys(keys, reasoning or None)
        message.pop("tool_calls", None)
        if calls:
            message["tool_calls"] = calls

    def _write(self, delta: Delta, usage: Usage) -> bytes:
        if self._hides_reasoning and delta.channel is REASONING:
            return b""
        chunk = self._chunk(delta.choice, self._fields(delta.choice, delta))
        return data_frame(chunk | {"usage": _usage(usage)} if self._wants_running_usage else chunk)

    def _fields(self, index: int, delta: Delta | None) -> Json:
        """What a chunk's choice says of a delta."""
        fields: Json = {} if index in self._has_role else {"role": "assistant"}
        self._has_role.add(index)
        if delta and delta.channel is ARGUMENTS:
            fields["tool_calls"] = [{"index": delta.number} | _call(delta)]
        elif delta:
            fields |= dict.fromkeys(self._reasoning_keys if delta.channel is REASONING else ("content",), delta.text)
        return {"delta": fields}

    def _chunk(self, index: int, fields: Json, finish: str | None = None) -> Json:
        choice = {"index": index, **fields, "logprobs": None, "finish_reason": finish}
        return self._own_envelope() | {"choices": [choice]}

    def _own_envelope(self) -> Json:
        if not self.opened:
            self.opened = True
            self._envelope = {"id": self.id_prefix + secrets.token_hex(16), "object": self.chunk_object}
            self._envelope["created"] = int(time.time())
        return self._envelope | {"model": self.model}

    def _fit_choice(self, choice: Json) -> bool:
        """Leaves out a role that an earlier attempt has sent. False if nothing else is in the choice."""
        choice.setdefault("finish_reason", None)
        index, fields = choice.get("index") or 0, choice.get("delta")
        if fields is None or index not in self._has_role:
            self._has_role.add(index)
            return True
        # SDKs concatenate a role that comes twice.
        return not fields.pop("role", None) or any(fields.values()) or bool(choice["finish_reason"])

    def _fit_usage(self, given: Any, usage: Usage) -> Json:
        """The engine's usage has more detail, but after a rescue it counts another prompt and part of the answer."""
        own = _usage(usage)
        same = all(dig(given, key) == own[key] for key in ("prompt_tokens", "completion_tokens"))
        return own | given if same else own

    def _place_reasoning(self, data: Json) -> None:
        for choice in data.get("choices") or ():
            fields = choice.get("delta") or choice.get("message")
            if not (fields and (reasoning := fields.get("reasoning") or fields.get("reasoning_content"))):
                continue
            if self._as_sent:
                self._reasoning_keys = [key for key in REASONING_KEYS if fields.get(key)]
                continue
            for key in REASONING_KEYS:
                fields.pop(key, None)
            if self._hides_reasoning and "delta" in choice and not fields.get("content"):
                choice |= {key: None for key in ("logprobs", "token_ids") if key in choice}  # They spell the thought.
            fields |= dict.fromkeys(self._reasoning_keys, reasoning)


class CompletionEncoder(ChatEncoder):
    id_prefix = "cmpl-"
    chunk_object = whole_object = "text_completion"

    def _fill(self, choice: Json, parts: Sequence[Delta]) -> None:
        choice["text"] = text_of(parts, CONTENT)

    def _fields(self, index: int, delta: Delta | None) -> Json:
        return {"text": delta.text if delta else ""}


def _call(delta: Delta) -> Json:
    if (call := delta.opens) is None:
        return {"function": {"arguments": delta.text}}
    return tool_call(call.id or new_call_id(), call.name, delta.text)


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
