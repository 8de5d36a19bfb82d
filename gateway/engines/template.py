"""What a model's chat template does with an unfinished assistant turn, and how such a turn must be worded."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gateway.json import Json
from gateway.request import Request, thinking_switch

# A rendered prompt is searched for these words, which no template has of its own.
QUESTION, THOUGHT, TEXT = "Quince", "Walnut", "Parsnip"

_THINKING_MARKUP = re.compile(r"think|thought|reason|channel", re.IGNORECASE)


class Markers(NamedTuple):
    """What stands before and after a thought, with the template's own whitespace."""

    opener: str
    closer: str

    def around(self, reasoning: str, text: str) -> str:
        """Parsers leave the line breaks beside a marker in their output, and these must not be written twice."""
        reasoning = reasoning.strip("\n") if self.closer.startswith("\n") else reasoning
        text = text.lstrip("\n") if self.closer.endswith("\n") else text
        return f"{self.opener}{reasoning}{self.closer}{text}"


USUAL_MARKERS = Markers("<think>", "</think>")


@dataclass(frozen=True, slots=True)
class Template:
    continues: bool = False
    """The prompt of a continued turn ends with that turn's text."""
    ends_thoughts: bool = False
    """The prompt of a continued turn that has only a thought ends with that thought and its end marker."""
    may_think: bool = True
    markers: Markers | None = None
    """Set where the engine appends a prefill to the prompt as it is, so that the gateway must write them."""
    thinks_by_default: bool | None = None
    """Whether a request that does not say gets a thought. None unless the markers are known to be the model's."""

    def closes_thought(self, request: Request) -> bool:
        """Whether `prefill` with no text makes the model go on to its answer."""
        # SGLang's grammar waits for an end marker in the output, and would never bind.
        return self.ends_thoughts and not (self.markers and request.grammar_bound)

    def prefill(self, reasoning: str, text: str, body: Json) -> Json:
        """The assistant's unfinished message, to follow the messages of `body`."""
        message = {"role": "assistant", "content": text}
        if self.markers is None:
            # Which key the template reads depends on the engine's version.
            return message | {"reasoning": reasoning, "reasoning_content": reasoning} if reasoning else message
        if reasoning or self._awaits_thought(body):
            return message | {"content": self.markers.around(reasoning, text)}
        return message

    def _awaits_thought(self, body: Json) -> bool:
        """Until its parser has seen a thought end, the engine labels all that a thinking model writes as reasoning."""
        if self.thinks_by_default is None or "messages" not in body or body.get("continue_final_message"):
            return False
        asked = thinking_switch(body)
        return self.thinks_by_default if asked is None else asked


def mentions_thinking(*prompts: str | None) -> bool:
    return any(prompt and (THOUGHT in prompt or _THINKING_MARKUP.search(prompt)) for prompt in prompts)


def markers_in(turn: str | None) -> Markers | None:
    """From a rendered turn of THOUGHT and TEXT. The opener is all that precedes the thought."""
    found = re.match(rf"(.*){THOUGHT}(.*\S.*){TEXT}", turn or "", re.DOTALL)
    return Markers(found[1], found[2]) if found else None


def after_opening(markers: Markers, opening: str) -> Markers:
    """Leaves out what the generation prompt has of the opener, since some templates open the thought themselves."""
    written, opener = opening.rstrip(), markers.opener
    if written.endswith(opener.strip()):
        return markers._replace(opener="")
    rest = opener.removeprefix(opening) if opener.startswith(opening) else opener.removeprefix(written)
    return markers._replace(opener=rest)


def ends_with_closed_thought(prompt: str | None, markers: Markers) -> bool:
    _, thought, rest = (prompt or "").rpartition(THOUGHT)
    return bool(thought) and rest.strip() == markers.closer.strip()
