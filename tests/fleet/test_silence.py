import pytest

from gateway.fleet.silence import Signs, Silence

STALL = 60


def after(signs_at, seconds, silence=None, start=0):
    """Listens every five seconds, as the probes do."""
    silence = silence or Silence()
    for now in range(start, seconds + 1, 5):
        silence.listen(signs_at(now), STALL, now)
    return silence


@pytest.mark.parametrize(
    ("signs_at", "since", "stuck"),
    [
        pytest.param(lambda now: Signs(None, 0, (7, 0.5)), None, False, id="idle"),
        pytest.param(lambda now: Signs(10, 0), 10, False, id="no counters"),
        pytest.param(lambda now: Signs(10, 0, (7, 0.5)), 10, True, id="still counters"),
        pytest.param(lambda now: Signs(10, 0, probe_hung=True), 10, True, id="frozen"),
        pytest.param(lambda now: Signs(10, 0, (7, now / 1000)), None, False, id="reading a long prompt"),
        pytest.param(lambda now: Signs(10, 0, (now, 0.5)), None, False, id="serving others"),
        pytest.param(lambda now: Signs(10, 0, (7, 1 - now / 1000)), 10, True, id="only freeing its cache"),
        pytest.param(lambda now: Signs(10, now - 1, (7, 0.5)), None, False, id="answering"),
        pytest.param(lambda now: Signs(10, min(now, 100)), 100, False, id="stopped in mid-answer"),
        pytest.param(lambda now: Signs(max(now - 9, 10), 0), 10, False, id="clients that ask again"),
        pytest.param(lambda now: Signs(250, 0, (7, 0.5)), None, False, id="unstreamed, and not long overdue"),
    ],
)
def test_silence_is_requests_with_no_output_and_no_sign_of_work(signs_at, since, stuck):
    silence = after(signs_at, 300)
    assert (silence.since, silence.stuck) == (since, stuck)


def test_it_outlasts_its_requests_and_ends_with_any_output():
    silence = after(lambda now: Signs(10, 0, (7,)), 65)
    assert silence.since is None
    after(lambda now: Signs(10 if now < 100 else None, 0, (7,)), 200, silence, start=70)
    assert (silence.since, silence.stuck) == (10, True)
    silence.listen(Signs(None, 201, (7,)), STALL, 205)
    assert (silence.since, silence.stuck) == (None, False)


def test_a_short_wait_before_an_idle_spell_is_forgotten():
    silence = after(lambda now: Signs(10 if now < 50 else None, 0), 300)
    silence.listen(Signs(301, 0), STALL, 305)
    assert silence.since is None
