"""How to start each proxy in front of the engine, and read what it has used."""

import asyncio
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from benchmarks.speed.loads import HEADERS, KEY, body_of
from benchmarks.speed.streams import MODEL

RENAMED = "renamed"
# Without the second it would download a price list.
_LITELLM_ENVIRONMENT = {"LITELLM_MASTER_KEY": KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
_NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
  access_log off; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  upstream engine {{ server {address}; keepalive 128; }}
  server {{
    listen 127.0.0.1:{port};
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    location / {{ proxy_pass http://engine; }}
  }}
}}"""


def gateway(port, engine, folder, backends=1, guard=None):
    config = {
        "backends": {f"engine-{number}": {"url": f"{engine}/{number}"} for number in range(backends)},
        "auth": {"keys": {"bench": KEY}},
        "models": {RENAMED: {"served_as": [MODEL]}},
        "guard": guard or {},
        "state": {"path": str(folder / "state.db")},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return [sys.executable, "-m", "gateway", "serve", "--config", folder / "config.json", "--port", port]


def bare(port, engine, folder):
    return [sys.executable, "-m", "benchmarks.speed.bare", port, engine]


def vllm_router(port, engine, folder):
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", _free_port()]
    return [
        "vllm-router",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--worker-urls",
        engine,
        "--log-level",
        "warning",
        *metrics,
    ]


def litellm(port, engine, folder):
    parameters = {"model": f"hosted_vllm/{MODEL}", "api_base": f"{engine}/v1", "api_key": "none"}
    parameters["allowed_openai_params"] = ["user"]  # It would drop the field that sets the engine's pace.
    (folder / "config.yaml").write_text(
        json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": parameters}]})
    )
    return [
        "litellm",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--config",
        folder / "config.yaml",
        "--telemetry",
        "False",
    ]


def nginx(port, engine, folder):
    (folder / "nginx.conf").write_text(_NGINX.format(address=engine.removeprefix("http://"), port=port))
    return ["nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]


def installed():
    """The gateway's peers."""
    peers = {"vllm-router": vllm_router, "nginx": nginx, "litellm": litellm}
    return {"bare relay": bare} | {name: peers[name] for name in peers if shutil.which(name)}


@dataclass
class Proxy:
    url: str
    process: psutil.Process | None = None
    start_seconds: float = 0

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in self._family())

    def megabytes(self):
        return sum(each.memory_info().rss for each in self._family()) / 2**20

    def _family(self):
        return [self.process, *self.process.children(recursive=True)] if self.process else []


@asynccontextmanager
async def started(command_for, engine, **options):
    port = _free_port()
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "wb") as log:  # noqa: ASYNC230
        began = time.monotonic()
        child = await asyncio.create_subprocess_exec(
            *map(str, command_for(port, engine, Path(folder), **options)),
            stdout=log,
            stderr=log,
            start_new_session=True,
            env=os.environ | _LITELLM_ENVIRONMENT,
        )
        try:
            url = f"http://127.0.0.1:{port}"
            while not await _answers(url):
                if child.returncode is not None:
                    raise RuntimeError(Path(log.name).read_text()[-2000:])  # noqa: ASYNC240
                await asyncio.sleep(0.02)
            yield Proxy(url, psutil.Process(child.pid), time.monotonic() - began)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()


async def _answers(url):
    with suppress(aiohttp.ClientError):
        async with aiohttp.request("POST", f"{url}/v1/chat/completions", json=body_of(1), headers=HEADERS) as response:
            return response.status == 200 and bool(await response.read())
    return False


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
