"""A client's request, as far as the gateway needs to understand it. Validating the rest is the engine's job."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from gateway.config import GuardMode, Settings
from gateway.errors import openai_shape
from gateway.failure import Cause, Failure, Refusal
from gateway.form import Upload, pack_form
from gateway.guard import Turn
from gateway.json import Json, dig, sets, whole_number

JSON_GRAMMARS = frozenset({"response_format", "structured_outputs", "guided_json", "json_schema"})
"""The fields that can ask for JSON."""
_GRAMMARS = frozenset({"guided_regex", "guided_choice", "guided_grammar", "structural_tag", "regex", "ebnf"})


@dataclass(frozen=True)
class Route:
    """What every layer may know of an API."""

    path: str
    guarded: bool = False
    """It generates text."""
    pooling: bool = False
    """It needs a model that embeds, ranks or transcribes."""
    limit_keys: Sequence[str] = ()
    """The fields that may hold the token limit. The first that is set wins; a default goes in the last."""
    translations: Sequence[str] = ()
    """The engines' routes that can stand in for it, best first."""
    sampling_keys: frozenset[str] = frozenset()
    """Of chat's fields, those that every engine also reads on this route, if it has translations."""
    multipart: bool = False
    other_types: Sequence[str] = ()
    """What an unstreamed answer may be, apart from JSON."""
    error_body: Callable[[Failure], Json] = openai_shape

    def uses_stored_state(self, request: "Request") -> bool:
        """Whether the request refers to something that lives in one engine's memory."""
        return False


@dataclass(slots=True)
class Request:
    api: Route
    body: Json
    """As the client sent it, with the model's presets."""
    chat: Json
    """The same in chat's terms, so that what it asks for is read in one way on every API."""
    settings: Settings
    untranslatable: str | None = None
    """A field of the body that `chat` lacks, since chat cannot express it."""
    streamed: bool = False
    turns: Sequence[Turn] = ()
    choices: int = 1
    token_limit: int | None = None
    echoes: Sequence[str] = ()
    """For each choice, the text of the prompt that the engine will repeat before its own."""
    observe_only: bool = False
    may_be_stored: bool = False
    """A later request may refer to its answer, which only the engine's own route would keep."""
    prefers_chat: bool = False
    """The model's presets ask for what the engine's own route might ignore or refuse."""
    alias: str | None = None
    """What the client called the model. The body has the name that this resolves to."""
    withheld: Json = field(default_factory=dict)
    """Fields that the gateway has acted on in the engine's place, and that the answer must still repeat."""
    upload: Upload | None = None
    """With this, the body is the rest of a multipart form."""
    mode: GuardMode = "enforce"
    headers: Sequence[tuple[bytes, bytes]] = ()
    """Those that go upstream."""
    query: str = ""
    user_agent: str = ""
    texts: Sequence[str] = field(init=False)

    def __post_init__(self) -> None:
        self.texts = [turn.text for turn in self.turns]

    def name_for(self, model: str) -> str:
        """What the answer calls the model that wrote it."""
        return self.alias if self.alias and model == self.body["model"] else model

    def pack(self, body: Json) -> tuple[bytes, bytes]:
        """The content type and the bytes of an attempt's body."""
        return pack_form(body, self.upload) if self.upload else (b"application/json", encode_body(body))

    @property
    def enforced(self) -> bool:
        return self.mode == "enforce" and self.api.guarded and not self.observe_only

    @property
    def has_tools(self) -> bool:
        """Whether the model may call any."""
        get = self.chat.get
        return bool(get("tools") or get("functions")) and get("tool_choice") != "none"

    @property
    def silence_expected(self) -> bool:
        """A tool parser, or reasoning that the client asked not to see, may swallow tokens for minutes."""
        return self.has_tools or False in (self.chat.get("include_reasoning"), self.chat.get("stream_reasoning"))

    @property
    def grammar_bound(self) -> bool:
        shaped = dig(self.chat, "response_format", "type") not in (None, "text")
        return shaped or self._has_other_grammar or sets(self.chat, JSON_GRAMMARS - {"response_format"})

    @property
    def json_schema(self) -> Json | None:
        """What the answer must fit, if JSON is the request's only grammar."""
        chat = self.chat
        if dig(chat, "response_format", "type") in ("json_object", "json_schema"):
            shape = chat["response_format"]
            schema = dig(shape, "json_schema", "schema") or shape.get("schema")
            schema = schema or ({"type": "object"} if shape["type"] == "json_object" else {})
        else:
            schema = dig(chat, "structured_outputs", "json") or chat.get("guided_json") or chat.get("json_schema")
        if isinstance(schema, str):
            with suppress(orjson.JSONDecodeError):
                schema = orjson.loads(schema)
        return schema if isinstance(schema, dict) and not self._has_other_grammar else None

    @property
    def _has_other_grammar(self) -> bool:
        return self.chat.get("tool_choice") not in (None, "auto", "none") or sets(self.chat, _GRAMMARS)


def token_limit(body: Json, keys: Sequence[str]) -> int | None:
    limit = next((whole_number(body[key]) for key in keys if body.get(key) is not None), None)
    return None if limit and limit < 0 else limit  # to some servers -1 means no limit


def encode_body(body: Json) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError:
        raise Refusal(Cause.INVALID_REQUEST, "The body is nested too deeply.") from None
