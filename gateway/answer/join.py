"""Where one attempt's text ends and the next one's begins."""

import re
from dataclasses import replace
from typing import Self

from gateway.answer.events import CONTENT, REASONING, Event
from gateway.answer.resume import CloseThought, Continue, Start
from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.request import Request

# Each of these makes the output depend on more than the text so far.
_UNJOINABLE = frozenset(
    {"echo", "suffix", "use_beam_search", "return_token_ids", "prompt_logprobs", "prompt_embeds", "input_ids"}
    | {"truncate_prompt_tokens", "kv_transfer_params"}
)
_LAST_WORD = re.compile(r"(?<=\s)\w{1,24}\Z")


class Join:
    """Makes the events of an attempt that was given a prefill follow on from what the client has."""

    def __init__(self, overlap: str) -> None:
        self.lost_a_finish = False
        """An event that it rewrote held a finish, which the encoder must now write itself."""
        self._overlap = overlap

    @classmethod
    def to(cls, start: Start) -> Self | None:
        if isinstance(start, Continue):
            return cls(start.overlap)
        return cls("") if isinstance(start, CloseThought) and not start.without_thinking else None

    def fit(self, event: Event) -> None:
        deltas = []
        for delta in event.deltas:
            if delta.channel is REASONING and delta.text.strip():
                raise Refusal(Cause.BAD_JOIN, "began to reason again when asked to carry on the answer")
            if delta.channel is CONTENT and self._overlap and delta.text:
                self._overlap, text = swallow(self._overlap, delta.text)
                deltas += [replace(delta, text=text)] if text else []
            elif delta.channel is not REASONING:
                deltas.append(delta)
        if deltas != list(event.deltas):
            event.data, event.deltas, event.plain = None, deltas, False
            self.lost_a_finish = self.lost_a_finish or bool(event.finishes)


def request_obstacle(request: Request, has_reasoning: bool) -> str | None:
    """Why answer text for this request cannot be continued, whatever it says."""
    if not request.route.guarded:
        return "this route has no way to carry on"
    if request.grammar_bound and request.json_schema is None:
        return "its output follows a grammar, which would start again at the join"
    if fields := sorted(name for name in _UNJOINABLE if request.body.get(name)):
        return f"`{fields[0]}` does not carry over a join"
    if extended(request.body, {"content": "", "reasoning": has_reasoning}) is None:
        return "its prompt is of a form that cannot be extended"
    return None


def extended(chat: Json, prefill: Json) -> Json | None:
    """The request that carries on from an assistant's unfinished message, if its prompt can take one."""
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    match chat:
        case {"messages": [*earlier, {"role": "assistant", "content": own} as last], "continue_final_message": True}:
            # Reasoning that followed the client's own prefill has no place to go in the prompt.
            match own, prefill.get("reasoning"):
                case str(text) | [{"type": "text", "text": str(text)}], None | False:
                    return chat | flags | {"messages": [*earlier, last | {"content": text + prefill["content"]}]}
        case {"messages": [_, *_]}:
            if chat.get("add_generation_prompt") is not False:
                return chat | flags | {"messages": [*chat["messages"], prefill]}
        case {"prompt": str(text) | [str(text)]}:
            return chat | {"prompt": text + prefill["content"]}
    return None


def split_at_boundary(text: str, may_end_mid_token: bool) -> tuple[str, str]:
    """The prefix to send upstream, and the rest, which the engine will write again.

    A prompt that ends inside a token derails the model, and trailing whitespace is usually the start of one.
    """
    if may_end_mid_token and (word := _LAST_WORD.search(text, max(len(text) - 32, 0))):
        prefix = text[: word.start()].rstrip()
    else:
        prefix = text.rstrip()
    return prefix, text[len(prefix) :]


def swallow(overlap: str, text: str) -> tuple[str, str]:
    """Drop from `text` what the client already has. Gives the overlap still to come, and the text to show."""
    shared = 0
    while shared < min(len(overlap), len(text)) and overlap[shared] == text[shared]:
        shared += 1
    if shared == len(text):
        return overlap[shared:], ""
    if overlap[shared:].strip():
        raise Refusal(Cause.BAD_JOIN, "did not carry on from the word that was cut")
    # Whitespace that differs is kept for its line breaks, but a gap that the client has is not widened.
    return "", text[shared:].removeprefix(" ") if overlap[shared:] else text[shared:]
