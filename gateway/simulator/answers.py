"""The one right answer to each prompt, the same on every engine and in every process."""

import re
import zlib
from dataclasses import dataclass

from gateway.simulator.prose import compose
from gateway.simulator.tokens import Channel, Token, split_tokens
from gateway.simulator.vocabulary import WORDS

_DEFAULT_TOKENS = 60
_REASONING_TOKENS = 30
_ASKED_LENGTH = re.compile(r"\bin (\d{1,6}) tokens")


@dataclass(frozen=True)
class RightAnswer:
    """Tokens in the order they are generated: reasoning, then either content or a tool call's arguments."""

    reasoning_tokens: tuple[str, ...] = ()
    text_tokens: tuple[str, ...] = ()
    argument_tokens: tuple[str, ...] = ()

    @property
    def reasoning(self) -> str:
        return "".join(self.reasoning_tokens)

    @property
    def text(self) -> str:
        return "".join(self.text_tokens)

    @property
    def tool_arguments(self) -> str:
        return "".join(self.argument_tokens)

    @property
    def tokens(self) -> int:
        return len(self.reasoning_tokens) + len(self.text_tokens) + len(self.argument_tokens)

    def in_order(self) -> list[Token]:
        channels: dict[Channel, tuple[str, ...]] = {
            "reasoning": self.reasoning_tokens,
            "content": self.text_tokens,
            "arguments": self.argument_tokens,
        }
        return [Token(channel, text) for channel, texts in channels.items() for text in texts]


def right_answer(prompt: str, *, thinking: bool = False, tools: bool = False) -> RightAnswer:
    """The answer to a conversation's last user message, or to a completion's prompt.

    The text has 60 tokens, or N if the prompt says "in N tokens". Thinking puts 30 tokens of reasoning before it.
    With tools there is a call's arguments in place of the text.
    """
    seed = seed_of(prompt)
    reasoning = compose(seed + 1, _REASONING_TOKENS) if thinking else ()
    if tools:
        return RightAnswer(reasoning, argument_tokens=_arguments(seed))
    asked = _ASKED_LENGTH.search(prompt)
    return RightAnswer(reasoning, compose(seed, int(asked[1]) if asked else _DEFAULT_TOKENS))


def seed_of(text: str) -> int:
    return zlib.crc32(text.encode())


def _arguments(seed: int) -> tuple[str, ...]:
    quality, place, thing = (WORDS[kind][seed % len(WORDS[kind])] for kind in ("QUALITY", "PLACE", "THING"))
    query = split_tokens(f"{quality} {thing} near the {place}")
    return ('{"', "query", '":', ' "', *query, '",', ' "', "limit", '":', f" {seed % 20 + 1}", "}")
