"""The copy test's score, and the damage that it finds on a running gateway."""

import pytest

from gateway.health import copy_test
from gateway.simulator import Damage, Finish, SimulatedEngine, is_copy_test
from tests.harness import is_canary, until

WORDS = copy_test.random_words()
OFTEN = {"canary_interval": 0.05, "cooldown": 60}


def copy_tests(engine):
    return [record for record in engine.requests if is_canary(record) and is_copy_test(record.body)]


def test_a_slip_passes_and_shuffled_words_do_not():
    right = (WORDS * 2)[copy_test.GIVEN :]
    assert copy_test.score(WORDS, " ".join(right)) == copy_test.WORDS
    assert copy_test.score(WORDS, " ".join([*right[:3], "the", *right[4:]])) >= copy_test.PASS_MARK
    for wrong in (" ".join(reversed(right)), "Ġ".join(right), f"{right[0]} " * 20, ""):
        assert copy_test.score(WORDS, wrong) < copy_test.PASS_MARK


@pytest.mark.parametrize(
    "fault", [Damage(kind="raw_spaces"), Damage(kind="commas"), Damage(kind="shuffled"), Finish(0, "stop")], ids=repr
)
async def test_damage_is_out_within_two_canaries(start, fault):
    rig = await start(health=OFTEN)
    await until(lambda: rig.metric("canaries_total", backend="a", result="passed"))
    rig.a.fail(fault, times=None, when=lambda body: True)
    await until(lambda: rig.quarantined("a"))
    assert await rig.metric("canaries_total", backend="a", result="failed") == 2
    assert await rig.metric("quarantines_total") == await rig.metric("quarantines_total", grounds="canary") == 1


async def test_a_replica_that_was_never_sound_is_held_to_what_its_peer_can_copy(start):
    damaged = SimulatedEngine()
    damaged.fail(Damage(kind="shuffled"), times=None)
    rig = await start(damaged, "sglang", health=OFTEN)
    await until(lambda: rig.quarantined("a"))
    proven, confirming = rig.service.state.get("copied:sim"), copy_tests(rig.a)[-1].body["prompt"]
    assert " ".join(proven) in confirming
    assert confirming not in [record.body["prompt"] for record in copy_tests(rig.b)]


async def test_a_model_that_cannot_copy_is_judged_by_its_chat(start):
    engines = [SimulatedEngine(), SimulatedEngine()]
    for engine in engines:
        engine.fail(Finish(0, "stop"), times=None, when=is_copy_test)
    rig = await start(*engines, health=OFTEN)
    await until(lambda: min(len(copy_tests(engine)) for engine in engines) >= 4)
    assert await rig.metric("canaries_total", result="failed") == 0


async def test_one_miss_of_a_sound_replica_is_forgiven(start):
    rig = await start("vllm", health=OFTEN)
    await until(lambda: rig.metric("canaries_total", result="passed"))
    rig.a.fail(Damage(kind="shuffled"), when=is_copy_test)
    await until(lambda: rig.metric("canaries_total", result="failed"))
    before = len(copy_tests(rig.a))
    await until(lambda: len(copy_tests(rig.a)) >= before + 3)
    assert await rig.metric("quarantines_total") == 0


async def test_it_can_be_turned_off(start):
    rig = await start("vllm", health=OFTEN | {"copy_test": False})
    await until(lambda: rig.metric("canaries_total", result="passed"))
    assert not copy_tests(rig.a)
