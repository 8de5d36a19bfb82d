"""How an attempt's request goes up: on which route, streamed or not, and with what in its body. No I/O."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from hashlib import sha256

from gateway.answer.join import extended
from gateway.answer.resume import CloseThought, Continue, Redo, Start
from gateway.engines.template import Template
from gateway.json import Json, dig, whole_number
from gateway.mend import Mend
from gateway.request import COMPLETIONS_PATH, JSON_GRAMMARS, LIMIT_KEYS, Headers, Request, with_thinking
from gateway.upstream.mends import mended
from gateway.upstream.server import Target

MAX_SALT_CHARS = 128
"""vLLM refuses a longer one."""
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")


@dataclass(frozen=True, slots=True)
class Approach:
    """What the attempts so far mean for the next."""

    patient: bool = False
    patient_with_salad: bool = False
    resamples: bool = False
    closes_thought: bool = False
    """The loop was in reasoning, so the thought is closed in place of other sampling."""
    follows_doubt: bool = False
    """Show nothing until the end: if this attempt fails, the client gets the earlier, doubtful answer."""
    canary: bool = False
    salt: str | None = None
    """A cache salt of the gateway's own."""
    room: int | None = None
    """A lower limit for the whole answer, where the client's would pass the context."""
    headers: Headers | None = None
    """In place of the caller's, where the attempt has a trace context of its own."""


@dataclass(frozen=True, slots=True)
class Plan:
    path: str
    body: Json
    headers: Headers
    streamed: bool
    token_limit: int | None
    mends: Sequence[Mend] = ()
    capped: bool = False
    """The token limit is the gateway's own, so an answer that reaches it is no answer."""
    strict: bool = False
    """The gateway has asked for tools to be strict."""


def limit_of(request: Request, target: Target) -> int | None:
    """The token limit of the whole answer. Some engines give a completion one that its client did not set."""
    unset = request.route.path == COMPLETIONS_PATH and "max_tokens" not in request.body
    return target.server.engine.completion_limit if unset else request.token_limit


def plan(request: Request, target: Target, start: Start, approach: Approach, limit: int | None, redo: Redo) -> Plan:
    route, engine, template = request.route, target.server.engine, target.template
    version = engine.version_of(target.version)
    path = next((path for path in route.served_by if not target.server.lacks(path)), route.path)
    body, mends = mended(request.body, target) if route.guarded or route.served_by else (request.body, [])
    if route.served_by and request.prefilled:
        body = _with_prefill_worded(body, template)
    body = _starting(body, start, template)
    if not isinstance(start, Continue) and start.without_thinking:
        mends.append(Mend.THINKING_OFF)
    elif isinstance(start, CloseThought):
        mends.append(Mend.CLOSED_THOUGHT)
    mends += [Mend.TOKEN_LIMIT] if approach.room else []

    limit = limit and limit - start.tokens
    capped = redo.most_tokens is not None and redo.most_tokens < (limit or target.card.context or math.inf)
    limit = redo.most_tokens if capped else limit
    if start.tokens or approach.room or capped:
        body = body | _reduced_limits(body, limit, start.tokens)
    if strict := bool(redo.strict) and engine.takes_strict:
        body = body | {"tools": [_made_strict(tool, redo.strict) for tool in body["tools"]]}
    if redo.without_tools:
        body = _without(body, _TOOL_FIELDS)
    if approach.resamples and not (approach.closes_thought and isinstance(start, CloseThought)):
        body = body | dict(request.settings.retry.sampling_after_loop or engine.mild_penalty)
    if approach.salt:
        body = body | {"cache_salt": _with_own(approach.salt, body.get("cache_salt"))}

    # Streaming parsers lose parts of calls that whole ones keep.
    streamed = redo.most_tokens is None and _streams(request, target, start)
    if request.streamed and not streamed:
        body = _without(body, ("stream", "stream_options"))
    body = engine.prepare(body, path, target.card, version, streamed)
    if streamed and route.guarded and engine.counts_cheaply(path, template, version, limit):
        body["stream_options"]["continuous_usage_stats"] = True
    headers = engine.headers(approach.headers or request.caller.headers, body, version)
    return Plan(path, body, headers, streamed, limit, mends, capped, strict)


def _starting(body: Json, start: Start, template: Template) -> Json:
    if isinstance(start, Continue):
        # A grammar would start again at the join. The whole is checked instead.
        return _without(extended(body, template.prefill(start.reasoning, start.prefix, body)) or body, JSON_GRAMMARS)
    if start.without_thinking:
        return with_thinking(body, on=False)
    if isinstance(start, CloseThought):
        return extended(body, template.prefill(start.reasoning, "", body)) or with_thinking(body, on=False)
    return body


def _streams(request: Request, target: Target, start: Start) -> bool:
    policy, engine = request.settings.model.upstream_streaming, target.server.engine
    if request.streamed or not request.route.guarded:
        return request.streamed
    # Unstreamed, vLLM's reasoning parsers may take all that follows a prefill for a thought.
    if isinstance(start, CloseThought) and not start.without_thinking:
        return True
    if policy != "auto":
        return policy == "always"
    mislabelled = request.prefilled and bool(request.route.served_by) and target.template.may_think
    has_budget = bool(request.thinking_budget)  # Only a stream can be stopped there.
    return mislabelled or has_budget or engine.streams_alike(request, engine.version_of(target.version))


def _without(body: Json, fields: Collection[str]) -> Json:
    return {key: value for key, value in body.items() if key not in fields}


def _made_strict(tool: Json, names: Collection[str]) -> Json:
    return tool | {"function": tool["function"] | {"strict": True}} if dig(tool, "function", "name") in names else tool


def _with_prefill_worded(body: Json, template: Template) -> Json:
    """A client of Messages or Responses does not know the engine, so its prefill is put in that engine's form."""
    *earlier, last = body["messages"]
    before = body | {"continue_final_message": False}
    return body | {"messages": [*earlier, template.prefill(last.get("reasoning") or "", last["content"], before)]}


def _with_own(salt: str, clients: object) -> str:
    """The client's salt stays part of it, or caches that the client meant to keep apart could merge."""
    joined = f"{clients or ''}{salt}"
    return joined if len(joined) <= MAX_SALT_CHARS else sha256(joined.encode(errors="replace")).hexdigest()


def _reduced_limits(body: Json, limit: int | None, spent: int) -> Json:
    keys = [key for key in LIMIT_KEYS if body.get(key) is not None] or LIMIT_KEYS[-1:]
    limits = dict.fromkeys(keys, limit) if limit is not None else {}
    if least := whole_number(body.get("min_tokens")):
        limits["min_tokens"] = max(least - spent, 0)
    return limits
