"""Whether a backend has requests and gives no output. No I/O; time is an argument.

Silence convicts nothing, since the engine may only be reading a long prompt.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Signs(NamedTuple):
    """What one probe finds. The times are monotonic."""

    awaited_since: float | None
    """From when the oldest attempt in flight has been due output, if any is."""
    last_output: float
    counters: Sequence[float] = ()
    """The engine's token counters and KV use, if it shows them."""
    probe_hung: bool = False


class Silence:
    def __init__(self) -> None:
        self.since: float | None = None
        """When the silence began, once it has lasted `timeouts.stall`. It outlasts the requests that met it."""
        self.stuck = False
        """It is silent, and its counters are seen to stand still or it does not even answer a probe."""
        self._quiet_since: float | None = None
        self._cleared_at = 0.0
        self._counters: Sequence[float] = ()

    def clear(self, now: float) -> None:
        self.since, self.stuck, self._quiet_since, self._cleared_at = None, False, None, now

    def listen(self, signs: Signs, stall: float, now: float) -> None:
        # Only a rise is work: a hung engine may still free the cache of a request that was given up.
        if any(new > old for new, old in zip(signs.counters, self._counters, strict=False)):
            self.clear(now)
        elif self._quiet_since is not None and signs.last_output > self._quiet_since:
            self.clear(signs.last_output)
        stands_still = signs.probe_hung or bool(signs.counters and self._counters)
        self._counters = signs.counters or self._counters
        if signs.awaited_since is None or signs.awaited_since > now:
            self._quiet_since = self.since
        else:
            # Clients that give up and ask again do not start the count afresh.
            if self._quiet_since is None:
                self._quiet_since = max(signs.awaited_since, signs.last_output, self._cleared_at)
            if now - self._quiet_since >= stall:
                self.since = self._quiet_since
        self.stuck = self.since is not None and (self.stuck or stands_still)
