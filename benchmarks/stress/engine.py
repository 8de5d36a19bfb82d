"""An engine that says what a load tells it to, as vLLM would and as fast as it is read."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import cache
from itertools import islice

import orjson
from aiohttp import web

from gateway.simulator import right_answer

MODEL = "bench"
TEXTS = 8
EVENTS_A_WRITE = 100

_HEAD = b'{"id":"chatcmpl-%032x","object":"chat.completion.chunk","created":1798218069,"model":"bench"' % 1
_CHUNK = b'data: %b,"choices":[{"index":%%d,"delta":%%b,"logprobs":null,"finish_reason":%%b}]}\n\n' % _HEAD


@cache
def prose(tokens, number=0):
    return right_answer(f"Story {number} in {tokens} tokens").text_tokens[:tokens]


def text_deltas(tokens):
    return [orjson.dumps({"content": token}) for token in tokens]


def call_deltas(tokens):
    """One call, which writes the tokens to a file."""
    pieces = ['{"text": "', *(orjson.dumps(token)[1:-1].decode() for token in tokens), '"}']
    opening = {"id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}
    calls = [opening, *({"function": {"arguments": piece}} for piece in pieces)]
    return [orjson.dumps({"tool_calls": [{"index": 0, **call}]}) for call in calls]


def stream(choices, finish="stop"):
    """The bytes of a stream whose choices have these deltas, which take turns."""

    def events():
        for deltas in zip(*choices, strict=True):
            yield from (_CHUNK % (index, delta, b"null") for index, delta in enumerate(deltas))
        yield from (_CHUNK % (index, b"{}", orjson.dumps(finish)) for index in range(len(choices)))
        usage = orjson.dumps({"prompt_tokens": 10, "completion_tokens": sum(map(len, choices))})
        yield b'data: %b,"choices":[],"usage":%b}\n\ndata: [DONE]\n\n' % (_HEAD, usage)

    pending = events()
    return iter(lambda: b"".join(islice(pending, EVENTS_A_WRITE)), b"")


def whole(texts):
    messages = ({"role": "assistant", "content": text} for text in texts)
    choices = [{"index": index, "message": each, "finish_reason": "stop"} for index, each in enumerate(messages)]
    return [orjson.dumps({"id": "x", "object": "chat.completion", "model": MODEL, "choices": choices})]


def embeddings(count, width):
    vector = orjson.dumps([(number * 7919 % 1000 - 500) / 30_011 for number in range(width)])
    yield b'{"object":"list","model":"bench","data":['
    for index in range(count):
        yield b'%b{"index":%d,"object":"embedding","embedding":%b}' % (b"," * bool(index), index, vector)
    yield b'],"usage":{"prompt_tokens":%d,"total_tokens":%d}}' % (count, count)


class Engine:
    def __init__(self):
        self.url = ""
        self.says = lambda body: stream([text_deltas(prose(20))])
        """From a request's body to the pieces of its answer. A number among them is a pause, in seconds."""

    @asynccontextmanager
    async def running(self):
        handler = web.Server(self._handle, access_log=None, handler_cancellation=True)
        listener = await asyncio.get_running_loop().create_server(handler, "127.0.0.1", 0, backlog=4096)
        self.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            listener.close()

    async def _handle(self, request):
        if request.method == "GET":
            card = {"id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": 100_000_000}
            known = request.path in ("/v1/models", "/health")
            return web.json_response({"object": "list", "data": [card]}, status=200 if known else 404)
        if request.path.endswith("tokenize"):
            return web.Response(status=404)
        body = orjson.loads(await request.content.read())
        kind = "text/event-stream" if body.get("stream") else "application/json"
        response = web.StreamResponse(headers={"content-type": kind})
        await response.prepare(request)
        with suppress(ConnectionResetError):  # the gateway had no room for the answer
            for piece in self.says(body):
                await (response.write(piece) if isinstance(piece, bytes) else asyncio.sleep(piece))
        return response
