"""A gateway and its simulated engines on real loopback sockets, and ways to read what a client got."""

import asyncio
import inspect
import json
import os
import re
import shutil
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

import aiohttp
import anthropic
import httpx2
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway import Config
from gateway.app import Gateway
from gateway.cli import server
from gateway.simulator import SimulatedEngine

QUESTION = "Why are there tides?"
PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
}
APIS = tuple(PATHS)
TOOLS = ("search", "open_page")
PATIENCE_SECONDS = 20
SDK_KEY = "the-sdks-secret"
NEVER_STOPS = {"sglang": "0.5.19"}
"""By flavor, a version that decodes on after its client has left."""


async def until(condition, patience=PATIENCE_SECONDS):
    """Wait for a function, plain or async, to give something true, and return that."""
    async with asyncio.timeout(patience):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.005)


def program(name):
    """The path of a program that a test needs. CI installs them all, so there a missing one is a failure."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def request_body(api="chat", question=QUESTION, *, model="sim", limit=2000, tools=0, **extra):
    """`tools` is how many of TOOLS to offer (two bring an agent's turn), or a list to send as it is."""
    messages = [{"role": "user", "content": question}]
    body = {
        "chat": {"messages": messages, "max_tokens": limit},
        "completions": {"prompt": question, "max_tokens": limit},
        "responses": {"input": question, "max_output_tokens": limit},
        "messages": {"messages": messages, "max_tokens": limit},
    }[api]
    if tools:
        body["tools"] = tools if isinstance(tools, list) else [tool(api, name) for name in TOOLS[:tools]]
    return {"model": model, **body, **extra}


def tool(api, name, schema=None, **fields):
    schema = schema or {"type": "object"}
    function = {"name": name, "parameters": schema, **fields}
    return {
        "chat": {"type": "function", "function": function},
        "responses": {"type": "function", **function},
        "messages": {"name": name, "input_schema": schema, **fields},
    }[api]


def json_format(api, schema):
    """The request fields that ask for JSON which fits a schema."""
    named = {"name": "answer", "schema": schema}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "responses": {"text": {"format": {"type": "json_schema", **named}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[api]


@dataclass
class Got:
    """What a client received on any of the guarded APIs, read without the gateway's own code."""

    status: int
    headers: dict
    raw: bytes
    events: list = field(default_factory=list)
    text: str = ""
    reasoning: str = ""
    arguments: str = ""
    finishes: list = field(default_factory=list)
    usage: dict | None = None
    error: dict | None = None

    @classmethod
    def read(cls, status, headers, raw):
        got = cls(status, headers, raw)
        if headers.get("content-type", "").startswith("text/event-stream"):
            got.events = [json.loads(line[6:]) for line in raw.split(b"\n") if line.startswith(b"data: {")]
        else:
            got.events = [json.loads(raw)]
        for event in got.events:
            got._add(event)
        return got

    @property
    def body(self):
        return self.events[0]

    def _add(self, event):
        kind = event.get("type", "")
        self.error = event.get("error") or event.get("response", {}).get("error") or self.error
        self.usage = event.get("usage") or event.get("response", {}).get("usage") or self.usage
        for choice in event.get("choices", ()):
            part = choice.get("delta") or choice.get("message") or {}
            self.text += choice.get("text") or part.get("content") or ""
            self.reasoning += part.get("reasoning") or part.get("reasoning_content") or ""
            self.arguments += "".join(call["function"].get("arguments") or "" for call in part.get("tool_calls") or ())
            self.finishes += filter(None, [choice.get("finish_reason")])
        if kind in ("message", "message_delta", "content_block_delta"):
            for part in event.get("content") or [event["delta"]]:
                self.text += part.get("text", "")
                self.reasoning += part.get("thinking", "")
                self.arguments += json.dumps(part["input"]) if "input" in part else part.get("partial_json", "")
            self.finishes += filter(None, [event.get("delta", event).get("stop_reason")])
        elif kind in ("response.completed", "response.incomplete"):
            self.finishes.append(event["response"]["status"])
        elif kind == "response.output_text.delta":
            self.text += event["delta"]
        elif kind == "response.reasoning_text.delta":
            self.reasoning += event["delta"]
        elif kind == "response.function_call_arguments.delta":
            self.arguments += event["delta"]
        elif event.get("object") == "response":
            self.finishes.append(event["status"])
            for item in event["output"]:
                text = "".join(part["text"] for part in item.get("content") or ())
                self.text += text if item["type"] == "message" else ""
                self.reasoning += text if item["type"] == "reasoning" else ""
                self.arguments += item.get("arguments", "")


class Caller:
    """A client of one gateway, or of one engine."""

    def __init__(self, url, http):
        self.url = url
        self.http = http

    async def connect(self):
        """A bare reader and writer, for what no HTTP client would send."""
        return await asyncio.open_connection("127.0.0.1", urlsplit(self.url).port)

    async def send(self, method, path, **options):
        async with self.http.request(method, self.url + path, **options) as response:
            headers = {name.lower(): value for name, value in response.headers.items()}
            return Got.read(response.status, headers, await response.read())

    async def ask(self, api="chat", question=QUESTION, *, headers=None, **fields):
        return await self.send("POST", PATHS[api], json=request_body(api, question, **fields), headers=headers)

    async def get(self, path, **options):
        return (await self.send("GET", path, **options)).body

    async def incidents(self, **filters):
        return (await self.get("/admin/incidents", params=filters))["incidents"]

    async def metrics_page(self):
        async with self.http.get(f"{self.url}/metrics", headers=self._metrics_headers()) as response:
            return await response.text()

    def _metrics_headers(self):
        return {}

    async def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        page = "\n".join(re.findall(rf"^gateway_{name}[{{ ].*", await self.metrics_page(), re.MULTILINE))
        samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
        values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
        return sum(values) if values else None


class Rig(Caller):
    """A gateway in the test's own event loop. Its engines are `a`, `b`, ...; the first request goes to `a`."""

    def __init__(self, url, http, gateway, engines, stack):
        super().__init__(url, http)
        self.gateway = gateway
        self.service = gateway.service
        self.engines = engines
        self._stack = stack
        vars(self).update(engines)

    @cached_property
    def openai(self):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=SDK_KEY, max_retries=0, http_client=self._sdk_http)

    @cached_property
    def anthropic(self):
        return anthropic.AsyncAnthropic(base_url=self.url, api_key=SDK_KEY, max_retries=0, http_client=self._sdk_http)

    @cached_property
    def _sdk_http(self):
        client = httpx2.AsyncClient(trust_env=False, verify=False, timeout=PATIENCE_SECONDS)
        self._stack.push_async_callback(client.aclose)
        return client

    def _metrics_headers(self):
        admin_key = self.service.config.auth.admin_key
        return {"x-api-key": admin_key.get_secret_value()} if admin_key else {}

    def backend(self, name):
        return self.service.roster.backends[name]

    def quarantined(self, name):
        return any(replica.standing.quarantined for replica in self.backend(name).replicas.values())

    async def reload(self, **sections):
        await self.gateway.reload(lambda: config_for(self.engines, **sections))

    async def at_rest(self):
        """Wait until no request, slot, queue place or buffered byte is left, and no engine is generating."""
        service = self.service
        await until(
            lambda: (
                not (service.replies or service.budget.used or service.balancer.dispatcher.queue)
                and not any(backend.load.in_flight for backend in service.roster.backends.values())
                and not any(engine.running for engine in self.engines.values())
            )
        )


def clients_requests(engine):
    """What an engine was asked, apart from canaries and the flush that may follow them at any moment."""
    flushes = ("/flush_cache", "/reset_prefix_cache")
    return [record for record in engine.requests if not is_canary(record) and record.path not in flushes]


def fail_in_turn(rig, *faults):
    """Gives the next attempts these faults, whichever engine gets them. The list returned fills with all attempts."""
    attempts, pending = [], iter(faults)
    for engine in rig.engines.values():
        engine.on_request = lambda record: attempts.append(record) if record.body and not is_canary(record) else None
        engine.fault_for = lambda body: next(pending, None) if any(body is each.body for each in attempts) else None
    return attempts


def is_canary(record):
    return record.headers.get("x-request-id", "").startswith("canary")


def config_for(engines, backends=None, **sections):
    """`backends` adds keys to the engines' own entries, or adds entries."""
    entries = {name: {"url": engine.url} for name, engine in engines.items()}
    for name, keys in (backends or {}).items():
        entries[name] = entries.get(name, {}) | keys
    return Config.model_validate({"backends": entries, **sections})


@asynccontextmanager
async def running(*engines, transport=None, **sections):
    """Engines may be given as a flavor. With none, `a` is a vLLM and `b` an SGLang."""
    engines = [SimulatedEngine(each) if isinstance(each, str) else each for each in engines or ("vllm", "sglang")]
    named = {chr(ord("a") + index): engine for index, engine in enumerate(engines)}
    async with AsyncExitStack() as stack:
        for engine in engines:
            await stack.enter_async_context(engine)
        sections["timeouts"] = {"shutdown": 0} | sections.get("timeouts", {})
        gateway = Gateway(config_for(named, **sections), transport)
        listener = stack.enter_context(server.listen("127.0.0.1", 0))
        await stack.enter_async_context(server.serving(gateway, listener))
        # A gateway waits only a moment for its first probes, which a busy machine may miss.
        for backend, monitor in list(gateway.service.supervisor.monitors.items()):
            if backend.name in named and not named[backend.name].hung and transport is None:
                await monitor.probed.wait()
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        yield Rig(server.url_of(listener), http, gateway, named, stack)


class Process(Caller):
    """`llm-gateway` as a process of its own. `lines` is all that it has printed."""

    def __init__(self, process, http):
        super().__init__(None, http)
        self.process = process
        self.lines = []

    async def printed(self, pattern):
        return await until(lambda: re.search(pattern, "".join(self.lines)), patience=60)

    async def _has_probed_all(self):
        return not await self.metric("backend_state", state="starting")

    async def _listen(self):
        async for line in self.process.stdout:
            self.lines.append(line.decode())


@asynccontextmanager
async def process(*arguments, module="gateway", **options):
    """Starts `serve` or `demo` on a free port, unless the arguments name one, and waits for its first probes."""
    command = [sys.executable, "-m", module, arguments[0], "--port", "0", *map(str, arguments[1:])]
    child = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT, **options
    )
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        started = Process(child, http)
        listening = asyncio.create_task(started._listen())
        try:
            started.url = f"http://127.0.0.1:{(await started.printed(r':([0-9]+)/ui'))[1]}"
            await until(started._has_probed_all)
            yield started
        finally:
            if child.returncode is None:
                child.kill()
            await child.wait()
            await listening
