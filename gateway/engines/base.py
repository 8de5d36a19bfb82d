"""What the gateway assumes of any OpenAI-compatible server."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gateway.engines.template import Markers, Template
from gateway.json import Json, dig, sets
from gateway.request import CHAT_PATH, COMPLETIONS_PATH, Headers, Request

MAX_MODELS = 256
MAX_NAME_CHARS = 512

Version = tuple[int, ...]
NEWEST: Version = (sys.maxsize,)

# With these fields, a reassembled stream would differ from the engine's own unstreamed answer.
_LOST_IN_STREAMS = frozenset(
    {"echo", "use_beam_search", "kv_transfer_params", "ec_transfer_params", "enable_response_messages"}
    | {"return_token_ids", "return_prompt_token_ids", "return_prompt_text", "return_meta_info"}
    | {"return_hidden_states", "return_routed_experts", "routed_experts", "return_cached_tokens_details"}
)
_SHAPE_THE_PROMPT = frozenset(
    {"model", "prompt", "messages", "tools", "tool_choice", "documents", "reasoning_effort", "add_special_tokens"}
    | {"chat_template", "chat_template_kwargs", "continue_final_message", "add_generation_prompt"}
)


@dataclass(frozen=True, slots=True)
class Card:
    """One entry of an engine's /v1/models."""

    name: str
    owner: str
    context: int | None
    parent: str | None
    """The base model, if this is a LoRA adapter."""
    fields: Json
    loaded: bool | None = None
    """None unless the server loads and unloads models by itself, and says which."""


class Gauges(NamedTuple):
    """An engine's own view of its load, which includes traffic that bypasses this gateway."""

    running: float = 0
    waiting: float = 0
    cache_use: float = 0
    asleep: bool | None = None
    """None if the page does not say."""
    slots: int | None = None
    """The most requests that it runs at once. 0 if it does not tell, and None if it did not answer."""
    weights_discarded: bool = False
    progress: Sequence[float] = ()
    """Figures of which one rises while the engine works: its token counters, and its KV use during a prefill."""


class Order(NamedTuple):
    """A POST that tells an engine to do something."""

    path: str
    body: bytes = b"{}"
    echoes: str | None = None
    """A field of the engine's `model_info_path` that is sent back to it, in place of `body`."""


def read_cards(listing: Any) -> list[Card]:
    """Raises ValueError if this is not a list of models."""
    entries = listing.get("data") if isinstance(listing, dict) else None
    if entries is None and dig(listing, "object") == "list":  # Ollama, with no models
        return []
    if not isinstance(entries, list):
        raise ValueError("not a list of models")
    named = [
        entry
        for entry in entries[:MAX_MODELS]
        if isinstance(entry, dict) and isinstance(entry.get("id"), str) and 0 < len(entry["id"]) <= MAX_NAME_CHARS
    ]
    contexts = {entry["id"]: size for entry in named if (size := context_in(entry))}
    cards = []
    for entry in named:
        parent = entry["parent"] if isinstance(entry.get("parent"), str) and entry["parent"] != entry["id"] else None
        context = contexts.get(entry["id"]) or contexts.get(parent)
        status = dig(entry, "status", "value")
        # Clients see the fields, and llama.cpp's status holds the command line, with any key in it.
        fields = {name: value for name, value in entry.items() if name != "status"}
        loaded = status in ("loaded", "ready") if isinstance(status, str) else None
        cards.append(Card(entry["id"], str(entry.get("owned_by")), context, parent, fields, loaded))
    return cards


def context_in(entry: Json) -> int | None:
    sizes = entry.get("max_model_len"), entry.get("context_length"), dig(entry, "meta", "n_ctx")
    return next((size for size in sizes if type(size) is int and size > 0), None)


class Engine:
    name = "generic"
    owner: str | None = None
    """How it signs its model cards."""
    health_paths: Sequence[str] = ()
    """Cheap probes, best first. The first that the server has is used; /v1/models is always read too."""
    version_path: str | None = None
    version_field = "version"
    metrics_path: str | None = None
    sleep_path: str | None = None
    """Where to ask whether it is asleep, if its gauges do not say."""
    loads_path: str | None = None
    """Where its scheduler reports its work, if nothing says whether it is asleep."""
    model_info_path: str | None = None
    """Where to ask whether its model generates text, as `is_generation`."""
    other_task_paths: Sequence[str] = ()
    """Routes of models that generate no text, if the server has only the routes that its model can serve."""
    loaded_path: str | None = None
    """Where to ask which models are loaded, if their cards do not say."""
    completes_raw_text = False
    """Whether a completion's prompt is known to reach the model with no template around it."""
    loads_on_demand = True
    """Whether a request for one of the models that it lists may load that model, and evict another."""
    abort_path: str | None = None
    """Where to say that a request should stop, if closing its connection is not enough."""
    takes_strict = False
    """Whether it takes `strict` in a tool. Its version and parser decide whether that binds the model."""
    takes_salt = False
    """Whether `cache_salt` divides its prefix cache."""
    flush: Sequence[Order] = ()
    optional_flush_path: str | None = None
    """Set if it flushes only in some set-ups, in which this route exists."""
    sleep: Sequence[Order] = ()
    """These keep the weights."""
    wake: Sequence[Order] = ()
    reload: Sequence[Order] = ()
    """These wake it from a sleep that discarded the weights."""
    renamed_paths: Mapping[str, str] = {}
    """Where it serves a route of the gateway's, if under another path."""
    splits_tokens_for_stop = False
    """Whether a chunk may end inside a token when the request has stop strings."""
    mild_penalty: Mapping[str, float] = {"repetition_penalty": 1.15}
    """Sampling that gets a model out of a loop."""
    assumed_version = NEWEST
    """For a server that does not say."""
    completion_limit: int | None = None
    """The token limit of a completion that sets none."""

    def version_of(self, reported: str | None) -> Version:
        """Only the leading numbers count: builds add suffixes of their own."""
        found = re.match(r"v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", reported or "")
        return tuple(int(number or 0) for number in found.groups()) if found else self.assumed_version

    def streams_alike(self, request: Request, version: Version) -> bool:
        """Whether a stream has all that an unstreamed answer would."""
        body = request.body
        # Parsers hold text back in a stream, and its logprobs are lost with it. Tool parsers run other code there.
        if request.wants_logprobs or request.offers_tools or request.token_limit == 0:
            return False
        return not sets(body, _LOST_IN_STREAMS) and body.get("best_of") in (None, body.get("n") or 1)

    def prepare(self, body: Json, path: str, card: Card, version: Version, streamed: bool) -> Json:
        """The body as this engine must get it. Everything that the gateway does not understand stays as it came."""
        body = body | {"model": card.name}
        # The adapter was read as the model's name, and the other two would keep reasoning from the guard.
        for key in ("lora_path", "include_reasoning", "stream_reasoning"):
            body.pop(key, None)
        if streamed:
            body["stream"] = True
            if path in (CHAT_PATH, COMPLETIONS_PATH):
                body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        return body

    def headers(self, given: Headers, body: Json, version: Version) -> Headers:
        return given

    def counts_cheaply(self, path: str, template: Template, version: Version, limit: int | None) -> bool:
        """Whether to ask for usage on every chunk. Without it, a failed attempt's tokens are counted by its chunks."""
        return False

    def assumed_template(self, card: Card) -> Template:
        """What holds until the engine has rendered a prompt, which can only take the ability to continue away.

        A server that ignored `continue_final_message` would start the answer again, and nothing would show it.
        """
        return Template()

    def parsers_markers(self, page: Any) -> Markers | None:
        """Those that its reasoning parser looks for, if the page at `version_path` names one."""
        return None

    def to_tokenize(self, body: Json) -> Json:
        """The request to /tokenize that renders the same prompt as this one."""
        return {key: value for key, value in body.items() if key in _SHAPE_THE_PROMPT}

    def mark_loaded(self, cards: Sequence[Card], page: Any) -> list[Card]:
        """The cards, with what `loaded_path` said of them."""
        return list(cards)

    def idle_at(self, page: Any) -> float | None:
        """When its scheduler wrote the page at `loads_path`, if it then had no request."""
        return None

    def slots(self, about: Any) -> int:
        """How many requests it runs at once, if the answer of `version_path` says. Otherwise 0."""
        return 0

    def gauges(self, page: str) -> Gauges:
        return Gauges()


class KnownEngine(Engine):
    """What vLLM and SGLang have in common."""

    metrics_path = "/metrics"
    loads_on_demand = False
    completes_raw_text = True
    takes_strict = True
    takes_salt = True
    completion_limit = 16
    markers: Markers | None = None

    def counts_cheaply(self, path: str, template: Template, version: Version, limit: int | None) -> bool:
        return True

    def assumed_template(self, card: Card) -> Template:
        # gpt-oss has a renderer of its own, which /tokenize may not use, and which reads no `continue_final_message`.
        names = f"{card.name} {card.fields.get('root')}".lower()
        return Template(continues="gpt-oss" not in names, markers=self.markers)
