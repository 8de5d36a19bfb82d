"""Faults that repeat nothing: a turn that ends normally with a bad call, and a thought that does not end."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, cycle
from typing import Literal, get_args

from gateway.simulator.faults import Degeneration, TokenFault
from gateway.simulator.prose import compose
from gateway.simulator.tokens import CallStart, Channel, Token, call_tokens, says, split_tokens

SlipKind = Literal[
    "no_arguments",
    "values_as_strings",
    "lost_brace",
    "one_id",
    "markup",
    "no_call",
    "finish_without_call",
    "second_marker",
]
SLIP_KINDS = get_args(SlipKind)
_MARKUP = "\n<｜DSML｜tool_calls>\n<｜DSML｜invoke>{}</｜DSML｜invoke>\n</｜DSML｜tool_calls>"


@dataclass(frozen=True)
class Slip(TokenFault):
    """Spoils the calls that begin at or after `at`, as a model or its parser would.

    "lost_brace" spoils only streams. "markup" writes the calls as text. "second_marker" puts `</think>` before the
    text that is still to come.
    """

    kind: SlipKind = "no_arguments"

    @property
    def finish(self) -> str | None:
        return "tool_calls" if self.kind == "finish_without_call" else None

    def spoil(self, tokens: list[Token], streamed: bool) -> list[Token]:
        if self.kind == "second_marker":
            text = next((at for at, token in enumerate(tokens) if token.channel != "reasoning"), len(tokens))
            return [*tokens[:text], *says("</think>"), *tokens[text:]]
        starts = [at for at, token in enumerate(tokens) if token.opens]
        spoiled = tokens[: starts[0]] if starts else tokens
        for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False):
            spoiled += self._call("".join(token.text for token in tokens[start:end]), streamed)
        return spoiled

    def _call(self, arguments: str, streamed: bool) -> tuple[Token, ...]:
        match self.kind:
            case "no_arguments":
                arguments = "{}"
            case "values_as_strings":
                values = json.loads(arguments)
                written = {key: json.dumps(each) for key, each in values.items() if not isinstance(each, str)}
                arguments = json.dumps(values | written)
            case "lost_brace" if streamed:
                arguments = arguments.removesuffix("}")
            case "markup":
                return says(_MARKUP.format(arguments))
            case "no_call" | "finish_without_call":
                return ()
        return call_tokens(split_tokens(arguments), CallStart(id="call_0" if self.kind == "one_id" else None))


@dataclass(frozen=True)
class EndlessThought(Degeneration):
    """Reasoning goes on to the token limit, ever new or else as one `sentence`. It strikes only a thought."""

    sentence: str | None = None

    def tokens(self, channel: Channel) -> Iterator[Token]:
        fresh = (text for seed in count(self.at) for text in ("\n\n", *compose(seed, 500)))
        return (Token(channel, text) for text in (cycle(split_tokens(self.sentence)) if self.sentence else fresh))
