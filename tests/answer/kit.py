"""The middle with no socket: an engine's bytes in, a client's bytes out."""

import json

from gateway import Config
from gateway.answer import Answer
from gateway.answer.checks import check
from gateway.engines import Card
from gateway.request import Caller
from gateway.upstream import Approach, Attempt, Server, Target
from tests.harness import PATHS, request_body

NAMES = {path: name for name, path in PATHS.items()}


def config(**sections):
    return Config.model_validate({"backends": {"a": {"url": "http://127.0.0.1:1", "engine": "vllm"}}, **sections})


def read(api, sections=None, **fields):
    return answer_to(api, sections, **fields).request


def answer_to(api, sections=None, **fields):
    tools = {"tools": fields.pop("tools")} if isinstance(fields.get("tools"), list) else {}
    return answer_for(api, request_body(NAMES[api.path], **fields) | tools, sections)


def answer_for(api, body, sections=None):
    request = api.read(body, config(**sections or {}).settings("sim"), Caller())
    return Answer(api.encoder(request, body))


def attempt_at(answer, **approach):
    target = Target(Server(config().backends["a"]), Card("sim", "vllm", None, None, {}))
    return Attempt(answer, target, "sim", Approach(**approach))


def frames(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def feed(attempt, *events):
    """The bytes that the client gets at once. An event may be bytes already."""
    stream = b"".join(event if isinstance(event, bytes) else frames(event) for event in events)
    return b"".join(attempt.feed(stream))


def close(attempt):
    draft = attempt.draft()
    return attempt.close(draft and check(draft))


def finish(attempt, *events):
    """All the bytes that the client gets from here on, if the attempt ends soundly."""
    sent = feed(attempt, *events) + close(attempt)
    assert attempt.failure is None
    return sent + attempt.answer.end(attempt.ending)


def chunk(text=None, finish=None, delta=None, **fields):
    delta = delta or ({} if text is None else {"content": text})
    return {"id": "x", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **fields}


def call_chunk(arguments, index=0, name=None):
    opening = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk(delta={"tool_calls": [{"index": index, **opening, "function": function}]})
