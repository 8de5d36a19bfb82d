"""A bug in a background loop is shown, and does not end the loop."""

import pytest

from gateway.balance.dispatch import Dispatcher
from gateway.fleet.discovery import Discovery
from gateway.health.probe import Probe
from gateway.state import State
from tests.harness import running, until

LOOPS = {
    "the probe of a": (Probe, "run"),
    "the DNS look-up": (Discovery, "look_up"),
    "the status report": (State, "report"),
    "the queue": (Dispatcher, "_serve_next"),
}


@pytest.mark.parametrize("name", LOOPS)
async def test_a_failing_loop_is_shown_and_goes_on(name, monkeypatch, caplog):
    def bug(*arguments):
        raise KeyError("a bug")

    async def is_ready():
        return (await rig.send("GET", "/ready")).status == 200

    async def is_unready():
        rig.service.balancer.dispatcher._woken.set()
        return not await is_ready()

    async with running("vllm", health={"interval": 0.05}) as rig:
        with monkeypatch.context() as patch:
            patch.setattr(*LOOPS[name], bug)
            await until(is_unready)
            assert f"{name} is failing with KeyError; see the log" in (await rig.get("/admin/status"))["problems"]
            assert "Traceback" in caplog.text
        await until(lambda: rig.service.balancer.dispatcher._woken.set() or is_ready())
        assert (await rig.ask()).status == 200
