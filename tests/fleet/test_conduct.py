"""Strikes and habits, in virtual time."""

from itertools import count
from random import Random

import pytest

from gateway.fleet.conduct import STRIKE_WINDOW, Conduct, Fault, RequestOutcome


def first_quarantine(rates, requests, seed, sound_until=0):
    """Replicas take requests in turn, each with its own rate of habits. Gives who was out, after how many of its own.

    A request that fails is tried on the next replica, as the gateway would try it.
    """
    chance, clock = Random(seed), count()
    replicas, served = [Conduct() for _ in rates], [0] * len(rates)
    for number in range(requests):
        present = rates if number >= sound_until else [min(rates)] * len(rates)
        tried = [number % len(rates)]
        failed = [chance.random() < present[tried[0]]]
        if failed[0]:
            tried.append((number + 1) % len(rates))
            failed.append(chance.random() < present[tried[1]])
        habit = Fault.SHARED_HABIT if all(failed) else Fault.HABIT
        for index, has_habit in zip(tried, failed, strict=True):
            served[index] += number >= sound_until
            own = replicas[index]
            own.add(RequestOutcome(next(clock), fault=habit if has_habit else None, conversation=number))
            if has_habit and own.stands_out([peer for peer in replicas if peer is not own], with_tools=False):
                return index, served[index]
    return None


@pytest.mark.parametrize("replicas", [2, 4])
def test_a_habit_that_all_replicas_share_quarantines_none(replicas):
    assert first_quarantine([0.2] * replicas, 100_000, seed=replicas) is None


@pytest.mark.parametrize("sound_until", [0, 300], ids=["from the start", "after a while"])
@pytest.mark.parametrize(("peers", "least"), [(1, 85), (2, 97), (3, 97)])
def test_a_replica_far_above_its_peers_is_out_within_fifty_requests_unless_it_is_lucky(peers, least, sound_until):
    runs = [first_quarantine([0.6] + [0.05] * peers, 5000, seed, sound_until) for seed in range(100)]
    assert {index for index, _ in runs} == {0}
    assert sum(requests <= 50 for _, requests in runs) >= least


def test_a_lone_replica_has_no_peers_to_stand_out_from():
    conduct = Conduct()
    for number in range(100):
        conduct.add(RequestOutcome(number, fault=Fault.HABIT, conversation=number))
    assert conduct.stands_out([], with_tools=False) is None


@pytest.mark.parametrize(
    ("conversations", "sound_between", "out"),
    [("abc", 0, True), ("aaab", 0, False), ("abc", STRIKE_WINDOW // 2, False)],
)
def test_it_takes_three_recent_strikes_from_different_conversations(conversations, sound_between, out):
    conduct = Conduct()
    for name in conversations:
        for _ in range(sound_between):
            conduct.add(RequestOutcome(0))
        conduct.add(RequestOutcome(0, fault=Fault.STRIKE, conversation=ord(name)))
    assert bool(conduct.struck_out()) is out
