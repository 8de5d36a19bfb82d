import secrets
from contextlib import AsyncExitStack
from functools import cache

import httpx
import pytest

from gateway.cli.server import tune_process
from gateway.simulator import SimulatedEngine

pytest.register_assert_rewrite("tests.harness")

from tests import harness  # noqa: E402

# Reading the certificates would take half of each gateway's start.
httpx.create_ssl_context = cache(httpx.create_ssl_context)


def pytest_collection_finish():
    """As in `serve`: otherwise each full collection walks both SDKs and every test, and holds up the event loop."""
    tune_process()


@pytest.fixture(autouse=True)
def _patient_first_probes(monkeypatch):
    """On a busy machine even a sound engine can miss the gateway's own short wait."""
    monkeypatch.setattr("gateway.health.supervisor.FIRST_PROBE_SECONDS", harness.PATIENCE_SECONDS)


@pytest.fixture(autouse=True)
def _quick_beat(monkeypatch):
    """The simulator writes an answer at once, so each of thousands of attempts would wait out a whole beat."""
    monkeypatch.setattr("gateway.upstream.beat.BEAT_SECONDS", 0.01)


@pytest.fixture(autouse=True)
def _own_state_folder(monkeypatch, tmp_path_factory):
    """`serve` must neither write to the user's state folder, nor read back what an earlier test left."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / secrets.token_hex(8)))


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def engine(stack):
    return await stack.enter_async_context(SimulatedEngine())


@pytest.fixture
def start(stack):
    """`await start(*engines, **config_sections)` gives a Rig that lasts until the test ends."""
    return lambda *engines, **sections: stack.enter_async_context(harness.running(*engines, **sections))


@pytest.fixture
async def rig(start):
    """A gateway with the default config, in front of a vLLM `a` and an SGLang `b`."""
    return await start()
