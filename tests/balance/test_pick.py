"""The choice, on made-up loads."""

from collections import Counter
from random import Random

import pytest

from benchmarks.routing import scenario
from benchmarks.routing.policies import FewestInFlight, Gateway, RoundRobin
from benchmarks.routing.world import World
from gateway.balance.pick import Work, choose
from gateway.engines import Gauges
from gateway.fleet.load import Load

WORK = Work(prompt_tokens=100, answer_tokens=256)


def box(tokens_per_second=None, *, busy=0, cap=None, weight=1):
    load = Load()
    load.configure(cap, weight)
    for _ in range(10 if tokens_per_second else 0):
        load.measure_pace(1 / tokens_per_second, others=0)
    load.add(busy)
    return load


def send(loads, work=WORK):
    load = choose(loads, work, now=0)
    load.take_turn(loads)
    return load


def spread(loads, requests, *, stay=False, pace=None):
    """How many each gets. With `stay` none finishes; `pace` gives what each request then measures."""
    counts = Counter()
    for _ in range(requests):
        load = send(loads)
        counts[load] += 1
        load.add(stay)
        if pace:
            load.measure_pace(pace(load), others=0)
    return [counts[load] for load in loads]


def test_equals_take_turns_from_the_first():
    loads = [box(), box(), box()]
    assert [send(loads) for _ in range(6)] == loads * 2


@pytest.mark.parametrize(("typical", "noise"), [(0.02, 0.15), (0.02, 0.3), (0.0002, 1), (1e-9, 3)])
def test_noise_in_the_speeds_of_equals_starves_none(typical, noise):
    for seed in range(20):
        random = Random(seed)
        counts = spread([box(), box(), box()], 900, pace=lambda _, r=random: typical * r.lognormvariate(0, noise))
        assert min(counts) > 200, seed


def test_the_faster_is_chosen_until_it_is_so_loaded_that_it_is_not():
    slow, fast = box(40), box(98, busy=4, cap=8)
    assert send([slow, fast]) is fast
    fast.add(30)
    assert send([slow, fast]) is slow


def test_a_slow_box_gets_a_trial_and_then_almost_nothing():
    slow, fast = box(), box()
    assert spread([slow, fast], 200, pace={slow: 1 / 12, fast: 1 / 98}.get) == [2, 198]


def test_a_box_that_was_once_slow_is_found_to_be_fast_again_without_canaries():
    loads = [box(25), box(50)]
    spread(loads, 400, pace=lambda _: 1 / 50)
    assert spread(loads, 100, pace=lambda _: 1 / 50) == [50, 50]


def test_load_is_shared_by_capacity():
    assert spread([box(50, cap=40), box(50, cap=10)], 20, stay=True) == [16, 4]


@pytest.mark.parametrize("stay", [False, True], ids=["one at a time", "all at once"])
@pytest.mark.parametrize("weights", [(3, 1), (1, 1.5), (1, 2, 5)], ids=str)
def test_equally_fast_backends_share_by_weight(weights, stay):
    counts = spread([box(50, weight=weight) for weight in weights], 120, stay=stay)
    assert counts == pytest.approx([120 * weight / sum(weights) for weight in weights], abs=1)


def test_a_backend_that_was_away_gets_no_burst():
    present, absent = box(50), box(50)
    spread([present], 100)
    assert spread([present, absent], 10) == pytest.approx([5, 5], abs=2)


def test_traffic_that_bypasses_the_gateway_counts():
    crowded, quiet = box(50), box(50, busy=2)
    crowded.read_gauges(Gauges(running=8, waiting=5))
    assert send([crowded, quiet]) is quiet


def test_a_backend_that_may_have_hung_is_the_last_resort_even_for_its_own_conversations():
    hung, slow = box(98), box(12)
    hung.silent = True
    assert send([hung, slow], Work(5000, 256, hung, cached_tokens=4900)) is slow
    assert send([hung]) is hung


def test_a_newcomer_is_tried_but_not_stampeded_unless_it_is_all_there_is():
    veteran, newcomer = box(50, busy=30), box()
    newcomer.begin_trial(now=0)
    assert spread([veteran, newcomer], 20, stay=True) == [18, 2]
    newcomer.succeeded()
    assert spread([veteran, newcomer], 20, stay=True) == [18, 2]
    assert spread([newcomer], 5, stay=True) == [5]


def test_a_conversation_stays_until_its_cache_saves_less_than_the_load_costs():
    home, other = box(50, busy=10), box(50)
    short, long = Work(500, 256, home, cached_tokens=400), Work(50_000, 256, home, cached_tokens=49_000)
    assert send([other, home], short) is home
    home.add(50)
    assert send([other, home], short) is other
    assert send([other, home], long) is home


@pytest.mark.parametrize("size", [2, 3, 8])
def test_a_prefix_that_all_share_starves_nobody(size):
    loads, counts = [box(50) for _ in range(size)], Counter()
    home = loads[0]
    for _ in range(100 * size):
        home = send(loads, Work(5000, 256, home, cached_tokens=4900, shared=True))
        counts[home] += 1
    assert [counts[load] for load in loads] == pytest.approx([100] * size, abs=3)


def test_prefixes_that_some_share_each_keep_to_a_backend():
    loads = [box(50), box(50)]
    for home in [loads[1], loads[1], loads[0], loads[0]] * 10:
        assert send(loads, Work(5000, 256, home, cached_tokens=4900, shared=True)) is home


@pytest.mark.parametrize(("name", "of_round_robin"), [("mixed", 0.5), ("uniform", 1)])
def test_in_virtual_time_it_beats_the_simple_policies_and_conversations_stay(name, of_round_robin):
    fleet = scenario.FLEETS[name]
    traffic = scenario.traffic(fleet, scenario.LOADS["moderate"], seed=1, seconds=300)
    ours, round_robin, fewest = (
        World(fleet, capped=True, policy=policy, seed=1).replay(traffic)
        for policy in (Gateway, RoundRobin, FewestInFlight)
    )
    assert ours.p95 <= min(of_round_robin * round_robin.p95, fewest.p95)
    assert ours.stayed >= 0.9 * ours.could_stay > 0
