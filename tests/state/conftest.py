import pytest

from gateway.state import link, shared
from tests.state.servers import RedisServer


@pytest.fixture
async def redis(stack, tmp_path):
    return await stack.enter_async_context(RedisServer(tmp_path))


@pytest.fixture
def brisk(monkeypatch):
    """States in this process poll and reconnect often."""
    monkeypatch.setattr(shared, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(link, "RETRY_SECONDS", 0.02)


@pytest.fixture
def join(stack, redis, brisk):
    """`await join()` gives the state of one more gateway."""

    async def join(url=redis.url):
        state = shared.SharedState(url)
        stack.push_async_callback(state.close)
        await state.start()
        return state

    return join
