"""One sequence being generated."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gateway.simulator.prompts import Prompt
from gateway.simulator.tokens import Channel, Token


@dataclass
class Part:
    """A run of reasoning or of text, or one tool call."""

    channel: Channel
    name: str | None = None
    call_id: str | None = None
    call_index: int | None = None
    texts: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.texts)

    @property
    def just_opened(self) -> bool:
        return len(self.texts) == 1


class Choice:
    def __init__(self, index: int, answer_id: str, prompt: Prompt, limit: int) -> None:
        self.index = index
        self.id = answer_id
        self.prompt = prompt
        self.limit = limit
        self.output: list[Token] = []
        self.parts: list[Part] = []
        self.calls: list[Part] = []
        self.generated = 0
        self.reasoning_tokens = 0
        self.finish: str | None = None
        self.dictated_finish: str | None = None
        self.aborted = False
        self.follow(iter(prompt.answer.in_order()))

    def follow(self, tokens: Iterator[Token]) -> None:
        self._tokens = tokens
        self._upcoming = next(tokens, None)

    def remaining(self) -> list[Token]:
        """Takes the tokens that are still to come."""
        return [self._upcoming, *self._tokens] if self._upcoming else []

    def advance(self) -> Token:
        token = self._upcoming
        assert token is not None
        self._upcoming = next(self._tokens, None)
        self.generated += 1
        self.reasoning_tokens += token.channel == "reasoning"
        return token

    @property
    def at_limit(self) -> bool:
        return self.generated >= self.limit

    @property
    def at_end(self) -> bool:
        return self._upcoming is None or self.generated >= self.limit

    @property
    def channel(self) -> Channel:
        """Where the next token falls; past the end, where the last one fell."""
        if self._upcoming:
            return self._upcoming.channel
        return self.output[-1].channel if self.output else "content"

    @property
    def natural_finish(self) -> str:
        if self.at_limit:
            return "length"
        return self.dictated_finish or ("tool_calls" if self.calls else "stop")

    def text(self, channel: Channel) -> str | None:
        """All that has been sent in a channel, or None if it was never opened."""
        texts = [token.text for token in self.output if token.channel == channel]
        return "".join(texts) if texts else None
