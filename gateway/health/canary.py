"""Short generations, and what their text says about a replica."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from gateway.config import Settings
from gateway.failure import Cause, Failure, Trait
from gateway.fleet.standing import CanaryKind, Result, Standing
from gateway.health import copy_test, deep
from gateway.health.ask import CanaryOutput, ask
from gateway.json import Json
from gateway.request import CHAT_PATH, COMPLETIONS_PATH, EMBEDDINGS_PATH
from gateway.telemetry import AttemptReport, Place
from gateway.upstream import Client, Target

TOKENS = 256
"""The guard needs this many to see drift. A sound answer ends sooner, unless its model thinks."""
ROUTINE_TOKENS = 128
"""The guard needs this many to see a loop, or salad that starts late."""
TOOL_TOKENS = 512
TEMPLATE_TOKENS = 96
"""Room for a deep canary's question and its chat template."""

_WEATHER = {
    "name": "get_weather",
    "description": "Gives the weather in a city at this moment.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
TOOL_QUESTION = "What is the weather in Lisbon at this moment? Call get_weather to find out."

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
    kind: CanaryKind = CanaryKind.CHAT
    """What a failure shows. Any canary that hangs or floods shows what a chat canary would."""
    depth: int = 0

    @property
    def cause(self) -> Cause | None:
        return self.attempt.failure.cause if self.attempt.failure else None

    @property
    def refused(self) -> bool:
        """The engine says that this model cannot be asked this way."""
        return self.cause in (Cause.REJECTED, Cause.NO_ROUTE)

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
    tokens: int = TOKENS

    async def chat(self, notes: str = "") -> Canary:
        """A model that has no chat template is asked for a completion."""
        question = f"Request {secrets.token_hex(4)}. {notes}Explain in a few sentences {next(_TOPICS)}."
        canary = self._judge(await self._ask(CHAT_PATH, {"messages": _said(question), "max_tokens": self.tokens}))
        if canary.refused:
            body = {"prompt": f"{question}\nAnswer:", "max_tokens": self.tokens}
            canary = self._judge(await self._ask(COMPLETIONS_PATH, body))
        return canary

    async def copy(self, words: Sequence[str]) -> Canary:
        body = {"prompt": copy_test.prompt(words, secrets.token_hex(4)), "max_tokens": copy_test.TOKENS}
        asked = await self._ask(COMPLETIONS_PATH, body, guarded=False)  # the right answer is a loop
        if asked.step.failure is None and (score := copy_test.score(words, asked.text)) < copy_test.PASS_MARK:
            kind = CanaryKind.CHAT if asked.text.endswith("!!!") else CanaryKind.COPY
            return _failed(asked, f"copied only {score} of {len(words)} words", kind)
        return self._judge(asked)

    async def tool(self) -> Canary:
        """Its words never change, so that a model which has passed once does not miss by chance."""
        tools = [{"type": "function", "function": _WEATHER}]
        body: Json = {"messages": _said(TOOL_QUESTION), "tools": tools, "max_tokens": TOOL_TOKENS}
        if self.target.server.engine.takes_salt:
            body["cache_salt"] = secrets.token_hex(8)
        asked = await self._ask(CHAT_PATH, body)
        if asked.step.failure:
            return self._judge(asked)
        if _WEATHER["name"] in asked.calls:
            return Canary(asked.step, Result.PASSED)
        if asked.step.tokens >= TOOL_TOKENS:
            return replace(_failed(asked, "was still thinking at the token limit"), result=Result.INCONCLUSIVE)
        return _failed(asked, "did not call a tool that the question needs", CanaryKind.TOOL)

    async def deep(self, depth: int) -> Canary:
        """A chat canary after `depth` tokens of notes. Only a flood or salad fails it."""
        sender = replace(self, first_token_seconds=self.settings.timeouts.first_token, tokens=ROUTINE_TOKENS)
        room = (self.target.card.context or depth + ROUTINE_TOKENS + TEMPLATE_TOKENS) - ROUTINE_TOKENS - TEMPLATE_TOKENS
        for share in (1, 0.9, 0.6):  # some vocabularies spend more than one token on a word
            canary = await sender.chat(f"Notes: {deep.notes(int(min(depth, room) * share))}\n\nSet those aside. ")
            if canary.cause is not Cause.OVERFLOW:
                break
        if canary.cause in (Cause.FLOOD, Cause.SALAD):
            return Canary(canary.attempt, Result.FAILED, CanaryKind.DEEP, depth)
        wrote_words = canary.cause in (None, Cause.LOOP, Cause.DRIFT)
        return Canary(canary.attempt, Result.PASSED if wrote_words else Result.INCONCLUSIVE)

    async def embedding(self) -> Canary:
        asked = await self._ask(EMBEDDINGS_PATH, {"input": f"Request {secrets.token_hex(4)}: {next(_TOPICS)}."})
        if asked.step.failure is None:
            return Canary(asked.step, Result.PASSED)
        if asked.step.failure.cause is Cause.NULL_VECTOR:
            return Canary(asked.step, Result.FAILED, CanaryKind.EMBEDDING)
        return self._judge(asked)

    async def _ask(self, path: str, body: Json, *, guarded: bool = True) -> CanaryOutput:
        timeouts = self.settings.timeouts.model_copy(update={"first_token": self.first_token_seconds})
        settings, request_id = replace(self.settings, timeouts=timeouts), f"canary-{secrets.token_hex(4)}"
        body = body if path == EMBEDDINGS_PATH else body | {"temperature": 0}
        return await ask(self.client, self.target, self.place, path, body, settings, request_id, guarded=guarded)

    def _judge(self, asked: CanaryOutput) -> Canary:
        failure, wrote = asked.step.failure, (asked.text + asked.reasoning).strip()
        if failure is None:
            return Canary(asked.step, Result.PASSED) if wrote else _failed(asked, "wrote nothing")
        # If others got text meanwhile, the canary was only waiting behind them.
        queued = failure.cause is Cause.STALL and not wrote and self.target.server.last_output > asked.started
        return Canary(asked.step, Result.FAILED if failure.has(Trait.CANARY) and not queued else Result.INCONCLUSIVE)


def _said(question: str) -> list[Json]:
    return [{"role": "user", "content": question}]


def _failed(asked: CanaryOutput, message: str, kind: CanaryKind = CanaryKind.CHAT) -> Canary:
    return Canary(replace(asked.step, failure=Failure(Cause.DOUBT, message), output=asked.text), Result.FAILED, kind)
