import json

import pytest

from gateway.engines import errors
from gateway.failure import Cause
from tests.server.kit import captured, events_in


def from_message(status, message):
    return errors.from_response(status, json.dumps({"error": {"message": message}}).encode())


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_real_refusals(engine):
    causes = dict.fromkeys(("bad_json", "bad_param_type", "bad_param_value", "bad_schema", "bad_top_p"), Cause.REJECTED)
    causes |= {f"context_{api}": Cause.OVERFLOW for api in ("chat", "completion")}
    for case, cause in causes.items():
        failure = errors.from_response(*captured(engine, f"err_{case}")[1:])
        assert (failure.cause, failure.status) == (cause, 400), case
        assert failure.text == failure.engine_message != ""
    assert errors.from_response(*captured(engine, "err_wrong_key")[1:]).cause is Cause.MISCONFIGURED
    (event,) = [event for event in events_in(captured(engine, "err_bad_schema_stream")[2]) if "error" in event]
    assert errors.from_event(event["error"]).cause is Cause.REJECTED


def test_what_vllm_calls_a_bad_request_but_is_its_own_fault():
    assert errors.from_response(*captured("vllm", "err_unknown_model")[1:]).cause is Cause.MISCONFIGURED
    assert from_message(400, "Out of range float values are not JSON compliant: nan").cause is Cause.SERVER_ERROR
    assert errors.from_event({"code": 400, "message": "EngineCore encountered an issue."}).cause is Cause.SERVER_ERROR


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (404, "Response with id 'model does not exist' not found."),
        (400, "Bad value: Out of range float values are not JSON compliant"),
        (400, "Bad value: the queue is full"),
    ],
)
def test_a_clients_quoted_words_cannot_blame_a_backend(status, message):
    failure = from_message(status, message)
    assert (failure.cause, failure.status) == (Cause.REJECTED, status)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (429, b"", Cause.BUSY),
        (503, b'{"object": "error", "message": "The request queue is full."}', Cause.BUSY),
        (503, b"", Cause.SERVER_ERROR),
        (408, b"", Cause.SERVER_ERROR),
        (404, b'{"detail": "Not Found"}', Cause.NO_ROUTE),
        (405, b'{"detail": "Method Not Allowed"}', Cause.NO_ROUTE),
        (404, b"<html>", Cause.NO_ROUTE),
        (400, b"\n<html>", Cause.BAD_RESPONSE),
        (413, b"<html>", Cause.REJECTED),
        (422, b'{"detail": [{"msg": "Field required"}]}', Cause.REJECTED),
        (307, b"", Cause.BAD_RESPONSE),
    ],
)
def test_statuses(status, body, cause):
    failure = errors.from_response(status, body)
    assert failure.cause is cause
    assert "<html>" not in failure.text


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ({"code": 503, "type": "SERVICE_UNAVAILABLE", "message": "The request queue is full."}, Cause.BUSY),
        ({"type": "overloaded_error"}, Cause.BUSY),
        ({"type": "invalid_request_error", "message": "No."}, Cause.REJECTED),
        ({"code": "server_error", "message": "longer than the model's context length"}, Cause.OVERFLOW),
        ({"type": "internal_error"}, Cause.SERVER_ERROR),
        ({"code": 200}, Cause.SERVER_ERROR),
        ("broken", Cause.SERVER_ERROR),
        (None, Cause.SERVER_ERROR),
    ],
)
def test_errors_inside_a_200(error, cause):
    assert errors.from_event(error).cause is cause


def test_an_engines_words_are_bounded_and_kept_out_of_the_logged_message():
    failure = errors.from_event({"code": 400, "message": "prompt " * 10_000, "param": "p" * 10_000})
    assert failure.engine_message.endswith("prompt ...")
    assert len(failure.engine_message) < errors.MAX_MESSAGE_CHARS + 5
    assert len(failure.param) == errors.MAX_PARAM_CHARS
    assert "prompt" not in failure.message
    assert errors.from_event({"code": 400, "param": {}}).param is None
