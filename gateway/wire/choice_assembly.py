"""Chat and completion chunks, merged into the unstreamed answer."""

from gateway.wire.collected import Texts
from gateway.wire.events import Event, Json

_TEXT_FIELDS = frozenset({"text", "content", "reasoning", "reasoning_content", "refusal", "arguments"})
# Sent whole, sometimes more than once, where other lists arrive a piece at a time.
_WHOLE_LISTS = frozenset({"prompt_token_ids", "prompt_logprobs"})


class ChoiceAssembly:
    def __init__(self, object_name: str) -> None:
        self._object_name = object_name
        self._envelope: Json = {}
        self._choices: dict[int, Json] = {}
        self._texts = Texts()

    def add(self, event: Event) -> None:
        envelope = self._envelope
        for key, value in event.data.items():
            # SGLang gives each choice an id of its own; the answer takes the first.
            if key not in envelope or (value is not None and key != "id"):
                envelope[key] = value
        for choice in event.data.get("choices") or ():
            self._merge(self._choices.setdefault(choice.get("index") or 0, {}), choice)

    def document(self) -> Json:
        self._texts.settle()
        choices = [self._choices[index] for index in sorted(self._choices)]
        for choice in choices:
            if "delta" in choice:
                message: Json = {"role": "assistant", "content": None} | (choice.pop("delta") or {})
                choice["message"] = message
                if calls := message.pop("tool_calls", None):
                    message["tool_calls"] = [calls[index] for index in sorted(calls)]
        return self._envelope | {"object": self._object_name, "choices": choices}

    def _merge(self, whole: Json, piece: Json) -> None:
        for key, value in piece.items():
            if value is None:
                whole.setdefault(key, None)
            elif isinstance(value, str) and key in _TEXT_FIELDS:
                self._texts.append(whole, key, value)
            elif isinstance(value, dict):
                if whole.get(key) is None:  # an empty one may already have text waiting for it
                    whole[key] = {}
                self._merge(whole[key], value)
            elif key == "tool_calls":
                whole[key] = whole.get(key) or {}
                for call in value:
                    self._merge(whole[key].setdefault(call.pop("index", 0), {}), call)
            elif isinstance(value, list) and key not in _WHOLE_LISTS and whole.get(key):
                whole[key] += value
            elif value != "" or key not in whole:
                whole[key] = value
