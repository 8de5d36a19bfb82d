"""`serve` as a process: its config file and its signals."""

import asyncio
import json
import signal
import socket

import pytest

from gateway.cli import server, source
from gateway.cli.source import Source
from gateway.cli.terminal import Problem
from gateway.config import ConfigError
from gateway.simulator import Pause, Stall, right_answer
from tests.harness import QUESTION, process, until


def config(url, model):
    return json.dumps({"backends": {"a": {"url": url}}, "models": {model: {"served_as": ["sim"]}}})


async def test_every_way_of_changing_the_file_reloads_it_and_no_stream_fails(engine, stack, tmp_path):
    def mount(name):
        """As Kubernetes updates a ConfigMap."""
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.yaml").write_text(config(engine.url, name))
        (tmp_path / "..next").symlink_to(name)
        (tmp_path / "..next").replace(tmp_path / "..data")

    async def serves(model):
        return model in [card["id"] for card in (await gateway.get("/v1/models"))["data"]]

    mount("first")
    (path := tmp_path / "config.yaml").symlink_to("..data/config.yaml")
    gateway = await stack.enter_async_context(process("serve", "--config", path))
    await until(lambda: serves("sim"))
    engine.fail(pause := Pause(at=5), times=10)
    streams = asyncio.gather(*(gateway.ask(model="first", stream=True) for _ in range(10)))
    await until(lambda: engine.running == 10)

    mount("swapped")
    await until(lambda: serves("swapped"))

    path.write_text(config(engine.url, "written")[:40])
    await gateway.printed("the old one stays")
    assert await serves("swapped")
    path.write_text(config(engine.url, "written"))
    await until(lambda: serves("written"))

    (tmp_path / "draft").write_text(config(engine.url, "renamed"))
    (tmp_path / "draft").replace(path)
    await until(lambda: serves("renamed"))

    gateway.process.send_signal(signal.SIGHUP)
    await until(lambda: "".join(gateway.lines).count("the config was reloaded") == 4)
    assert await gateway.metric("config_reloads_total", result="failed") == 1

    gateway.process.terminate()
    await gateway.printed("shutting down")
    assert [(await gateway.send("GET", "/ready")).status, (await gateway.ask()).status] == [503, 503]
    pause.until.set()
    assert {(got.text, *got.finishes) for got in await streams} == {(right_answer(QUESTION).text, "stop")}
    assert await gateway.process.wait() == 0
    assert "Traceback" not in "".join(gateway.lines)


async def test_a_second_signal_stops_it_at_once(engine, stack):
    gateway = await stack.enter_async_context(process("serve", "--backend", engine.url))
    await gateway.printed("healthy")
    gateway.process.send_signal(signal.SIGHUP)
    await gateway.printed("the config was reloaded")
    engine.fail(Stall(at=5))
    stream = asyncio.create_task(gateway.ask(stream=True))
    await until(lambda: engine.running)
    gateway.process.terminate()
    await gateway.printed("shutting down")
    gateway.process.send_signal(signal.SIGINT)
    assert await gateway.process.wait() == 128 + signal.SIGINT
    (outcome,) = await asyncio.gather(stream, return_exceptions=True)
    assert isinstance(outcome, Exception), "a stream that is cut must not look whole"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "POLL_SECONDS", 0.001)
    (tmp_path / "config.yaml").write_text(config("http://127.0.0.1:9", "whole"))
    return tmp_path / "config.yaml"


async def test_a_file_that_is_emptied_or_deleted_is_not_taken_for_a_config_without_keys(path):
    origin = Source(str(path), ["http://127.0.0.1:10"])
    changes = origin.changes(origin.content(), asyncio.Event())
    for spoil in (lambda: path.write_text(""), path.unlink):
        spoil()
        with pytest.raises(ConfigError, match="empty, missing"):
            (await anext(changes))()


async def test_what_was_read_during_a_write_is_not_used(path):
    drafts = [config("http://127.0.0.1:9", "half")]

    class Overtaken(Source):
        def load(self):
            whole = path.read_text()
            path.write_text(drafts.pop() if drafts else whole)
            try:
                return super().load()
            finally:
                path.write_text(whole + " " * (self.content() != whole.encode()))

    load = await anext(Overtaken(str(path), []).changes(b"older", asyncio.Event()))
    assert (drafts, list(load().models)) == ([], ["whole"])


def test_a_port_that_is_taken_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Problem, match=r"in use.*--port"):
        server.listen(*taken.getsockname())
