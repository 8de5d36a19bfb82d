from dataclasses import replace

import pytest

from gateway.fleet.treatment import HOUR, Cure, Treatment
from gateway.health.cures import Case, Step, could_follow, next_step

NOW = 10_000
SOUND = Case(NOW, Treatment(), max_restarts=3, cooldown=30, up=True, can_flush=True, can_restart=True)
FAILING = replace(SOUND, quarantined_since=NOW - 900, last_failed=NOW - 1)


def after(*restarts, **facts):
    """It was flushed, and then restarted at these times."""
    cure, ends = (Cure.RESTART, restarts[-1] + 5) if restarts else (Cure.FLUSH, NOW - 890)
    return replace(FAILING, treatment=Treatment(cure, ends - 5, ends, NOW - 895, restarts, **facts))


THRICE = NOW - 800, NOW - 500, NOW - 20
CASES = {
    "sound": (SOUND, None),
    "failing": (FAILING, Step(Cure.FLUSH, NOW)),
    "it cannot flush": (replace(FAILING, can_flush=False), Step(Cure.RESTART, NOW)),
    "the flush did not help": (after(), Step(Cure.RESTART, NOW)),
    "no command, or no Redis": (replace(after(), can_restart=False), None),
    "down, asleep or drained": (replace(after(), up=False), None),
    "its canaries are still to come": (replace(after(), awaits_canaries=True), None),
    "no canary has failed since": (replace(after(NOW - 20), last_failed=NOW - 30), None),
    "a cure is running": (after(NOW - 1), None),
    "second restart": (after(NOW - 20), Step(Cure.RESTART, NOW + 15)),
    "third restart": (after(NOW - 500, NOW - 20), Step(Cure.RESTART, NOW + 45)),
    "at the limit": (after(*THRICE), Step(Cure.GIVE_UP, NOW + 15)),
    "given up": (after(*THRICE, gave_up=NOW - 2), Step(Cure.RESTART, THRICE[0] + HOUR)),
    "given up on an earlier fault": (after(*THRICE, gave_up=NOW - 1000), Step(Cure.GIVE_UP, NOW + 15)),
    "old restarts do not count": (after(NOW - 5000, NOW - 4000, NOW - 20), Step(Cure.RESTART, NOW + 15)),
    "salted and idle": (replace(SOUND, salted_conversations=3, idle_since=NOW), Step(Cure.FLUSH, NOW)),
    "salted and busy": (replace(SOUND, salted_conversations=3), None),
    "idle": (replace(SOUND, sleep_after=60, idle_since=NOW - 10), Step(Cure.SLEEP, NOW + 50)),
    "busy": (replace(SOUND, sleep_after=60), None),
    "wanted": (replace(SOUND, up=False, asleep_since=NOW - 99), Step(Cure.WAKE, NOW)),
    "it did not wake": (
        replace(SOUND, up=False, asleep_since=NOW - 99, treatment=Treatment(Cure.WAKE, NOW - 2, NOW - 1)),
        Step(Cure.WAKE, NOW + 29),
    ),
}


@pytest.mark.parametrize(("case", "step"), CASES.values(), ids=CASES)
def test_the_mildest_cure_that_is_called_for_comes_next(case, step):
    assert next_step(case) == step


def test_a_request_has_hope_until_the_cures_run_out():
    assert all(map(could_follow, [SOUND, replace(FAILING, can_restart=False), after(*THRICE)]))
    assert not any(map(could_follow, [replace(after(), can_restart=False), after(*THRICE, gave_up=NOW - 2)]))
