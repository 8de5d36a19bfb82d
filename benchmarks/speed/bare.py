"""The least that this stack can do: FastAPI and httpx on the aiohttp transport, passing bytes through."""

import sys

import httpx
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from httpx_aiohttp import AiohttpTransport
from starlette.background import BackgroundTask

if __name__ == "__main__":
    port, engine = sys.argv[1:]
    app = FastAPI()
    client = httpx.AsyncClient(transport=AiohttpTransport(limits=httpx.Limits(max_connections=None)), timeout=60)

    @app.post("/v1/chat/completions")
    async def relay(request: Request):
        sent = client.build_request("POST", engine + request.url.path, content=await request.body())
        response = await client.send(sent, stream=True)
        kind = response.headers["content-type"]
        return StreamingResponse(response.aiter_raw(), media_type=kind, background=BackgroundTask(response.aclose))

    uvicorn.run(app, port=int(port), log_level="warning")
