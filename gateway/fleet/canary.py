"""One short generation, and what its text says about the replica."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import cycle

from gateway.config import Settings
from gateway.failure import Cause, Trait
from gateway.fleet.standing import Result, Standing
from gateway.guard import Rules
from gateway.upstream import Attempt, Client, Target
from gateway.wire import CHAT, COMPLETIONS, Json

TOKENS = 48

_TOPICS = cycle(
    (
        "why the sea is salty",
        "how bread is made",
        "what a library is for",
        "why leaves fall in autumn",
        "how a bicycle stays upright",
        "where rain comes from",
        "what bees do all day",
    )
)


@dataclass(frozen=True, slots=True)
class Canary:
    attempt: Attempt
    result: Result

    @property
    def refused(self) -> bool:
        """The engine says that this model does not write text this way."""
        failure = self.attempt.failure
        return failure is not None and failure.cause in (Cause.REJECTED, Cause.NO_ROUTE)

    @property
    def summary(self) -> str:
        return self.attempt.failure.message if self.attempt.failure else "gave a sound answer"


async def examine(standing: Standing, run: Callable[[], Awaitable[Canary]]) -> tuple[Result, Canary]:
    """Run canaries until they settle the matter. Gives the verdict, and the last of them."""
    results = []
    while True:
        canary = await run()
        results.append(canary.result)
        if verdict := standing.verdict(results):
            return verdict, canary
        # A loop is worth another prompt; a backend that is busy or cannot be reached is not.
        if canary.result is Result.INCONCLUSIVE and canary.attempt.failure and not canary.attempt.reading.trip:
            return Result.INCONCLUSIVE, canary


async def run_canary(client: Client, target: Target, settings: Settings) -> Canary:
    """Chat first; then a completion, for a model that has no chat template."""
    # The fresh prefix keeps a cache from answering, whether that would hide a fault or repeat one.
    nonce = secrets.token_hex(4)
    question = f"Request {nonce}. Explain in a few sentences {next(_TOPICS)}."
    settings = replace(settings, model=settings.model.model_copy(update={"upstream_streaming": "auto"}))
    prompts: list[Json] = [{"messages": [{"role": "user", "content": question}]}, {"prompt": f"{question}\n"}]
    for dialect, prompt in zip((CHAT, COMPLETIONS), prompts, strict=True):
        call = dialect.read({"model": target.card.name, "max_tokens": TOKENS, "temperature": 0} | prompt, settings)
        attempt = Attempt(client, target, dialect.answer(call), target.card.name, Rules(short_answer=True))
        await attempt.run(_discard, [(b"x-request-id", f"canary-{nonce}".encode())])
        canary = Canary(attempt, _judge(attempt, target))
        if not canary.refused:
            break
    return canary


def _judge(attempt: Attempt, target: Target) -> Result:
    failure = attempt.failure
    if failure is None:
        return Result.PASSED if attempt.tally.outputs else Result.INCONCLUSIVE
    # If others got text meanwhile, the canary was only waiting behind them.
    queued = failure.cause is Cause.STALL and not attempt.tally.outputs and target.server.last_output > attempt.started
    return Result.FAILED if failure.has(Trait.CANARY) and not queued else Result.INCONCLUSIVE


async def _discard(data: bytes) -> None:
    pass
