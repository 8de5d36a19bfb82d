"""Every config key, with its type and default. `config/reference.yaml` says what each one does."""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SecretStr,
    field_validator,
    model_validator,
)

GuardMode = Literal["enforce", "observe", "disabled"]
ReasoningField = Literal["both", "reasoning", "reasoning_content", "as_sent"]

MAX_NAME_CHARS = 512
MIN_KEY_CHARS = 12
YEAR_SECONDS = 365 * 86_400
TOKEN_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SHAPE_FIELDS = frozenset({"model", "messages", "prompt", "input", "n", "stream", "stream_options"})
_IDENTITY_FIELDS = frozenset({"lora_path", "rid", "request_id", "previous_response_id", "background", "store"})


def _url_check(*schemes: str, example: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        try:
            parts = urlsplit(text)
            valid = parts.scheme in schemes and (parts.hostname or parts.scheme == "unix") and parts.port != 0
            httpx.URL(text)
        except (ValueError, httpx.InvalidURL):
            valid = False
        if not valid or not re.fullmatch(r"[!-~]+", text):
            raise ValueError(f"is not a usable URL; write it like {example}")
        return SecretStr(text)

    return AfterValidator(check)


def _engine_root(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    if "?" in text or "#" in text:
        raise ValueError("cannot have a query or a fragment; in a password, write ? as %3F and # as %23")
    return SecretStr(text.rstrip("/").removesuffix("/v1"))


def _header_safe(secret: SecretStr) -> SecretStr:
    # A key made with `echo` ends in a newline, which no client sends.
    text = secret.get_secret_value().strip()
    if not re.fullmatch(r"[ -~]+", text):
        raise ValueError("must be one line of printable ASCII, and not empty")
    return SecretStr(text)


def _hard_to_guess(secret: SecretStr) -> SecretStr:
    if len(secret.get_secret_value()) < MIN_KEY_CHARS:
        raise ValueError(f"must have at least {MIN_KEY_CHARS} characters; `llm-gateway key NAME` makes a good one")
    return secret


def digest_of(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
        raise ValueError("must be 64 hexadecimal digits, as `llm-gateway key NAME` prints them")
    return text.strip().lower()


def _host(text: str) -> str:
    if not re.fullmatch(r"([\w.*-]+|\[[0-9a-f:.]+\])(:\d+)?", text.lower(), re.ASCII):
        raise ValueError(
            'must be a host with no scheme or path, such as images.example.com, "*.example.com" or s3:9000'
        )
    return text.lower()


def _origin(text: str) -> str:
    if not re.fullmatch(r"\*|[a-z][\w+.-]*://[^/\s]+/?", text):
        raise ValueError('must be an origin such as https://chat.example.com, or "*"')
    return text.removesuffix("/")


def _command(words: object) -> object:
    if words is None:
        return None
    # YAML reads the 30 of `[docker, restart, -t, 30, vllm]` as a number.
    text = [str(word) if type(word) is int else word for word in words] if isinstance(words, list) else []
    if not (text and text[0] and all(isinstance(word, str) and "\0" not in word for word in text)):
        raise ValueError("must be a list of words, such as [docker, restart, vllm]; quote any that YAML would misread")
    return text


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _fields_except(refused: frozenset[str]) -> AfterValidator:
    def check(fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(refused & fields.keys()):
            raise ValueError(f"takes sampling fields such as temperature; remove {', '.join(taken)}")
        return fields

    return AfterValidator(check)


# `${NAME:-}` gives an empty string, by which people mean "not set".
_optional = BeforeValidator(lambda value: None if value == "" else value)
_number = BeforeValidator(_not_a_flag)

Positive = Annotated[float, _number, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, _number, Field(gt=0)]
CountOrZero = Annotated[int, _number, Field(ge=0)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
Secret = Annotated[SecretStr, AfterValidator(_header_safe)]
Key = Annotated[Secret, AfterValidator(_hard_to_guess)]
HttpUrl = Annotated[SecretStr, _url_check("http", "https", example="http://host:8000")]
RedisUrl = Annotated[SecretStr, _url_check("redis", "rediss", "unix", example="redis://host:6379/0")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_headings(cls, data: Any) -> Any:
        """A heading whose lines are all commented out is null to YAML."""
        if not isinstance(data, dict):
            return {} if data is None else data
        headings = {name for name, field in cls.model_fields.items() if field.default_factory}
        return {key: value for key, value in data.items() if value is not None or key not in headings}


class BackendConfig(Section):
    url: Annotated[HttpUrl, AfterValidator(_engine_root)]
    engine: Literal["auto", "vllm", "sglang", "llm-scaler", "llama.cpp", "ollama", "llama-swap", "generic"] = "auto"
    api_key: Annotated[Secret | None, _optional] = None
    max_concurrency: Annotated[Count | None, _optional] = None
    weight: Positive = 1
    discover: Literal["static", "dns"] = "static"
    admin_key: Annotated[Secret | None, _optional] = None
    restart: Annotated[list[str] | None, BeforeValidator(_command)] = None
    wake: bool = False
    sleep_after: Annotated[Positive | None, _optional] = None

    @property
    def wakes(self) -> bool:
        return self.wake or self.sleep_after is not None


class Guard(Section):
    mode: GuardMode = "enforce"
    on_failure: Literal["error", "truncate"] = "error"
    hold: Literal["suspect", "all"] = "suspect"
    trail_chars: CountOrZero = 128
    max_held_chars: CountOrZero = 40_000
    max_repeated_calls: Annotated[Count | None, _optional] = None
    hold_tool_calls: bool = True
    client_override: bool = False


class Retry(Section):
    max_attempts: Count = 3
    close_thoughts: bool = True
    sampling_after_loop: Annotated[dict[str, JsonValue], _fields_except(_SHAPE_FIELDS | {"max_tokens"})] = Field(
        default_factory=dict
    )


class Timeouts(Section):
    connect: Positive = 5
    first_token: Positive = 600
    stall: Positive = 60
    heartbeat: Positive = 15
    shutdown: Annotated[float, _number, Field(ge=0, allow_inf_nan=False)] = 300


class Model(Section):
    served_as: list[Name] = Field(default_factory=list)
    aliases: list[Name] = Field(default_factory=list)
    fallbacks: list[Name] = Field(default_factory=list)
    defaults: Annotated[dict[str, JsonValue], _fields_except(_SHAPE_FIELDS | _IDENTITY_FIELDS)] = Field(
        default_factory=dict
    )
    token_cap: Annotated[Count | None, _optional] = None
    reasoning_field: ReasoningField = "both"
    upstream_streaming: Literal["auto", "always", "never"] = "auto"
    guard: Guard = Field(default_factory=Guard)
    retry: Retry = Field(default_factory=Retry)
    timeouts: Timeouts = Field(default_factory=Timeouts)

    @field_validator("defaults")
    @classmethod
    def _limits_are_counts(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for key in fields.keys() & TOKEN_LIMIT_KEYS:
            if type(fields[key]) is not int or fields[key] < 1:
                raise ValueError(f"{key} must be a whole number greater than 0")
        return fields

    @cached_property
    def default_fields(self) -> dict[str, Any]:
        """`defaults` without the token limit, for which each API has a name of its own."""
        return {key: value for key, value in self.defaults.items() if key not in TOKEN_LIMIT_KEYS and value is not None}

    @cached_property
    def default_limit(self) -> Any:
        return next(filter(None, map(self.defaults.get, TOKEN_LIMIT_KEYS)), None)


class Health(Section):
    interval: Positive = 5
    canary_interval: Annotated[float, _number, Field(ge=0, allow_inf_nan=False)] = 60
    copy_test: bool = True
    cooldown: Positive = 30
    max_restarts: CountOrZero = 3
    last_replica: Literal["guarded", "refuse"] = "guarded"


class Queue(Section):
    size: CountOrZero = 1000
    timeout: Positive = 600


class Limits(Section):
    max_body_mb: Positive = 64
    max_buffered_mb: Positive = 1024


class Responses(Section):
    keep_for: Annotated[float, _number, Field(ge=0, le=YEAR_SECONDS, allow_inf_nan=False)] = 86400
    max_mb_per_key: Positive = 64
    max_mb: Positive = 128


class StateFile(Section):
    path: Annotated[Path | None, _optional] = None
    keep_days: Annotated[float, _number, Field(gt=0, le=3650, allow_inf_nan=False)] = 30


class Incidents(Section):
    excerpts: bool = True
    capture_dir: Annotated[Annotated[Path, AfterValidator(Path.expanduser)] | None, _optional] = None


class Webhook(Section):
    url: Annotated[HttpUrl | None, _optional] = None


class Media(Section):
    allowed_hosts: list[Annotated[str, AfterValidator(_host)]] = Field(default_factory=list)

    def allows(self, host: str, port: str) -> bool:
        """`port` is empty, or begins with its colon."""
        return any(self._pattern.fullmatch(each.lower()) for each in (host, host + port))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(re.escape(host).replace(r"\*", ".*") for host in self.allowed_hosts))


class ClientKey(Section):
    key: Key | None = None
    sha256: Annotated[str, AfterValidator(_digest)] | None = None
    trusted: bool = False
    background: bool = False
    models: list[Name] | None = None
    max_concurrency: Annotated[Count | None, _optional] = None
    requests_per_minute: Annotated[Count | None, _optional] = None
    tokens_per_minute: Annotated[Count | None, _optional] = None

    @model_validator(mode="after")
    def _one_secret(self) -> Self:
        if (self.key is None) == (self.sha256 is None):
            raise ValueError("needs either key or sha256; `llm-gateway key NAME` makes one")
        return self

    @property
    def digest(self) -> str:
        return digest_of(self.key.get_secret_value()) if self.key else str(self.sha256)

    def allows(self, model: str) -> bool:
        return self.models is None or model in self.models


def _bare_secret(value: object) -> object:
    return value if isinstance(value, dict | ClientKey) else {"key": value}


class Auth(Section):
    keys: dict[Name, Annotated[ClientKey, BeforeValidator(_bare_secret)]] = Field(default_factory=dict)
    admin_key: Annotated[Key | None, _optional] = None
    metrics_key: Annotated[Key | None, _optional] = None
    open: bool = False

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        uses = Counter(digest for _, digest in self.digests)
        if shared := [name for name, digest in self.digests if uses[digest] > 1]:
            raise ValueError(f"the secret of {' and '.join(shared)} is used twice; each needs its own")
        return self

    @cached_property
    def digests(self) -> list[tuple[str, str]]:
        """Of every kind of key, each after its name."""
        own = (("admin_key", self.admin_key), ("metrics_key", self.metrics_key))
        clients = [(name, client.digest) for name, client in self.keys.items()]
        return clients + [(name, digest_of(secret.get_secret_value())) for name, secret in own if secret]

    @cached_property
    def names_by_digest(self) -> dict[str, str]:
        return {client.digest: name for name, client in self.keys.items()}


class Cors(Section):
    origins: list[Annotated[str, AfterValidator(_origin)]] = Field(default_factory=list)


class Redis(Section):
    url: Annotated[RedisUrl | None, _optional] = None


@dataclass(frozen=True, slots=True)
class Settings:
    """All that applies to one model, with its overrides laid over the top-level headings."""

    model: Model
    guard: Guard
    retry: Retry
    timeouts: Timeouts


S = TypeVar("S", bound=Section)


def _overlay(base: S, override: S) -> S:
    return base.model_copy(update={key: getattr(override, key) for key in override.model_fields_set})


class Config(Section):
    backends: Annotated[dict[Name, BackendConfig], Field(min_length=1)]
    models: dict[Name, Model] = Field(default_factory=dict)
    guard: Guard = Field(default_factory=Guard)
    retry: Retry = Field(default_factory=Retry)
    timeouts: Timeouts = Field(default_factory=Timeouts)
    health: Health = Field(default_factory=Health)
    queue: Queue = Field(default_factory=Queue)
    limits: Limits = Field(default_factory=Limits)
    responses: Responses = Field(default_factory=Responses)
    incidents: Incidents = Field(default_factory=Incidents)
    webhook: Webhook = Field(default_factory=Webhook)
    media: Media = Field(default_factory=Media)
    auth: Auth = Field(default_factory=Auth)
    cors: Cors = Field(default_factory=Cors)
    state: StateFile = Field(default_factory=StateFile)
    redis: Redis = Field(default_factory=Redis)

    @field_validator("models")
    @classmethod
    def _no_fallback_to_itself(cls, models: dict[str, Model]) -> dict[str, Model]:
        for name, model in models.items():
            if name in model.fallbacks:
                raise ValueError(f"{name} lists itself in fallbacks; name other models there")
        return models

    @field_validator("models")
    @classmethod
    def _one_meaning_for_each_name(cls, models: dict[str, Model]) -> dict[str, Model]:
        owners = {name: name for name in models}
        for name, model in models.items():
            for alias in model.aliases:
                if (owner := owners.setdefault(alias, name)) != name:
                    raise ValueError(f"{name}.aliases has {alias}, which already names {owner}; keep one")
        return models

    @cached_property
    def aliases(self) -> dict[str, str]:
        """From each alias that is not a pattern to its model."""
        return {alias: name for name, model in self.models.items() for alias in model.aliases if "*" not in alias}

    def model_by_pattern(self, name: str) -> str | None:
        if len(name) > MAX_NAME_CHARS:
            return None
        return next((model for pattern, model in self._patterns if fnmatchcase(name, pattern)), None)

    @cached_property
    def _patterns(self) -> list[tuple[str, str]]:
        """Longest first. Only * is special, since names such as `opus[1m]` are real."""
        found = [(alias, name) for name, model in self.models.items() for alias in model.aliases if "*" in alias]
        found.sort(key=lambda each: -len(each[0]))
        return [(re.sub(r"[?\[]", r"[\g<0>]", alias), name) for alias, name in found]

    def settings(self, model: str) -> Settings:
        return self._settings.get(model) or self._settings[None]

    def served_names(self, model: str) -> tuple[str, ...]:
        """A backend that lists the public name itself serves it too."""
        return (*self.settings(model).model.served_as, model)

    @cached_property
    def _settings(self) -> dict[str | None, Settings]:
        return {
            name: Settings(
                model,
                _overlay(self.guard, model.guard),
                _overlay(self.retry, model.retry),
                _overlay(self.timeouts, model.timeouts),
            )
            for name, model in [(None, Model()), *self.models.items()]
        }
