"""Stored responses. Each is kept with its whole conversation, so it outlives the responses that it followed."""

from typing import Any

from gateway.apis import RESPONSES
from gateway.apis.responses import record
from gateway.config.schema import Responses
from gateway.failure import Cause, Refusal
from gateway.json import Json, dumps, loads
from gateway.server.body import MEGABYTE, Buffers
from gateway.server.parse import parse_body
from gateway.state import Address, State
from gateway.threads import in_thread

MAX_ID_CHARS = 200


class StoredResponses:
    """Those of one key."""

    def __init__(self, state: State, config: Responses, key_name: str) -> None:
        self._state = state
        self._config = config
        self._owner = key_name

    async def expand(self, body: Json, buffers: Buffers) -> None:
        """Make a request whole, so that any replica can answer it."""
        store, previous = body.get("store"), body.get("previous_response_id")
        if not isinstance(store, bool | None):
            raise Refusal(Cause.INVALID_REQUEST, "`store` must be true or false.", "store")
        body["store"] = store is not False and self._config.keep_for > 0
        body["input"] = await self._resolved(record.items_in(body.get("input")), buffers)
        if previous:
            if (earlier := await self._load(previous, buffers)) is None:
                problem = f"Previous response with id {self._not_found(previous)}"
                raise Refusal(Cause.UNKNOWN_RESPONSE, problem, "previous_response_id")
            body["input"] = [*record.conversation(earlier), *body["input"]]

    async def save(self, body: Json, response: Json) -> None:
        text = dumps(response | {"input": body["input"]})
        address = Address(self._owner, response["id"])
        await self._state.store(address, text, self._config.keep_for, int(self._config.max_mb_per_key * MEGABYTE))

    async def get(self, response_id: str) -> Json:
        response: Json = loads(await self._require(response_id))
        del response["input"]
        return response

    async def input_items(self, response_id: str) -> list[Json]:
        text = await self._require(response_id)
        return await in_thread(lambda: record.input_items(loads(text)))

    async def delete(self, response_id: str) -> None:
        await self._require(response_id)
        await self._state.erase(Address(self._owner, response_id), self._config.keep_for)

    async def _resolved(self, items: list[Any], buffers: Buffers) -> list[Any]:
        """The items, each reference replaced by what it refers to.

        The newest is looked up first. Its response holds the conversation so far, so one read usually finds them all.
        """
        resolved, used = list(items), set()
        known: dict[str, Json] = {}
        for place in reversed(range(len(items))):
            if (wanted := record.referred_id(items[place])) is None:
                continue
            # A small body could otherwise grow without bound, by many references to one large item.
            if wanted in used:
                raise Refusal(Cause.INVALID_REQUEST, f"`input` refers to the item {_shown(wanted)} twice.", "input")
            if wanted not in known and (found := await self._load(record.response_of(wanted), buffers)):
                known |= {str(item["id"]): item for item in (*record.input_items(found), *found["output"])}
            if wanted not in known:
                raise Refusal(Cause.NOT_FOUND, f"Item with id {self._not_found(wanted)}", "input")
            resolved[place] = known[wanted]
            used.add(wanted)
        return resolved

    async def _load(self, response_id: object, buffers: Buffers) -> Json | None:
        """It is as much a part of the request as if the client had sent it, so the same limits hold."""
        if (text := await self._find(response_id)) is None:
            return None
        buffers.add(len(text))
        return await parse_body(text, RESPONSES.path)

    async def _require(self, response_id: str) -> bytes:
        if (text := await self._find(response_id)) is None:
            raise Refusal(Cause.NOT_FOUND, f"Response with id {self._not_found(response_id)}")
        return text

    async def _find(self, response_id: object) -> bytes | None:
        if self._config.keep_for and isinstance(response_id, str) and len(response_id) <= MAX_ID_CHARS:
            return await self._state.fetch(Address(self._owner, response_id))
        return None

    def _not_found(self, wanted: object) -> str:
        why = "" if self._config.keep_for else " This gateway stores none, since responses.keep_for is 0."
        return f"{_shown(wanted)} not found.{why}"


def _shown(wanted: object) -> str:
    return repr(str(wanted)[:MAX_ID_CHARS])
