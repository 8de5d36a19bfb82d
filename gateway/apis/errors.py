"""A `Failure`, written in each API's shape."""

import re

from gateway.failure import Cause, Failure
from gateway.json import Json

_TYPE_OF_STATUS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ONLY_THE_LIMIT = re.compile(r"max_\w*tokens ?(=\d+ cannot|is too large)")
_CONTEXT = re.compile(r"(?:context (?:length|size|window)|(?:model|allowed) length|max_model_len)\D{1,8}(\d{1,9})")
_NUMBER = re.compile(r"\d{1,9}")


def openai_shape(failure: Failure) -> Json:
    general = "server_error" if failure.status >= 500 else "invalid_request_error"
    kind = _TYPE_OF_STATUS.get(failure.status, general)
    return {"error": {"message": failure.text, "type": kind, "param": failure.param, "code": failure.cause.code}}


def anthropic_shape(failure: Failure) -> Json:
    own = {404: "not_found_error", 413: "request_too_large", 503: "overloaded_error", 504: "timeout_error"}
    general = "api_error" if failure.status >= 500 else "invalid_request_error"
    kind = (_TYPE_OF_STATUS | own).get(failure.status, general)
    message = f"{_too_long(failure.text)}. {failure.text}" if needs_shorter_prompt(failure) else failure.text
    return {"type": "error", "error": {"type": kind, "message": message, "code": failure.cause.code}}


def needs_shorter_prompt(failure: Failure) -> bool:
    """Whether an agent should compact its history. That is no cure where the token limit alone exceeds the context."""
    return failure.cause is Cause.OVERFLOW and not _ONLY_THE_LIMIT.match(failure.text)


def _too_long(said: str) -> str:
    """Anthropic's wording, which makes Claude Code compact. The sizes tell it by how much."""
    context, needed = _CONTEXT.search(said), max(map(int, _NUMBER.findall(said)), default=0)
    if context and needed > int(context[1]):
        return f"prompt is too long: {needed} tokens > {context[1]} maximum"
    return "prompt is too long"
