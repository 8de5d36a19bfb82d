"""Chat's logprobs, as Responses gives them: only for the tokens of a message's text."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from gateway.answer.events import Event
from gateway.json import Json, dig


def logprobs_in(event: Event) -> Iterator[Json]:
    for choice in dig(event.data, "choices") or ():
        for entry in _entries(dig(choice, "logprobs", "content")):
            yield _token(entry) | {"top_logprobs": [_token(other) for other in _entries(entry.get("top_logprobs"))]}


def spelling(text: str, logprobs: Sequence[Json]) -> Sequence[Json]:
    """Those that spell the text. An engine gives them for reasoning, markup and calls too, in the same list."""
    tokens, wanted = [bytes(entry["bytes"]) for entry in logprobs], text.encode()
    if (start := b"".join(tokens).rfind(wanted)) < 0:
        return logprobs
    spans = zip(logprobs, tokens, accumulate(map(len, tokens)), strict=True)
    return [entry for entry, token, end in spans if end > start and end - len(token) < start + len(wanted)]


def _entries(given: Any) -> list[Json]:
    return [entry for entry in given if isinstance(dig(entry, "token"), str)] if isinstance(given, list) else []


def _token(entry: Json) -> Json:
    """Chat allows a null where this API needs bytes, and JSON has no minus infinity, so engines send a null for it."""
    logprob = -9999.0 if entry.get("logprob") is None else entry["logprob"]
    return {"token": entry["token"], "logprob": logprob, "bytes": entry.get("bytes") or list(entry["token"].encode())}
