"""The room that a prompt leaves in the context, for a request whose token limit would pass it."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

from gateway.failure import Cause, Failure, Refusal
from gateway.json import Json, count_in, dumps, loads
from gateway.mend import Mend
from gateway.request import TOKENIZE_PATH, Request
from gateway.upstream.client import NETWORK_ERRORS, Client
from gateway.upstream.mends import mended
from gateway.upstream.plan import Plan
from gateway.upstream.server import Server, Target

LEAST_ROOM = 1024
"""With less, an agent is better served by the overflow error, which makes it compact its history."""
COUNT_SECONDS = 30
MAX_PAGE_BYTES = 2**25
"""The count comes with every token's id."""
FEWEST_BYTES_PER_TOKEN = 2

_ABOUT_LIMIT = re.compile(r"max_tokens|max_completion_tokens|\d output tokens|(for|in) the completion")
_CONTEXT = re.compile(r"(?:context length (?:is|of) |max_model_len=|supports at most )(\d{1,9})")
# "at least P input tokens" is not among these: vLLM stops counting one token past what would fit.
_PROMPT = re.compile(r"request has (\d{1,9}) input tokens|(\d{1,9}) (?:tokens from the input|in the messages)")


class Room:
    """One request's search for a token limit that fits. It is used only when no replica has a larger context."""

    def __init__(self, client: Client, request: Request) -> None:
        self._client = client
        self._request = request
        self._found: dict[Server, int] = {}

    async def before(self, target: Target, shown: bool) -> int | None:
        """The lower limit for the whole answer that the next attempt needs, if any."""
        if found := self._found.pop(target.server, None):
            return found
        context: int | None = target.server.recall(target.card.name, Mend.TOKEN_LIMIT)
        limit, body = self._request.token_limit, self._request.body
        # A wrong guess that it fits costs only another refusal.
        if shown or not context or not limit or limit + len(dumps(body)) / FEWEST_BYTES_PER_TOKEN <= context:
            return None
        prompt = await self._count(target, mended(body, target)[0] | {"model": target.card.name})
        return context - prompt if prompt and LEAST_ROOM <= context - prompt < limit else None

    async def after(self, overflow: Failure, target: Target, sent: Plan, spent: int) -> Failure:
        """The overflow is mended if a lower limit would do. `spent` is the tokens that the client has already."""
        said, limit, least = overflow.engine_message, sent.token_limit or 0, 1 if spent else LEAST_ROOM
        if limit <= least or not _ABOUT_LIMIT.search(said):
            return overflow
        context = _number(_CONTEXT, said) or target.card.context
        prompt = _number(_PROMPT, said) or await self._count(target, sent.body)
        if context and prompt and context - prompt < limit:
            target.server.remember(target.card.name, Mend.TOKEN_LIMIT, context)
            room = context - prompt
        else:  # With no count that explains the refusal, halving finds at least half of the room.
            room = max(min(limit // 2, context or limit), least)
        if room < least:
            return overflow
        self._found[target.server] = spent + room
        return replace(overflow, cause=Cause.MENDED)

    async def _count(self, target: Target, body: Json) -> int | None:
        server, connect = target.server, self._request.settings.timeouts.connect
        question = dumps(server.engine.to_tokenize(body))
        with suppress(Refusal, ValueError, *NETWORK_ERRORS):
            async with asyncio.timeout(COUNT_SECONDS):
                _, page = await self._client.fetch(
                    server, TOKENIZE_PATH, question, connect=connect, limit=MAX_PAGE_BYTES
                )
            return count_in(loads(page), "count")
        return None


def _number(pattern: re.Pattern[str], said: str) -> int | None:
    return int(found[found.lastindex or 0]) if (found := pattern.search(said)) else None
