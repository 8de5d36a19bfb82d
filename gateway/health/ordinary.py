"""Which requests are evidence about a replica: those that are known not to draw garbage from a sound one. No I/O."""

from typing import Any

from gateway.guard import Kind
from gateway.request import Request
from gateway.telemetry import AttemptReport

_USUAL_RANGES = {
    "temperature": (0, 1.25),
    "top_p": (0, 1),
    "top_k": (-1, 2**20),
    "min_p": (0, 1),
    "presence_penalty": (0, 2),
    "frequency_penalty": (0, 0.5),
    "repetition_penalty": (1, 1.2),
    "n": (1, 16),
    "seed": (-(2**63), 2**63 - 1),
    "top_logprobs": (0, 20),
}
_HARMLESS = frozenset(
    {"model", "messages", "prompt", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop"}
    | {"tools", "tool_choice", "parallel_tool_calls", "functions", "response_format", "logprobs", "lora_path"}
    | {"reasoning_effort", "reasoning", "thinking", "enable_thinking", "chat_template_kwargs", "verbosity"}
    | {"include_reasoning", "separate_reasoning", "stream_reasoning", "thinking_token_budget"}
    | {"user", "metadata", "store", "service_tier", "safety_identifier", "request_id", "rid", "priority"}
    | {"prompt_cache_key", "prompt_cache_retention", "cache_salt", "cache_control", "cache_prompt"}
)
# Any other field is harmless when it is off, but these are on by default.
_ON_BY_DEFAULT = frozenset({"add_generation_prompt", "skip_special_tokens", "spaces_between_special_tokens"})


def is_ordinary(request: Request) -> bool:
    if not request.route.guarded:
        return request.route.pooling
    return all(_is_harmless(name, value) for name, value in request.body.items())


def grammar_explains(request: Request, step: AttemptReport) -> bool:
    """A grammar can force a sound model into blanks or a loop, or break the engine. It never causes a flood of "!"."""
    bangs = step.trip is not None and step.trip.kind is Kind.FLOOD and set(step.trip.excerpt) == {"!"}
    return step.failure is not None and request.grammar_bound and not bangs


def may_fetch(request: Request) -> bool:
    """Whether the engine may have had to fetch a URL, which can fail or hang through no fault of its own."""
    chat = request.body
    holders = [*_listed(chat.get("messages")), chat.get("query"), chat.get("documents")]
    parts = [part for each in holders if isinstance(each, dict) for part in _listed(each.get("content"))]
    return any(map(_links_out, parts))


def _is_harmless(name: str, value: object) -> bool:
    if value is None or name in _HARMLESS:
        return True
    if name in _USUAL_RANGES:
        low, high = _USUAL_RANGES[name]
        return isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high
    return value is True if name in _ON_BY_DEFAULT else not value


def _links_out(part: object) -> bool:
    links = [link for key, link in part.items() if key.endswith("url")] if isinstance(part, dict) else []
    urls = [link.get("url") if isinstance(link, dict) else link for link in links]
    return any(not (isinstance(url, str) and url.startswith("data:")) for url in urls)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
