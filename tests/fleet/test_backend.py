"""A backend's state."""

from gateway.config import BackendConfig
from gateway.engines import Card
from gateway.fleet import Backend
from gateway.telemetry import Change


def cards(*names):
    return [Card(name, "vllm", 4096, None, {}) for name in names]


def healthy():
    backend = Backend("a", BackendConfig(url="http://127.0.0.1"))
    backend.list_models(cards("m"))
    assert backend.probe_passed(asleep=False, now=1) is Change.HEALTHY
    return backend


def test_three_failures_in_a_row_take_it_down_and_one_probe_brings_it_back():
    backend = healthy()
    assert [backend.unreachable("refused", 2), backend.unreachable("refused", 3)] == [None, None]
    assert backend.probe_passed(asleep=False, now=4) is None
    assert [backend.unreachable("refused", now) for now in (5, 6, 7, 8)] == [None, None, Change.DOWN, None]
    assert (backend.state, backend.cache_lost, list(backend.replicas)) == ("down", 7, ["m"])
    assert backend.probe_passed(asleep=False, now=9) is Change.RETURNED
    assert backend.replicas["m"].in_rotation


def test_what_is_known_survives_a_new_adapter_but_not_a_new_model():
    backend = healthy()
    replica = backend.replicas["m"]
    backend.load.measure_pace(0.02, others=0)
    assert not backend.list_models(cards("m"))
    assert backend.list_models(cards("m", "adapter"))
    assert (backend.replicas["m"], backend.load.token_seconds, backend.cache_lost) == (replica, 0.02, 0)
    assert backend.list_models(cards("another"))
    assert backend.load.token_seconds is None
    assert backend.cache_lost > 0


def test_slowness_is_excused_only_by_clients_requests_that_have_not_timed_out():
    backend = healthy()
    backend.load.add(1)
    backend.canaries_running = 1
    assert not backend.excused_if_slow
    backend.load.add(1)
    assert backend.excused_if_slow
    backend.timed_out = True
    assert not backend.excused_if_slow
