"""What a backend's measurements and gauges say of it."""

import math

import pytest

from gateway.engines import Gauges
from gateway.fleet.load import TRIAL_STEP_SECONDS, TRIAL_STEPS, Load


def measured(*token_seconds):
    load = Load()
    for sample in token_seconds:
        load.measure_pace(sample, others=0)
    return load


def test_the_cost_of_batching_is_told_apart_from_the_lone_speed():
    load = Load()
    for others in [2, 8, 14, 5, 11] * 10:
        load.measure_pace(0.02 * (1 + 0.1 * others), others)
    load.add(10)
    assert (load.pace, load.slowdown) == pytest.approx((0.02, 2), rel=0.1)


def test_a_slow_first_answer_is_not_believed():
    assert measured(0.5).pace is None
    assert measured(0.5, 0.02).pace == pytest.approx(0.02)


def test_one_outlier_moves_the_speed_little_but_a_lasting_change_is_followed():
    assert measured(*[0.02] * 20, 5).pace < 0.025
    assert measured(*[0.02] * 20, *[0.2] * 50).pace == pytest.approx(0.2, rel=0.05)


def test_whole_answers_measure_the_speed_without_counting_the_prompt_as_slowness():
    load = Load()
    for _ in range(2):
        load.measure_whole(seconds=6, uncached_tokens=10_000, answer_tokens=100, others=0)
        load.measure_whole(seconds=1, uncached_tokens=10, answer_tokens=1, others=0)
    assert load.pace == pytest.approx(0.02)


def test_a_wait_in_the_engines_queue_is_not_taken_for_slow_reading():
    load = measured(0.02, 0.02)
    load.measure_prefill(seconds=60, uncached_tokens=1000)
    assert load.prefill_seconds < 0.001
    for _ in range(10):
        load.measure_prefill(seconds=0.1, uncached_tokens=1000)
    assert load.prefill_seconds == pytest.approx(0.0001, rel=0.05)


def test_gauges_add_only_what_this_gateway_did_not_send():
    load = Load()
    load.add(3)
    load.add(-3)
    load.read_gauges(Gauges(running=3))
    assert load.outside == 0
    load.add(1)
    load.read_gauges(Gauges(running=4, waiting=2))
    assert load.total == 6
    load.read_gauges(Gauges())
    assert load.total == 1


def test_an_engine_with_a_queue_or_a_full_cache_is_slower():
    def slowdown(*readings):
        load = Load()
        for gauges in readings:
            load.read_gauges(gauges)
        return load.slowdown

    assert slowdown(Gauges(running=4, waiting=4)) > 1.9 * slowdown(Gauges(running=8))
    assert slowdown(Gauges(running=8, cache_use=1)) > 1.9 * slowdown(Gauges(running=8, cache_use=0.8))
    # It has been seen to run many more, so these are only waiting for a prompt to be read.
    assert slowdown(Gauges(running=30), Gauges(running=1, waiting=3)) == slowdown(Gauges(running=4))


def test_a_trial_widens_with_success_and_with_time_and_then_ends():
    load = measured(0.1, 0.1)
    load.begin_trial(now=0)
    load.add(2)
    assert load.pace is None
    assert not load.trial_allows(now=1)
    assert load.trial_allows(now=TRIAL_STEP_SECONDS)
    load.succeeded()
    assert load.trial_allows(now=1)
    load.add(10_000)
    assert load.trial_allows(now=1e9)
    for _ in range(TRIAL_STEPS):
        load.succeeded()
    assert load.allowance == math.inf
