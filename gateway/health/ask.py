"""A short generation of the gateway's own, such as a canary."""

from dataclasses import dataclass, replace

from gateway.answer import Answer
from gateway.answer.encoder import Encoder
from gateway.answer.events import CONTENT, REASONING, text_of
from gateway.config import Settings
from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.request import EMBEDDINGS_PATH, Caller, Request, Route
from gateway.telemetry import AttemptReport, Place
from gateway.upstream.attempt import Attempt
from gateway.upstream.client import Client
from gateway.upstream.plan import Approach
from gateway.upstream.server import Target
from gateway.upstream.transfer import Transfer

MAX_ANSWER_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class CanaryOutput:
    step: AttemptReport
    started: float
    """By `time.monotonic`."""
    text: str
    reasoning: str
    calls: list[str]
    """The names of the tools that it called. These three hold what came, even if the attempt failed."""


async def ask(
    client: Client,
    target: Target,
    place: Place,
    path: str,
    body: Json,
    settings: Settings,
    request_id: str,
    *,
    guarded: bool = True,
) -> CanaryOutput:
    """One attempt, streamed from the engine. If `guarded`, it is judged as a short answer. Nothing is in doubt."""
    settings = replace(settings, model=settings.model.model_copy(update={"upstream_streaming": "always"}))
    caller = Caller(mode="enforce" if guarded else "disabled", headers=[(b"x-request-id", request_id.encode())])
    route = Route(path, guarded=path != EMBEDDINGS_PATH, pooling=path == EMBEDDINGS_PATH)
    request = Request(route, {"model": target.card.name} | body, settings, caller)
    attempt = Attempt(Answer(Encoder(request)), target, target.card.name, Approach(canary=True), record=True)
    transfer = Transfer(client, attempt, _discard, _reserve)
    await transfer.run()
    deltas = attempt.judge.recorded or ()
    text, reasoning = text_of(deltas, CONTENT), text_of(deltas, REASONING)
    calls = [delta.opens.name for delta in deltas if delta.opens]
    return CanaryOutput(transfer.report(place), transfer.started, text, reasoning, calls)


def _reserve(size: int) -> None:
    if size > MAX_ANSWER_BYTES:
        raise Refusal(Cause.BAD_RESPONSE, "sent far more than was asked for")


async def _discard(data: bytes) -> None:
    pass
