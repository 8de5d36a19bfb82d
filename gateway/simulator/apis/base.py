"""What the two APIs share."""

import random
import time
from abc import ABC, abstractmethod
from typing import ClassVar

from gateway.simulator.choice import Choice, Part
from gateway.simulator.faults import Json
from gateway.simulator.prompts import Prompt, conversation_prompt, tool_names
from gateway.simulator.record import Record
from gateway.simulator.refusals import Refusal, check_context, check_schema, invalid
from gateway.simulator.settings import Settings
from gateway.simulator.tokens import CallStart, Token

_ids = random.Random()  # not the shared generator, which a seeded test may be using


class Api(ABC):
    """One request and its answer. Methods that return a list give stream frames, one for each write."""

    limit_fields: ClassVar[tuple[str, ...]] = ("max_tokens",)
    default_limit: ClassVar[int | None] = None
    opens_before_length_check: ClassVar[bool] = False  # on SGLang; vLLM always checks first

    def __init__(self, settings: Settings, record: Record) -> None:
        self.settings = settings
        self.record = record
        self.body = record.body
        self.vllm = settings.flavor == "vllm"
        self.streamed = bool(self.body.get("stream"))
        self.hides_reasoning = self.vllm and self.body.get("include_reasoning") is False
        self.model = self.body.get("model") or next(iter(settings.models), "")
        self.created = int(time.time())
        self.id = self.answer_id()
        self.tool_names: list[str] = []
        self.prompts: list[Prompt] = []
        self.choices: list[Choice] = []

    def read(self) -> None:
        """Fills in the prompts and choices, or raises the engine's refusal."""
        if self.settings.embedding_only:
            raise Refusal("The model does not support text generation. It is an embedding model.")
        self.tool_names = tool_names(self.body) or ["tool"]
        prompts = self.read_prompts()
        default = None if self.settings.owned_by else self.default_limit  # other servers run on
        asked = next(filter(None, map(self.positive_integer, self.limit_fields)), default)
        for prompt in prompts:
            check_context(self.settings, prompt.tokens, asked, late=self.opens_before_length_check)
        check_schema(self.settings.flavor, self.body)
        self.prompts = prompts
        ids = self.choice_ids()
        for index, answer_id in enumerate(ids):
            prompt = prompts[index * len(prompts) // len(ids)]
            room = self.settings.max_model_len - prompt.tokens
            self.choices.append(Choice(index, answer_id, prompt, min(asked or room, room)))
        self.id = self.record.id = ids[0]

    def read_prompts(self) -> list[Prompt]:
        return [conversation_prompt(self.settings, self.body)]

    def choice_ids(self) -> list[str]:
        return [self.rid() or self.id]

    def rid(self) -> str | None:
        rid = self.body.get("rid")
        return rid if isinstance(rid, str) and not self.vllm else None

    def positive_integer(self, field: str) -> int | None:
        value = self.body.get(field)
        if value is not None and (not isinstance(value, int) or value < 1):
            raise invalid(field, "an integer of at least 1")
        return value

    def fresh_id(self, prefix: str = "") -> str:
        return prefix + _ids.randbytes(8 if self.vllm else 16).hex()

    def add(self, choice: Choice, token: Token) -> None:
        """Takes a visible token into the choice's output, before `token` words it."""
        switches = not choice.parts or choice.parts[-1].channel != token.channel
        if token.channel == "arguments" and (switches or token.opens):
            choice.calls.append(self._call(token.opens or CallStart(), len(choice.calls)))
            choice.parts.append(choice.calls[-1])
        elif switches:
            choice.parts.append(Part(token.channel))
        choice.parts[-1].texts.append(token.text)
        choice.output.append(token)

    def _call(self, start: CallStart, number: int) -> Part:
        name = self.tool_names[number % len(self.tool_names)] if start.name is None else start.name
        call_id = start.id or self.fresh_id("chatcmpl-tool-" if self.vllm else "call_")
        return Part("arguments", name, call_id, number if start.position is None else start.position)

    @property
    def stop_string(self) -> str:
        given = self.body.get("stop") or ""
        return given if isinstance(given, str) else given[0]

    @property
    def prompt_tokens(self) -> int:
        return sum(prompt.tokens for prompt in self.prompts)

    @property
    def reasoning_tokens(self) -> int:
        return sum(choice.reasoning_tokens for choice in self.choices)

    def last_token(self, choice: Choice, token: Token) -> list[bytes]:
        """The token that reached the limit, and the finish."""
        return self.token(choice, token) + self.finish(choice)

    def closing(self) -> list[bytes]:
        """What follows the last choice's finish."""
        return []

    @abstractmethod
    def answer_id(self) -> str: ...

    @abstractmethod
    def opening(self) -> list[bytes]: ...

    @abstractmethod
    def token(self, choice: Choice, token: Token) -> list[bytes]: ...

    @abstractmethod
    def finish(self, choice: Choice) -> list[bytes]: ...

    @abstractmethod
    def error(self, refusal: Refusal) -> list[bytes]: ...

    @abstractmethod
    def whole(self) -> Json:
        """The unstreamed answer."""
