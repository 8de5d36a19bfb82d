import pytest

from gateway.apis import errors
from gateway.engines.errors import from_response
from gateway.failure import Cause, Failure
from tests.server.kit import captured


@pytest.mark.parametrize(
    ("cause", "openai_type", "anthropic_type"),
    [
        (Cause.INVALID_REQUEST, "invalid_request_error", "invalid_request_error"),
        (Cause.INVALID_KEY, "authentication_error", "authentication_error"),
        (Cause.UNKNOWN_MODEL, "invalid_request_error", "not_found_error"),
        (Cause.TOO_LARGE, "invalid_request_error", "request_too_large"),
        (Cause.QUEUE_FULL, "rate_limit_error", "rate_limit_error"),
        (Cause.FLOOD, "server_error", "api_error"),
        (Cause.NO_BACKEND, "server_error", "overloaded_error"),
        (Cause.STALL, "server_error", "timeout_error"),
    ],
)
def test_each_apis_shape(cause, openai_type, anthropic_type):
    failure, shared = Failure(cause, "Words.", param="n"), {"message": "Words.", "code": cause.code}
    assert errors.openai_shape(failure) == {"error": shared | {"type": openai_type, "param": "n"}}
    assert errors.anthropic_shape(failure) == {"type": "error", "error": shared | {"type": anthropic_type}}


@pytest.mark.parametrize(
    ("engine", "case", "opening"),
    [
        ("vllm", "err_context_chat", "prompt is too long: 2049 tokens > 2048 maximum. This model's"),
        ("sglang", "err_context_chat", "prompt is too long: 3031 tokens > 2048 maximum. The input"),
        ("vllm", "err_max_tokens_too_big", "max_tokens=100000 cannot"),  # no shorter prompt would help
        ("sglang", "err_max_tokens_too_big", "max_completion_tokens is too large"),
    ],
)
def test_a_real_overflow_in_anthropics_words(engine, case, opening):
    failure = from_response(*captured(engine, case)[1:])
    assert errors.anthropic_shape(failure)["error"]["message"].startswith(opening)
