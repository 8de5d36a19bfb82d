"""How an attempt's request goes up: on which route, streamed or not, and with what in its body. No I/O."""

from dataclasses import dataclass, replace

from gateway.answer.join import extended
from gateway.answer.transcript import Afresh, Continue
from gateway.apis import CHAT
from gateway.apis.translation import with_one_system_message
from gateway.engines import errors
from gateway.engines.base import Headers
from gateway.failure import Cause, Failure
from gateway.json import Json, whole_number
from gateway.request import JSON_GRAMMARS, Request, Route
from gateway.upstream.server import Target


@dataclass(frozen=True, slots=True)
class Approach:
    """What the attempts so far mean for the next."""

    patient: bool = False
    patient_with_salad: bool = False
    resamples: bool = False
    holds_all: bool = False
    """A doubtful answer is in reserve, which this one can replace only whole."""
    keeps_store: bool = False
    """The engine's own route would store the answer, and nothing else will."""
    canary: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    path: str
    body: Json
    headers: Headers
    streamed: bool
    translated: bool
    token_limit: int | None


def route_for(request: Request, target: Target, approach: Approach) -> str | None:
    """The route of an attempt that starts afresh. None if only a route that this replica lacks could take it."""
    own, server = request.api.path, target.server
    if not request.api.translations or target.upstream_api == "native":
        return own
    version = server.engine.version_of(target.version)
    has_own = target.upstream_api == "auto" and not (server.lacks(own) or server.engine.lacks(own, version))
    if request.untranslatable:
        return own if has_own else None
    # The engines' other routes ignore sampling fields that are not their API's.
    suits = not (request.prefers_chat or server.engine.loses_data(request, version))
    if has_own and not approach.resamples and (approach.keeps_store or suits):
        return own
    return next((path for path in request.api.translations if not server.lacks(path)), CHAT.path)


def plan(request: Request, target: Target, start: Afresh | Continue, approach: Approach, own_fields: Json) -> Plan:
    """`own_fields` are for a request that goes to its API's own route."""
    engine, own = target.server.engine, request.api.path
    version = engine.version_of(target.version)
    continues = isinstance(start, Continue)
    path = CHAT.path if continues and request.api.translations else route_for(request, target, approach) or own
    body = request.body | own_fields if path == own else engine.translated(request.chat, version)
    if path != own and target.server.lacks(_later_system(target)):
        body = with_one_system_message(body)
    if isinstance(start, Continue):
        body = extended(body, engine.prefill(start.reasoning, start.prefix)) or body
        # A grammar would start again at the join. The whole is checked instead.
        body = {key: value for key, value in body.items() if key not in JSON_GRAMMARS}
    limit = request.token_limit and request.token_limit - start.tokens
    if start.tokens:
        body = body | _reduced_limits(body, CHAT if path != own else request.api, limit, start.tokens)
    if approach.resamples:
        body = body | dict(request.settings.retry.sampling_after_loop or engine.mild_penalty)
    policy = request.settings.model.upstream_streaming
    streamed = request.streamed or (
        request.api.guarded
        and (policy == "always" or (policy == "auto" and engine.streams_alike(request, path, version)))
    )
    body = engine.prepare(body, path, target.card, version, streamed)
    return Plan(path, body, engine.headers(request.headers, body, version), streamed, path != own, limit)


def learn_from(failure: Failure, request: Request, target: Target, sent: Plan) -> Failure:
    """If the same replica may take the request in another form, remember that, and say so in the failure."""
    if failure.cause is Cause.NO_ROUTE and request.api.translations and target.upstream_api != "native":
        lack = sent.path if sent.path != CHAT.path else None
    elif sent.translated and errors.is_about_system_message(failure):
        lack = _later_system(target) if with_one_system_message(sent.body) != sent.body else None
    else:
        lack = None
    if lack is None:
        return failure
    target.server.note_lack(lack)
    return replace(failure, cause=Cause.NEEDS_CHAT)


def _later_system(target: Target) -> str:
    return f"later system messages for {target.card.name}"


def _reduced_limits(body: Json, api: Route, limit: int | None, spent: int) -> Json:
    keys = [key for key in api.limit_keys if body.get(key) is not None] or api.limit_keys[-1:]
    limits = dict.fromkeys(keys, limit) if limit is not None else {}
    if least := whole_number(body.get("min_tokens")):
        limits["min_tokens"] = max(least - spent, 0)
    return limits
