"""The ways in which engines report trouble, each read into a `Failure`. A proxy may front any of them."""

import re
from typing import Any

import orjson

from gateway.answer.events import Finish
from gateway.failure import Cause, Failure
from gateway.json import dig

MAX_MESSAGE_CHARS = 4000
MAX_PARAM_CHARS = 200

_OVERFLOW = re.compile(
    r"context (length|size|window)|maximum (model|allowed) length|max_model_len|tokens is too large", re.IGNORECASE
)
# An engine that has faulted also says "try again later", so those words prove nothing.
_BUSY = re.compile(
    r"queue is full|queue full|too many (queued|waiting|concurrent)|at capacity|engine is currently busy|server busy"
    r"|token backlog limit|aborted by a higher priority request|waiting timeout reached",
    re.IGNORECASE,
)
_PRIORITY_DISABLED = "Using priority is disabled"
_LACKS_API = re.compile(r"does not support .*API")
# The patterns that blame a backend are anchored, because an engine's message may quote the client's own words.
_UNKNOWN_MODEL = re.compile(r"^(the )?model\b.*(does not exist|not found)", re.IGNORECASE)
# vLLM calls both of these a bad request: logprobs that are NaN, and (in 0.10) an engine that has died.
_ENGINES_OWN_FAULT = re.compile(r"^Out of range float values are not JSON compliant|^EngineCore encountered an issue")

_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "BadRequestError": 400,
    "invalid_prompt": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 429,
}
_ABORTED = Failure(Cause.BAD_RESPONSE, "aborted the answer")
# These arrive in a clean-looking 200, but the answer is not whole.
_FAILED_FINISHES = {
    "abort": _ABORTED,
    "server_interrupted": _ABORTED,
    "error": Failure(Cause.SERVER_ERROR, "ended the answer with an error"),
    "repetition": Failure(Cause.LOOP, "stopped the answer for repeating itself"),
}
_NAN = Failure(Cause.SERVER_ERROR, "stopped the answer because its logits were NaN")


def from_response(status: int, body: bytes) -> Failure:
    """The meaning of a response that is not a success."""
    try:
        data = orjson.loads(body)
    except orjson.JSONDecodeError:
        data = None
    failure = _classify(status, (data.get("error") or data) if isinstance(data, dict) else None)
    # No engine writes HTML. Of what a proxy in between may refuse, only the body's size is the client's doing.
    if failure.is_clients_mistake and status != 413 and body.lstrip().startswith(b"<"):
        return Failure(Cause.BAD_RESPONSE, f"answered with a web page (status {status}); check its url")
    return failure


def from_event(error: Any) -> Failure:
    """The meaning of an error that came inside a 200."""
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return _classify(code, error)
    said = _message(error)
    unlabelled = 400 if _OVERFLOW.search(said) else 500
    return _classify(_STATUS_OF_TYPE.get(str(fields.get("type") or code), unlabelled), error)


def from_finish(finish: Finish) -> Failure | None:
    return _NAN if finish.stop == "NaN happened" else _FAILED_FINISHES.get(finish.reason)


def _message(error: Any) -> str:
    found = ((error.get("message") or error.get("detail")) if isinstance(error, dict) else error) or ""
    try:
        said = found if isinstance(found, str) else orjson.dumps(found).decode()
    except orjson.JSONEncodeError:  # nested too deeply
        return ""
    if len(said) <= MAX_MESSAGE_CHARS:
        return said
    # Cut between words, because half of a quoted key could not be found and redacted.
    return said[:MAX_MESSAGE_CHARS].rsplit(" ", 1)[0] + " ..."


def _is_about_the_request(status: int, said: str, error: Any) -> bool:
    """Whether a 5xx is the client's mistake. vLLM answers 501 to whatever in a request it has not implemented."""
    unimplemented = status == 501 and dig(error, "type") == "NotImplementedError" and not _LACKS_API.search(said)
    return unimplemented or (status == 503 and said.startswith(_PRIORITY_DISABLED))


def _classify(status: int, error: Any) -> Failure:
    said = _message(error)
    if status in (401, 403):
        return Failure(Cause.MISCONFIGURED, f"refused the gateway's key (status {status}); check its api_key")
    if status == 429 or (status == 503 and _BUSY.search(said)):
        return Failure(Cause.BUSY, "is too busy", said)
    if status == 404 and _UNKNOWN_MODEL.search(said):
        return Failure(Cause.MISCONFIGURED, "no longer serves a model that it listed", said)
    if _is_about_the_request(status, said, error):
        return Failure(Cause.REJECTED, f"refused the request (status {status})", said, 400)
    if status in (405, 501) or (status == 404 and said in ("", "Not Found", "File Not Found")):
        return Failure(Cause.NO_ROUTE, "does not have this route", engine_status=status)
    if isinstance(error, dict) and error.get("type") == "exceed_context_size_error":  # a 500 in some llama.cpp builds
        return Failure(Cause.OVERFLOW, "refused the request (status 400)", said or "The context is too small.", 400)
    if status >= 500 or status == 408 or _ENGINES_OWN_FAULT.search(said):
        return Failure(Cause.SERVER_ERROR, f"reported an error (status {status})", said, status)
    if status < 400:
        note = "; redirects are not followed" if status >= 300 else ""
        return Failure(Cause.BAD_RESPONSE, f"answered with status {status}{note}")
    param = error.get("param") if isinstance(error, dict) else None
    param = param[:MAX_PARAM_CHARS] if isinstance(param, str) else None
    said = said or f"The backend, or a proxy before it, refused the request with status {status} and gave no reason."
    cause = Cause.OVERFLOW if _OVERFLOW.search(said) else Cause.REJECTED
    return Failure(cause, f"refused the request (status {status})", said, status, param)
