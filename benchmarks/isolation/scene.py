"""`llm-gateway serve` as a process, in front of a scripted engine."""

import asyncio
import json
import re
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import chain, repeat
from pathlib import Path

import aiohttp
import orjson

from benchmarks.stress.engine import MODEL, Engine, prose, stream, text_deltas, whole

BYSTANDER, HEAVY, ADMIN = "the-bystanders-key", "the-heavy-users-key", "the-operators-key"
TOKEN_SECONDS = 0.02


def paced():
    frames = b"".join(stream([text_deltas(prose(9000))])).split(b"\n\n")
    return chain.from_iterable(zip((frame + b"\n\n" for frame in frames), repeat(TOKEN_SECONDS)))


class Scene:
    def __init__(self, engine, folder):
        self.engine = engine
        self.answer_heavy = None
        """From the body of a request that has a `user` to the pieces of its answer."""
        self.state_path = folder / "state.db"
        self._path = folder / "config.yaml"
        self._paced = paced()
        engine.says = self._says

    @classmethod
    @asynccontextmanager
    async def running(cls, **sizes):
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
            async with Engine().running() as engine:
                self = cls(engine, Path(folder))
                self.configure(**sizes)
                began = time.monotonic()
                command = sys.executable, "-m", "gateway", "serve", "--config", self._path, "--port", "0"
                child = await asyncio.create_subprocess_exec(*command, stderr=log)
                try:
                    while not (found := re.search(r"(http://\S+)/ui", Path(log.name).read_text())):  # noqa: ASYNC240
                        if child.returncode is not None:
                            raise RuntimeError(Path(log.name).read_text())  # noqa: ASYNC240
                        await asyncio.sleep(0.02)
                    self.pid, self.url, self.ready_seconds = child.pid, found[1], time.monotonic() - began
                    async with aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(limit=0)) as self.http:
                        yield self
                finally:
                    if child.returncode is None:
                        child.kill()
                    await child.wait()

    def configure(self, keys=0, models=0, buffered_mb=1024):
        others = {f"key-{number}": f"the-secret-of-key-{number}" for number in range(keys)}
        config = {
            "backends": {"a": {"url": self.engine.url}},
            "models": {f"model-{number}": {"served_as": [MODEL]} for number in range(models)},
            "auth": {"keys": {"bystander": BYSTANDER, "heavy": HEAVY, **others}, "admin_key": ADMIN},
            "health": {"canary_interval": 0},
            "state": {"path": str(self.state_path)},
            "limits": {"max_buffered_mb": buffered_mb},
        }
        self._path.write_text(json.dumps(config))

    def chat(self, text, **fields):
        return {"model": MODEL, "messages": [{"role": "user", "content": text}], **fields}

    def post(self, path, key, body):
        data = orjson.dumps(body) if isinstance(body, dict) else body
        return self.http.post(path, data=data, headers={"x-api-key": key})

    async def get(self, path):
        async with self.http.get(path, headers={"x-api-key": ADMIN}) as response:
            return await response.read()

    def _says(self, body):
        if body.get("user"):
            return self.answer_heavy(body)
        if body["messages"][0]["content"] == "paced":
            return self._paced
        return stream([text_deltas(prose(20))]) if body.get("stream") else whole(["".join(prose(20))])
