"""Short generations, and what their text says about a replica."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from gateway.config import Settings
from gateway.failure import Cause, Failure, Trait
from gateway.fleet.standing import Result, Standing
from gateway.health import copy_test
from gateway.health.ask import CanaryOutput, ask
from gateway.json import Json
from gateway.request import CHAT_PATH, COMPLETIONS_PATH
from gateway.telemetry import AttemptReport, Place
from gateway.upstream import Client, Target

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
    attempt: AttemptReport
    result: Result

    @property
    def refused(self) -> bool:
        """The engine says that this model does not write text this way."""
        failure = self.attempt.failure
        return failure is not None and failure.cause in (Cause.REJECTED, Cause.NO_ROUTE)

    @property
    def summary(self) -> str:
        return self.attempt.failure.message if self.attempt.failure else "gave a sound answer"


async def examine(standing: Standing, run: Callable[[bool], Awaitable[Canary]]) -> tuple[Result, Canary]:
    """Run canaries until they settle the matter. Gives the verdict, and the last of them.

    `run` is told whether a failure would settle it.
    """
    results: list[Result] = []
    while True:
        canary = await run(standing.verdict([*results, Result.FAILED]) is Result.FAILED)
        results.append(canary.result)
        if verdict := standing.verdict(results):
            return verdict, canary
        # A loop is worth another prompt; a backend that is busy or cannot be reached is not.
        if canary.result is Result.INCONCLUSIVE and not canary.attempt.trip:
            return Result.INCONCLUSIVE, canary


@dataclass(frozen=True, slots=True)
class CanarySender:
    """Each prompt has a fresh prefix, so that no cache answers it, whether that would hide a fault or repeat one."""

    client: Client
    target: Target
    place: Place
    settings: Settings
    first_token_seconds: float

    async def chat(self) -> Canary:
        """A model that has no chat template is asked for a completion."""
        question = f"Request {secrets.token_hex(4)}. Explain in a few sentences {next(_TOPICS)}."
        messages = [{"role": "user", "content": question}]
        canary = self._judge(await self._ask(CHAT_PATH, {"messages": messages, "max_tokens": TOKENS}))
        if canary.refused:
            canary = self._judge(
                await self._ask(COMPLETIONS_PATH, {"prompt": f"{question}\nAnswer:", "max_tokens": TOKENS})
            )
        return canary

    async def copy(self, words: Sequence[str]) -> Canary:
        body = {"prompt": copy_test.prompt(words, secrets.token_hex(4)), "max_tokens": copy_test.TOKENS}
        asked = await self._ask(COMPLETIONS_PATH, body, guarded=False)  # the right answer is a loop
        if asked.step.failure is None and (score := copy_test.score(words, asked.text)) < copy_test.PASS_MARK:
            return _failed(asked, f"copied only {score} of {len(words)} words")
        return self._judge(asked)

    async def _ask(self, path: str, body: Json, *, guarded: bool = True) -> CanaryOutput:
        timeouts = self.settings.timeouts.model_copy(update={"first_token": self.first_token_seconds})
        settings, request_id = replace(self.settings, timeouts=timeouts), f"canary-{secrets.token_hex(4)}"
        body = body | {"temperature": 0}
        return await ask(self.client, self.target, self.place, path, body, settings, request_id, guarded=guarded)

    def _judge(self, asked: CanaryOutput) -> Canary:
        failure, wrote = asked.step.failure, (asked.text + asked.reasoning).strip()
        if failure is None:
            return Canary(asked.step, Result.PASSED) if wrote else _failed(asked, "wrote nothing")
        # If others got text meanwhile, the canary was only waiting behind them.
        queued = failure.cause is Cause.STALL and not wrote and self.target.server.last_output > asked.started
        return Canary(asked.step, Result.FAILED if failure.has(Trait.CANARY) and not queued else Result.INCONCLUSIVE)


def _failed(asked: CanaryOutput, message: str) -> Canary:
    return Canary(replace(asked.step, failure=Failure(Cause.DOUBT, message), output=asked.text), Result.FAILED)
