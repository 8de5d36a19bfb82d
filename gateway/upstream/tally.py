"""What an engine has said of one attempt's progress: its choices, their finishes and their tokens. No I/O."""

from dataclasses import dataclass

from gateway.answer.events import REASONING, Event, Finish
from gateway.engines import errors
from gateway.failure import Cause, Refusal
from gateway.text import CHARS_PER_TOKEN

MAX_CHOICES = 65_536
MAX_IDS = 128


@dataclass(slots=True)
class _Choice:
    finish: Finish | None = None
    counted: int = 0
    """The engine's running count of its tokens."""
    tokens_at_last_text: int = 0
    """An upper bound on the tokens generated when text last came. Later ones were hidden."""


class Tally:
    def __init__(self, expected_choices: int, token_limit: int | None, context: int | None) -> None:
        self.whole = False
        """The answer is one event, whose count is that of all its choices."""
        self.finished = False
        """Every choice has its finish. The usage may still follow."""
        self.outputs = 0
        """How many deltas held text."""
        self.prompt_tokens = 0
        self.count = 0
        """The engine's latest count of tokens, and one for each chunk since."""
        self.ids: set[str] = set()
        """The engine's ids for this answer. SGLang has one for each choice."""
        self.choices: dict[int, _Choice] = {}
        self._expected, self._token_limit, self._context = expected_choices, token_limit, context
        self._unfinished = 0
        self._total: int | None = None
        self._tokens_at_last_thought = 0
        self._answering = False

    @property
    def tokens(self) -> int:
        if self._total is not None:
            return self._total
        return max(sum([choice.counted for choice in self.choices.values()]), self.count)

    @property
    def thought_tokens(self) -> int:
        """How many came up to the end of the reasoning. With no running count, it is an estimate."""
        return min(self._tokens_at_last_thought, self.tokens)

    def add(self, event: Event) -> None:
        """Count the event, and give it a count if it has none. Raises a Refusal if it reports a failure."""
        if not event.plain:
            self._read_news(event)
        self.prompt_tokens = event.prompt_tokens or self.prompt_tokens
        running = None if self.whole else event.tokens
        for delta in event.deltas:
            choice = self.choices.get(delta.choice) or self._open(delta.choice)
            choice.counted = running or choice.counted
            if delta.text or delta.opens:
                self.outputs += 1
                # Without a running count, all that is known is that a visible token has at least one byte.
                before = choice.tokens_at_last_text
                choice.tokens_at_last_text = running or before + len(delta.text.encode())
                if delta.channel is REASONING and len(event.deltas) == 1:
                    self._tokens_at_last_thought = choice.tokens_at_last_text
                elif delta.channel is REASONING:  # The running count may include what follows it in the event.
                    self._tokens_at_last_thought = before + len(delta.text.encode())
                elif not self._answering and (delta.opens or delta.text.strip()):
                    self._answering = True
                    if not running:  # The total will no longer bound the thought's bytes.
                        self._tokens_at_last_thought //= CHARS_PER_TOKEN
        if event.tokens is None:
            event.tokens = self.count + (event.chunks if event.deltas and not event.finishes else 0)
        self.count = event.tokens
        if event.finishes or self.finished:
            self.finished = not self._unfinished and len(self.choices) >= (1 if self.whole else self._expected)

    def hidden_tokens(self, index: int) -> int:
        return max(self._generated(index) - self.choices[index].tokens_at_last_text, 0)

    def at_limit(self, index: int) -> bool:
        """Some engines report a tool call even when the token limit cut it."""
        finish = self.choices[index].finish
        if finish is None or finish.reason != "tool_calls":
            return finish is not None and finish.reason == "length"
        limits = self._token_limit, self._context and self._context - self.prompt_tokens
        return any(limit and self._generated(index) >= limit for limit in limits)

    def finishes(self) -> tuple[list[Finish], bool]:
        """How each choice really ended, and whether that is what the engine said."""
        said = [choice.finish or Finish(index, "length") for index, choice in sorted(self.choices.items())]
        real = [finish._replace(reason="length") if self.at_limit(finish.choice) else finish for finish in said]
        return real, real == said

    def _generated(self, index: int) -> int:
        # A choice that reached the limit has at least its share of the total.
        return max(self.choices[index].counted, (self._total or 0) // len(self.choices))

    def _read_news(self, event: Event) -> None:
        if event.error:
            raise Refusal.of(errors.from_event(event.error))
        found = (event.data or {}).get("id")
        if isinstance(found, str) and 0 < len(found) <= 128 and len(self.ids) < MAX_IDS:
            self.ids.add(found)
        for finish in event.finishes:
            if failure := errors.from_finish(finish):
                raise Refusal.of(failure)
            choice = self.choices.get(finish.choice) or self._open(finish.choice)
            self._unfinished -= choice.finish is None
            choice.finish, choice.counted = finish, (not self.whole and event.tokens) or choice.counted
        if event.tokens is not None and (self.whole or (self.finished and not event.finishes)):
            self._total = event.tokens

    def _open(self, index: int) -> _Choice:
        # The backend chooses the indexes, so it must not be able to grow the tables without bound.
        if not (type(index) is int and 0 <= index < MAX_CHOICES):
            raise Refusal(Cause.BAD_RESPONSE, "sent a choice with an impossible index")
        self._unfinished += 1
        return self.choices.setdefault(index, _Choice())
