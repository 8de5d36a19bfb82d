"""Stored responses. Each is kept with its whole conversation, so it outlives the responses that it followed."""

from typing import Any

from gateway.apis import RESPONSES
from gateway.config.schema import Responses
from gateway.failure import Cause, Refusal
from gateway.json import Json, dumps, loads
from gateway.server.body import MEGABYTE, Buffers
from gateway.server.parse import parse_body
from gateway.state import Address, State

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
        if previous:
            if (text := await self._find(previous)) is None:
                problem = f"Previous response with id {_shown(previous)} not found."
                raise Refusal(Cause.UNKNOWN_RESPONSE, problem, "previous_response_id")
            # It is as much a part of the request as if the client had sent it, so the same limits hold.
            buffers.add(len(text))
            earlier = await parse_body(text, RESPONSES.path)
            body["input"] = [*earlier["input"], *map(_as_input, earlier["output"]), *_items(body.get("input"))]

    async def save(self, body: Json, response: Json) -> None:
        text = dumps(response | {"input": _items(body.get("input"))})
        address = Address(self._owner, response["id"])
        await self._state.store(address, text, self._config.keep_for, int(self._config.max_mb_per_key * MEGABYTE))

    async def get(self, response_id: str) -> Json:
        response: Json = loads(await self._require(response_id))
        del response["input"]
        return response

    async def delete(self, response_id: str) -> None:
        await self._require(response_id)
        await self._state.erase(Address(self._owner, response_id), self._config.keep_for)

    async def _require(self, response_id: str) -> bytes:
        if (text := await self._find(response_id)) is None:
            why = "" if self._config.keep_for else " This gateway stores none, since responses.keep_for is 0."
            raise Refusal(Cause.NOT_FOUND, f"Response with id {_shown(response_id)} not found.{why}")
        return text

    async def _find(self, response_id: object) -> bytes | None:
        if self._config.keep_for and isinstance(response_id, str) and len(response_id) <= MAX_ID_CHARS:
            return await self._state.fetch(Address(self._owner, response_id))
        return None


def _items(given: Any) -> list[Any]:
    if not isinstance(given, str | list | None):
        raise Refusal(Cause.INVALID_REQUEST, "`input` must be text or a list of items.", "input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []


def _as_input(item: Json) -> Json:
    """Engines write nulls that they do not accept back."""
    return {key: value for key, value in item.items() if value is not None}


def _shown(response_id: object) -> str:
    return repr(str(response_id)[:MAX_ID_CHARS])
