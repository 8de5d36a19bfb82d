"""What the four APIs share."""

import random
import time
from abc import ABC, abstractmethod
from typing import ClassVar

import orjson

from gateway.simulator.choice import Choice
from gateway.simulator.faults import Json
from gateway.simulator.prompts import Prompt, conversation_prompt, first_tool
from gateway.simulator.record import Record
from gateway.simulator.refusals import Refusal, check_context, check_schema, invalid
from gateway.simulator.settings import Settings
from gateway.simulator.tokens import Token

_ids = random.Random()  # not the shared generator, which a seeded test may be using


def named_event(data: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), orjson.dumps(data))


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
        self.model = self.body.get("model") or next(iter(settings.models), "")
        self.created = int(time.time())
        self.id = self.answer_id()
        self.tool_name: str | None = None
        self.prompts: list[Prompt] = []
        self.choices: list[Choice] = []

    def read(self) -> None:
        """Fills in the prompts and choices, or raises the engine's refusal."""
        if self.settings.embedding_only:
            raise Refusal("The model does not support text generation. It is an embedding model.")
        self.tool_name = first_tool(self.body)
        prompts = self.read_prompts()
        asked = next(filter(None, map(self.positive_integer, self.limit_fields)), self.default_limit)
        for prompt in prompts:
            check_context(self.settings, prompt.tokens, asked, late=self.opens_before_length_check)
        check_schema(self.settings.flavor, self.body)
        self.prompts = prompts
        ids = self.choice_ids()
        for index, answer_id in enumerate(ids):
            prompt = prompts[index * len(prompts) // len(ids)]
            self.choices.append(Choice(index, answer_id, prompt, asked or self.settings.max_model_len - prompt.tokens))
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

    def tool_call_id(self) -> str:
        return self.fresh_id("chatcmpl-tool-" if self.vllm else "call_")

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
