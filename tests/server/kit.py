"""What the tests of the HTTP edge share."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

from gateway.simulator import HttpError
from tests.harness import PATHS, QUESTION, Got, clients_requests, request_body

CAPTURES = Path(__file__).parent.parent / "captures"
RELAYED = {
    "/v1/embeddings": {"input": ["high tide", "low tide"]},
    "/pooling": {"input": "tide"},
    "/classify": {"input": "moon"},
    **{path: {"query": path, "documents": ["moon", "tide"]} for path in ("/v1/rerank", "/v2/rerank", "/rerank")},
    **{path: {"text_1": path, "text_2": ["moon", "tide"]} for path in ("/v1/score", "/score")},
    "/v1/messages/count_tokens": {"messages": [{"role": "user", "content": QUESTION}]},
    "/v1/responses/input_tokens": {"input": QUESTION},
    "/v1/responses/compact": {"input": QUESTION},
    "/tokenize": {"prompt": QUESTION},
    "/detokenize": {"tokens": []},
}
BODIES = {path: request_body(api, limit=5) for api, path in PATHS.items()} | {
    path: {"model": "sim", **body} for path, body in RELAYED.items()
}
"""A sound request for every route that takes JSON and goes to an engine."""


def strike(engine, fault, times=1):
    """Queue a fault that no canary can use up."""
    engine.fail(fault, times, when=lambda body: QUESTION in json.dumps(body))


def struck(engine):
    return [record.fault for record in clients_requests(engine) if record.fault]


def served(body, status=200):
    """The fault that makes an engine answer with these very bytes."""
    streamed = body.startswith((b"event:", b"data:", b":"))
    return HttpError(status, body=body, content_type="text/event-stream" if streamed else "application/json")


def captured(engine, case):
    """The request, status and response body that a real engine was recorded with."""
    (folder,) = CAPTURES.glob(f"{engine}-*")
    head, _, body = (folder / f"{case}.http").read_bytes().partition(b"\r\n\r\n")
    request = folder / f"{case}.request.json"
    return request.read_bytes() if request.exists() else b"", int(head.split()[1]), body


def events_in(stream):
    return [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


def stream_of(events):
    return b"".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)


def refusal(got, path=""):
    """The status and code of an error, once its shape is known to be that of the route's API."""
    if "/messages" in path:
        assert (got.body["type"], set(got.error)) == ("error", {"type", "message", "code"})
    else:
        assert set(got.error) == {"message", "type", "param", "code"}
    assert got.error["message"]
    return got.status, got.error["code"]


class Socket:
    """A connection to the gateway, for what HTTP clients refuse to send."""

    def __init__(self, reader, writer):
        self.reader = reader
        self.write = writer.write

    def begin(self, path, *headers, method="POST"):
        self.write("\r\n".join([f"{method} {path} HTTP/1.1", "host: 127.0.0.1", *headers, "", ""]).encode("latin-1"))

    async def response(self):
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        return Got.read(int(first.split()[1]), headers, await self.reader.readexactly(int(headers["content-length"])))


@asynccontextmanager
async def connected(rig):
    reader, writer = await rig.connect()
    try:
        yield Socket(reader, writer)
    finally:
        writer.transport.abort()


def arbitrary_json(random, words=(), depth=3):
    """Any JSON value, leaning to the words that the code under test looks for."""
    kind = random.randrange(5 if depth else 3)
    if kind == 3:
        return [arbitrary_json(random, words, depth - 1) for _ in range(random.randrange(3))]
    if kind == 4:
        return {
            random.choice([*words, ""]): arbitrary_json(random, words, depth - 1) for _ in range(random.randrange(4))
        }
    if kind == 2 and words:
        return random.choice(words)
    return random.choice(
        [None, True, False, 0, 1, 2, -1, 0.5, 2**63, -(2**63), 1e308, "", "7", "²", "\n\x00\u2028", "é"]
    )


def mutated(random, value, words=()):
    """A copy of a JSON value with one part of it, at any depth, replaced or removed."""
    if not value or not isinstance(value, dict | list) or random.random() < 0.2:
        return arbitrary_json(random, words)
    copy = value.copy()
    place = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if random.random() < 0.2:
        del copy[place]
    else:
        copy[place] = mutated(random, copy[place], words)
    return copy
