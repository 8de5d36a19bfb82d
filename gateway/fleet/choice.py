"""Which replica should finish a request soonest."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.fleet.load import Load

NEAR_TIE = 1.25
"""Speeds are noisy, so estimates this close are equal, and the work is shared."""
HOME_ADVANTAGE = 1.5
"""A move leaves a cache behind for every later turn too, so a conversation stays unless it would gain this much."""
NEGLIGIBLE_SECONDS = 0.05
ASSUMED_TOKEN_SECONDS = 0.02
PREFILL_SPEEDUP = 50
"""How much faster than it writes an engine is assumed to read, until that is measured."""


class Work(NamedTuple):
    prompt_tokens: int
    answer_tokens: int
    home: Load | None = None
    """The backend that has seen the longest prefix of this prompt."""
    cached_tokens: int = 0


def choose(free: Sequence[Load], work: Work, turn: int, now: float) -> Load:
    """`free` are the candidates with a free slot. `turn` counts choices, and each load has that of its last."""
    if len(free) == 1:
        return free[0]
    free = [
        load
        for load in free
        if load.trial_began is None or load is work.home or load.in_flight < load.trial_allowance(now)
    ] or free
    # An unmeasured backend is assumed to be as fast as the fastest, or it would never be tried.
    fastest = min([load.lone_token_seconds for load in free if load.lone_token_seconds], default=ASSUMED_TOKEN_SECONDS)
    prompt, answer = work.prompt_tokens, work.answer_tokens
    seconds = [
        (pace := load.lone_token_seconds or fastest) * load.slowdown * answer
        + (load.prefill_seconds or pace / PREFILL_SPEEDUP) * prompt
        for load in free
    ]
    soonest = min(seconds) + NEGLIGIBLE_SECONDS
    if (home := work.home) and home in free:
        saving = work.cached_tokens * (home.prefill_seconds or (home.lone_token_seconds or fastest) / PREFILL_SPEEDUP)
        if seconds[free.index(home)] - saving <= soonest * HOME_ADVANTAGE:
            return home
    bound = soonest * NEAR_TIE
    tied = [load for load, estimate in zip(free, seconds, strict=True) if estimate <= bound]
    least = min([load.share for load in tied])
    return max(
        [load for load in tied if load.share == least], key=lambda load: (turn - load.last_turn + 0.01) * load.weight
    )
