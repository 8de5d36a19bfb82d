"""A paced engine that costs little itself. It speaks as vLLM does, and stamps each token with the time it left."""

import asyncio
import time
from itertools import count

import orjson
from aiohttp import web

from gateway.simulator import right_answer

MODEL = "bench"
TEXTS = 16
MAX_TOKENS = 20_000


class Engine:
    """A request's `user` field is `RATE:CHANNEL`, because every proxy passes that field on. Rate 0 is unpaced."""

    def __init__(self):
        self.tokens = 0
        self.open_streams = 0
        self._requests = count()
        self._texts = [
            [orjson.dumps(token) for token in right_answer(f"Story {number} in {MAX_TOKENS} tokens").text_tokens]
            for number in range(TEXTS)
        ]

    async def start(self) -> int:
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0, backlog=4096)
        return self._listener.sockets[0].getsockname()[1]

    async def _handle(self, request):
        if request.method == "GET":
            card = {"id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": 1_000_000}
            known = request.path.endswith(("/v1/models", "/health"))
            return web.json_response({"object": "list", "data": [card]}, status=200 if known else 404)
        body = orjson.loads(await request.clone(client_max_size=2**27).read())
        number, limit = next(self._requests), body["max_tokens"]
        rate, channel = body.get("user", "0:content").split(":")
        tokens = self._texts[number % TEXTS][:limit]
        if body.get("stream"):
            self.open_streams += 1
            try:
                return await self._stream(
                    request, number, tokens, float(rate), channel, body.get("stream_options") or {}
                )
            finally:
                self.open_streams -= 1
        await asyncio.sleep(limit / float(rate) if float(rate) else 0)
        self.tokens += limit
        message = {"role": "assistant", "content": "".join(map(orjson.loads, tokens))}
        choices = [{"index": 0, "message": message, "finish_reason": "length"}]
        return web.json_response({"id": "x", "object": "chat.completion", "model": MODEL, "choices": choices})

    async def _stream(self, request, number, tokens, rate, channel, options):
        response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        head = (
            b'data: {"id":"chatcmpl-%032x","object":"chat.completion.chunk","created":1798218069,"model":"bench"'
            % number
        )
        choice = head + b',"sent":%d,"choices":[{"index":0,"delta":{%b},"logprobs":null,"finish_reason":%b,'
        choice += b'"token_ids":null}]%b}\n\n'

        def usage(generated, wanted):
            fields = b',"usage":{"prompt_tokens":250,"total_tokens":%d,"completion_tokens":%d}'
            return fields % (250 + generated, generated) if wanted else b""

        running, key, began = options.get("continuous_usage_stats"), channel.encode(), time.monotonic()
        await response.write(choice % (0, b'"role":"assistant","content":""', b"null", usage(0, running)))
        for generated, token in enumerate(tokens, 1):
            if rate:
                await asyncio.sleep(began + generated / rate - time.monotonic())
            self.tokens += 1
            finish = b'"length"' if generated == len(tokens) else b"null"
            await response.write(
                choice % (time.monotonic_ns(), b'"%b":%b' % (key, token), finish, usage(generated, running))
            )
        if options.get("include_usage"):
            await response.write(head + b',"choices":[]%b}\n\n' % usage(len(tokens), True))
        await response.write(b"data: [DONE]\n\n")
        return response
