"""How an attempt's request goes up: on which route, streamed or not, and with what in its body. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from gateway.answer.join import extended
from gateway.answer.transcript import Afresh, Continue
from gateway.engines.template import Template
from gateway.json import Json, whole_number
from gateway.mend import Mend
from gateway.request import COMPLETIONS_PATH, JSON_GRAMMARS, LIMIT_KEYS, Headers, Request
from gateway.upstream.mends import mended
from gateway.upstream.server import Target

MAX_SALT_CHARS = 128
"""vLLM refuses a longer one."""


@dataclass(frozen=True, slots=True)
class Approach:
    """What the attempts so far mean for the next."""

    patient: bool = False
    patient_with_salad: bool = False
    resamples: bool = False
    hold_everything: bool = False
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


def limit_of(request: Request, target: Target) -> int | None:
    """The token limit of the whole answer. Some engines give a completion one that its client did not set."""
    unset = request.route.path == COMPLETIONS_PATH and "max_tokens" not in request.body
    return target.server.engine.completion_limit if unset else request.token_limit


def plan(request: Request, target: Target, start: Afresh | Continue, approach: Approach, limit: int | None) -> Plan:
    route, engine = request.route, target.server.engine
    version = engine.version_of(target.version)
    path = next((path for path in route.served_by if not target.server.lacks(path)), route.path)
    template = target.template
    body, mends = mended(request.body, target) if route.guarded or route.served_by else (request.body, [])
    if route.served_by and request.prefilled:
        body = _with_prefill_worded(body, template)
    if isinstance(start, Continue):
        body = extended(body, template.prefill(start.reasoning, start.prefix, body)) or body
        # A grammar would start again at the join. The whole is checked instead.
        body = {key: value for key, value in body.items() if key not in JSON_GRAMMARS}
    mends += [Mend.TOKEN_LIMIT] if approach.room else []
    limit = limit and limit - start.tokens
    if start.tokens or approach.room:
        body = body | _reduced_limits(body, limit, start.tokens)
    if approach.resamples:
        body = body | dict(request.settings.retry.sampling_after_loop or engine.mild_penalty)
    if approach.salt:
        body = body | {"cache_salt": _with_own(approach.salt, body.get("cache_salt"))}
    policy = request.settings.model.upstream_streaming
    # Unstreamed, vLLM's reasoning parsers may take all that follows a prefill for a thought.
    labels_alike = not (request.prefilled and route.served_by and template.may_think)
    prefers_stream = engine.streams_alike(request, version) or not labels_alike
    streamed = request.streamed or (route.guarded and (policy == "always" or (policy == "auto" and prefers_stream)))
    body = engine.prepare(body, path, target.card, version, streamed)
    if streamed and route.guarded and engine.counts_cheaply(path, template, version, limit):
        body["stream_options"]["continuous_usage_stats"] = True
    headers = engine.headers(approach.headers or request.caller.headers, body, version)
    return Plan(path, body, headers, streamed, limit, mends)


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
