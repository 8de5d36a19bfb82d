"""Which replica should finish a request soonest. No I/O."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple, Self

from gateway.balance.affinity import Match
from gateway.fleet.load import PREFILL_SPEEDUP, SLACK_ROUNDS, Load
from gateway.text import CHARS_PER_TOKEN

NEAR_TIE = 1.25
"""Speeds are noisy, so estimates this close are equal, and the work is shared."""
HOME_ADVANTAGE = 2
"""A move leaves a cache behind for every later turn too, so a conversation stays unless it would gain this much."""
UNMEASURED_ROUNDS = 200
"""A backend that is passed over is not measured. After this many rounds, it may have become twice as fast."""
NEGLIGIBLE_SECONDS = 0.05
ASSUMED_TOKEN_SECONDS = 0.02
TYPICAL_ANSWER_TOKENS = 256


class Work(NamedTuple):
    prompt_tokens: int
    answer_tokens: int
    home: Load | None = None
    """The backend that has seen the longest prefix of this prompt."""
    cached_tokens: int = 0
    shared: bool = False
    """Whether that prefix is common to many prompts, as a system prompt is, and not one conversation's own."""
    failed_by: Collection[Load] = ()
    """The backends that failed this conversation's last turn."""

    @classmethod
    def of(cls, turns: Sequence[str], token_limit: int | None, match: Match | None, home: Load | None) -> Self:
        prompt_tokens = sum(map(len, turns)) // CHARS_PER_TOKEN
        answer_tokens = max(min(token_limit or TYPICAL_ANSWER_TOKENS, TYPICAL_ANSWER_TOKENS), 1)
        if match and home:
            return cls(prompt_tokens, answer_tokens, home, match.mark.offset // CHARS_PER_TOKEN, match.is_shared)
        return cls(prompt_tokens, answer_tokens)

    def uncached_on(self, load: Load) -> int:
        return self.prompt_tokens - (self.cached_tokens if self.shared or load is self.home else 0)


def choose(free: Collection[Load], work: Work, now: float) -> Load:
    """`free` are the candidates with a free slot. The caller has the chosen one take its turn."""
    prompt, answer, home, cached, shared, failed_by = work
    own = None if shared else home
    alive = [load for load in free if not (load.silent or load.failing)] or list(free)
    if failed_by:
        alive = [load for load in alive if load not in failed_by] or alive
    # Sending a newcomer a conversation that it has already begun is no stampede.
    loads = [load for load in alive if load.in_flight < load.allowance or load is own or load.trial_allows(now)]
    loads = loads or alive
    if len(loads) == 1:
        return loads[0]
    # An unmeasured backend is assumed to be as fast as the fastest, or it would never be tried.
    # One that has just failed is no faster than that, whatever its speed was.
    paces = [load.pace for load in loads if load.pace and not load.failures_running]
    fastest = min(paces) if paces else max([load.pace or 0 for load in loads]) or ASSUMED_TOKEN_SECONDS
    unread = prompt - cached if shared else prompt  # every replica will soon have a shared prefix
    seconds = [
        (pace := max(load.pace or 0, fastest)) * load.slowdown * answer
        + (load.prefill_seconds or pace / PREFILL_SPEEDUP) * unread
        for load in loads
    ]
    soonest = min(seconds) + NEGLIGIBLE_SECONDS
    if own and own in loads:
        saving = cached * (own.prefill_seconds or (own.pace or fastest) / PREFILL_SPEEDUP)
        if seconds[loads.index(own)] - saving <= soonest * HOME_ADVANTAGE:
            return own
    bound, turn = soonest * NEAR_TIE, max([load.last_turn for load in loads])
    tied = [
        load
        for load, estimate in zip(loads, seconds, strict=True)
        if estimate <= bound or estimate <= bound * (1 + (turn - load.last_turn) / UNMEASURED_ROUNDS)
    ]
    least = min([load.share for load in tied])
    idlest = [load for load in tied if load.share == least]
    due = min(idlest, key=attrgetter("next_turn"))
    # A shared prefix only lets a backend take its turns early, so it starves no other.
    return home if home and home in idlest and home.next_turn - due.next_turn <= SLACK_ROUNDS else due
