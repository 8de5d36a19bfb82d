"""A client's request, in chat's terms whichever API it came by. What is not read here, the engine validates."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gateway.config import GuardMode, Settings
from gateway.guard import Turn
from gateway.history import turns_of
from gateway.json import Json, dig, loads, sets, whole_number
from gateway.mend import Mend

CHAT_PATH = "/v1/chat/completions"
COMPLETIONS_PATH = "/v1/completions"
EMBEDDINGS_PATH = "/v1/embeddings"
TOKENIZE_PATH = "/tokenize"
LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
"""The fields that may hold the token limit. The first that is set wins."""
MAX_ECHOED_PROMPTS = 1024
MAX_ECHOED_CHOICES = 128

JSON_GRAMMARS = frozenset({"response_format", "structured_outputs", "guided_json", "json_schema"})
"""The fields that can ask for JSON."""
_LOGPROBS = ("logprobs", "prompt_logprobs")
_GRAMMARS = frozenset({"guided_regex", "guided_choice", "guided_grammar", "structural_tag", "regex", "ebnf"})
_THINKING_SWITCHES = ("enable_thinking", "thinking")


Headers = Sequence[tuple[bytes, bytes]]


@dataclass(frozen=True)
class Route:
    """What the layers below `apis` may know of the route that a client called."""

    path: str
    served_by: Sequence[str] = ()
    """Set if the request is translated: the engines' routes that serve it, best first."""
    guarded: bool = False
    """It generates text."""
    pooling: bool = False
    """It needs a model that embeds, ranks or transcribes."""
    multipart: bool = False
    other_types: Sequence[str] = ()
    """What an unstreamed answer may be, apart from JSON."""


class Upload(NamedTuple):
    file_name: str
    content_type: str
    content: bytes


class Caller(NamedTuple):
    """What a request brings besides its fields."""

    alias: str | None = None
    """What the client called the model. The body has the name that this resolves to."""
    mode: GuardMode = "enforce"
    headers: Headers = ()
    """Those that go upstream."""
    user_agent: str = ""
    upload: Upload | None = None
    """With this, the body is the rest of a multipart form."""


@dataclass(frozen=True)
class Request:
    route: Route
    body: Json
    """What an engine is to get, with the model's presets. Nothing changes it: an attempt sends a copy."""
    settings: Settings
    caller: Caller = field(default_factory=Caller)
    streamed: bool = False
    thinking_budget: int | None = None
    """The most tokens that the client allows for reasoning."""
    mends: Sequence[Mend] = ()
    """Those that were made as the client's body was read."""
    turns: Sequence[Turn] = field(init=False)
    texts: Sequence[str] = field(init=False)

    def __post_init__(self) -> None:
        # A long history is read here, where the request is built, since that may be in a thread.
        if self.route.path == COMPLETIONS_PATH:
            turns = [Turn("human", prompt) for prompt in self._prompts if isinstance(prompt, str)]
        else:
            turns = turns_of(self.body.get("messages")) if self.route.guarded else []
        vars(self).update(turns=turns, texts=[turn.text for turn in turns])

    def name_for(self, model: str) -> str:
        """What the answer calls the model that wrote it."""
        return self.caller.alias if self.caller.alias and model == self.body["model"] else model

    @property
    def mode(self) -> GuardMode:
        return self.caller.mode

    @property
    def observe_only(self) -> bool:
        """The engine is forced on past the answer's end, or echoes token ids that cannot be told from its output."""
        echoes_ids = self.body.get("echo") and len(self.turns) < len(self._prompts)
        return bool(self.body.get("ignore_eos") or echoes_ids)

    @cached_property
    def enforced(self) -> bool:
        return self.mode == "enforce" and self.route.guarded and not self.observe_only

    @cached_property
    def choices(self) -> int:
        return self._copies * len(self._prompts)

    @cached_property
    def token_limit(self) -> int | None:
        return token_limit(self.body, LIMIT_KEYS) if self.route.guarded else None

    @cached_property
    def echoes(self) -> Sequence[str]:
        """For each choice, the text of the prompt that the engine will repeat before its own."""
        if not self.body.get("echo"):
            return ()
        texts = self.texts[:MAX_ECHOED_PROMPTS] if self.route.path == COMPLETIONS_PATH else self.texts[-1:]
        return [text for text in texts for _ in range(min(self._copies, MAX_ECHOED_CHOICES))]

    @property
    def prefilled(self) -> bool:
        """Whether the client has begun the answer itself."""
        return bool(self.body.get("continue_final_message") and self.turns) and self.turns[-1].role == "assistant"

    @property
    def has_tools(self) -> bool:
        """Whether the model may call any. Their parser may then swallow tokens for minutes."""
        return self.offers_tools and self.body.get("tool_choice") != "none"

    @property
    def offers_tools(self) -> bool:
        """Whether the prompt describes any, though `tool_choice` may forbid calls."""
        return bool(self.body.get("tools") or self.body.get("functions"))

    @cached_property
    def tools(self) -> Mapping[str, Json]:
        """Each function that is offered, by its name."""
        functions = (dig(tool, "function") for tool in _items(self.body.get("tools")))
        return {each["name"]: each for each in functions if isinstance(dig(each, "name"), str)}

    @cached_property
    def call_ids(self) -> frozenset[str]:
        """Those of the conversation's earlier calls."""
        calls = (call for message in _items(self.body.get("messages")) for call in _items(dig(message, "tool_calls")))
        return frozenset(str(dig(call, "id")) for call in calls)

    @property
    def closes_thoughts(self) -> bool:
        """Whether the gateway may end a thought for reasons of its own."""
        return self.enforced and self.settings.retry.close_thoughts

    @property
    def forces_call(self) -> bool:
        choice = self.body.get("tool_choice")
        mode = dig(choice, "allowed_tools", "mode") or dig(choice, "type") or choice
        return mode in ("required", "function") and bool(self.body.get("tools"))

    @property
    def wants_logprobs(self) -> bool:
        """Zero asks for them too."""
        return any(value is not None and value is not False for value in map(self.body.get, _LOGPROBS))

    @property
    def grammar_bound(self) -> bool:
        shaped = dig(self.body, "response_format", "type") not in (None, "text")
        return shaped or self._has_other_grammar or sets(self.body, JSON_GRAMMARS - {"response_format"})

    @property
    def json_schema(self) -> Json | None:
        """What the answer must fit, if JSON is the request's only grammar."""
        body = self.body
        if dig(body, "response_format", "type") in ("json_object", "json_schema"):
            shape = body["response_format"]
            schema = dig(shape, "json_schema", "schema") or shape.get("schema")
            schema = schema or ({"type": "object"} if shape["type"] == "json_object" else {})
        else:
            schema = dig(body, "structured_outputs", "json") or body.get("guided_json") or body.get("json_schema")
        if isinstance(schema, str):
            with suppress(ValueError):
                schema = loads(schema)
        return schema if isinstance(schema, dict) and not self._has_other_grammar else None

    @property
    def _has_other_grammar(self) -> bool:
        return self.body.get("tool_choice") not in (None, "auto", "none") or sets(self.body, _GRAMMARS)

    @property
    def _copies(self) -> int:
        return max(whole_number(self.body.get("n")) or 1, 1) if self.route.guarded else 1

    @property
    def _prompts(self) -> list[Any]:
        """A completion's prompt is text or a list of token ids, and a request has one or a list of them."""
        prompt = self.body.get("prompt") if self.route.path == COMPLETIONS_PATH else None
        return prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def token_limit(body: Json, keys: Sequence[str]) -> int | None:
    limit = next((whole_number(body[key]) for key in keys if body.get(key) is not None), None)
    return None if limit and limit < 0 else limit  # to some servers -1 means no limit


def with_thinking(body: Json, on: bool) -> Json:
    """The switch has two names, and each model's template reads one."""
    given = body.get("chat_template_kwargs")
    switches = dict.fromkeys(_THINKING_SWITCHES, on)
    return body | {"chat_template_kwargs": given | switches if isinstance(given, dict) else switches}


def thinking_switch(body: Json) -> bool | None:
    """Whether the request switches thinking on. None if it leaves that to the model."""
    said = [dig(body, "chat_template_kwargs", name) for name in _THINKING_SWITCHES]
    effort = body.get("reasoning_effort")
    return next((each for each in said if isinstance(each, bool)), None if effort is None else effort != "none")
