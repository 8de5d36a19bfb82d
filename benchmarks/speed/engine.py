"""A paced engine that costs little itself."""

import asyncio
import time
from itertools import count

import orjson
from aiohttp import web

from benchmarks.speed.streams import MODEL, chat
from gateway.simulator import right_answer

TEXTS = 16
MAX_TOKENS = 20_000


class Engine:
    """A request's `user` field is `RATE:CHANNEL:WATCH`, because every proxy passes that field on.

    Rate 0 is unpaced. For a stream with a WATCH, `sent` has the text's length and the time at each token.
    """

    def __init__(self):
        self.tokens = 0
        self.open_streams = 0
        self.sent = {}
        self.together = False
        """All streams tick at once, as one engine's batch does."""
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
        if not request.path.endswith("/chat/completions"):
            return web.json_response({"token_ids": [1]})  # vllm-router has each prompt rendered, to route by it
        number, limit = next(self._requests), body.get("max_tokens") or body["max_completion_tokens"]
        rate, channel, watch = body.get("user", "0:content:").split(":")
        tokens = self._texts[number % TEXTS][:limit]
        if body.get("stream"):
            self.open_streams += 1
            try:
                return await self._stream(request, chat(number, tokens, channel, body), tokens, float(rate), watch)
            finally:
                self.open_streams -= 1
        await asyncio.sleep(limit / float(rate) if float(rate) else 0)
        self.tokens += limit
        message = {"role": "assistant", "content": "".join(map(orjson.loads, tokens))}
        choices = [{"index": 0, "message": message, "finish_reason": "length"}]
        return web.json_response({"id": "x", "object": "chat.completion", "model": MODEL, "choices": choices})

    async def _stream(self, request, frames, tokens, rate, watch):
        response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        began, chars = time.monotonic(), 0
        began -= began % (1 / rate) if self.together and rate else 0
        await response.write(next(frames))
        for generated, token in enumerate(tokens, 1):
            if rate:
                await asyncio.sleep(began + generated / rate - time.monotonic())
            self.tokens += 1
            if watch:
                chars += len(orjson.loads(token))
                self.sent.setdefault(watch, []).append((chars, time.monotonic()))
            await response.write(next(frames))
        for frame in frames:
            await response.write(frame)
        return response
