"""Chunks and whole answers of chat and completions, read into events."""

import orjson

from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Call, Delta, Event, Finish
from gateway.guard import Channel
from gateway.json import Body, Json, count_in, text_in
from gateway.upstream.decoders.base import Decoder, error_in

_STOP_KEYS = ("stop_reason", "matched_stop")
# A chunk that has no other keys, and nothing in these but its text, says no more than the first chunk did.
_USUAL_KEYS = frozenset({"id", "object", "created", "model", "choices", "usage", "system_fingerprint", "service_tier"})
_OUTPUT_KEYS = frozenset({"index", "delta", "text"})
_DELTA_KEYS = frozenset({"content", "reasoning", "reasoning_content", "tool_calls"})


class ChatDecoder(Decoder):
    usage_follows_finish = True

    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[tuple[int, int], tuple[int, Call]] = {}
        """For a choice and an index of the engine's, the latest call there, with its number."""
        self._opened: dict[int, int] = {}
        """How many calls each choice has. Text takes that as its number, so what follows a call is another part."""
        self._seen: set[tuple[int, Channel, bool]] = set()
        """The first text of each choice's channels is kept as it came, with its id and the key of reasoning."""

    def event(self, data: Json) -> Event:
        choices = data.get("choices")
        if choices is None:
            return Event(data=data, error=error_in(data))
        deltas: list[Delta] = []
        event, plain = Event(deltas), len(choices) == 1 and _USUAL_KEYS.issuperset(data)
        for choice in choices:
            index = choice.get("index") or 0
            if self._read_choice(index, choice, deltas):
                plain = False
            for key in choice:
                if key not in _OUTPUT_KEYS and choice[key] is not None:
                    plain = False
            if reason := choice.get("finish_reason"):
                event.finishes = [*event.finishes, Finish(index, text_in(reason), _stop_string(choice))]
        if plain and len(deltas) == 1 and (deltas[0].choice, deltas[0].channel, not deltas[0].text) in self._seen:
            event.plain = True
        else:
            event.data = data
            self._seen.update((delta.choice, delta.channel, not delta.text) for delta in deltas)
        if usage := data.get("usage"):
            tokens, prompt = usage.get("completion_tokens"), usage.get("prompt_tokens")
            if type(tokens) is type(prompt) is int and tokens >= 0 <= prompt:
                event.tokens, event.prompt_tokens = tokens, prompt
            if not event.plain:
                self.cached_tokens = count_in(usage, "prompt_tokens_details", "cached_tokens") or 0
                self.reasoning_tokens = count_in(usage, "completion_tokens_details", "reasoning_tokens") or 0
        return event

    def whole(self, raw: Body, content_type: str) -> Event:
        return self.event(orjson.loads(raw))

    def _read_choice(self, index: int, choice: Json, deltas: list[Delta]) -> bool:
        """Add its deltas. True if it says more than they do."""
        fields = choice.get("delta") or choice.get("message") or {}
        number = self._opened.get(index, 0)
        if len(fields) == 1 and type(content := fields.get("content")) is str:  # nearly every token
            deltas.append(Delta(index, CONTENT, content, number))
            return False
        before, wordy = len(deltas), False
        if reasoning := fields.get("reasoning") or fields.get("reasoning_content"):
            deltas.append(Delta(index, REASONING, text_in(reasoning), number))
        if content := fields.get("content"):
            deltas.append(Delta(index, CONTENT, text_in(content), number))
        for position, call in enumerate(fields.get("tool_calls") or ()):
            deltas.append(delta := self._read_call(index, call, position, whole="message" in choice))
            wordy = wordy or bool(delta.opens or (call.get("function") or {}).get("name"))
        wordy = wordy or any(value for key, value in fields.items() if key not in _DELTA_KEYS)
        if len(deltas) == before and not wordy:
            deltas.append(Delta(index, CONTENT, "", number))
        return wordy

    def _read_call(self, choice: int, fields: Json, position: int, whole: bool) -> Delta:
        function = fields.get("function") or {}
        name, call_id = text_in(function.get("name")), text_in(fields.get("id"))
        place = choice, position if whole else int(fields.get("index") or 0)
        number, call = self._calls.get(place) or (0, None)
        opens = None
        if call is None or (name and call_id and call.id and call_id != call.id):  # some parsers reuse an index
            number, opens = self._opened.get(choice, 0), Call(name, call_id)
            self._calls[place], self._opened[choice] = (number, opens), number + 1
        elif name != call.name:
            call.name += name
        if not whole:
            fields["index"] = number
        return Delta(choice, ARGUMENTS, text_in(function.get("arguments")), number, opens)


class CompletionDecoder(ChatDecoder):
    def _read_choice(self, index: int, choice: Json, deltas: list[Delta]) -> bool:
        deltas.append(Delta(index, CONTENT, text_in(choice.get("text"))))
        return False


def _stop_string(choice: Json) -> str | None:
    """Where these keys hold a number, it is the id of the token that ended the answer."""
    said = [choice[key] for key in _STOP_KEYS if key in choice]
    return next((each for each in said if isinstance(each, str)), "") if said else None
