"""How fast a backend is, how busy, and so how long a further request would take. No I/O."""

import math

from gateway.engines import Gauges

ASSUMED_CAPACITY = 16
"""For a backend with no `max_concurrency`."""
SLOWDOWN_WHEN_FULL = 0.5
"""Assumed until attempts at different loads have been measured."""
MEMORY = 0.1
MIN_PREFILL_TOKENS = 256
TRIAL_STEP_SECONDS = 5
TRIAL_STEPS = 8


class Load:
    """The figures that a choice reads are kept up to date here, so that choosing is only arithmetic."""

    def __init__(self) -> None:
        self.cap: int | None = None
        self.weight = 1.0
        self.in_flight = 0
        self.outside = 0.0
        """Requests that the engine reports beyond this gateway's own."""
        self.last_turn = 0
        self.has_room = True
        self.share = 0.0
        """Its load as a fraction of its capacity."""
        self.slowdown = 1.0
        """How much longer a token would take for one more request than for a lone one."""
        self.trial_began: float | None = None
        self._trial_successes = 0
        self._gauges = Gauges()
        self.forget_speed()

    def forget_speed(self) -> None:
        self.lone_token_seconds: float | None = None
        self.token_seconds: float | None = None
        """The recent mean, at whatever load it had."""
        self.prefill_seconds: float | None = None
        """For each token of a prompt that is not cached."""
        self._samples = 0
        self._mean_load = self._load_variance = self._covariance = 0.0
        self._slope: float | None = None

    @property
    def total(self) -> float:
        return self.in_flight + self.outside

    def configure(self, cap: int | None, weight: float) -> None:
        self.cap, self.weight = cap, weight
        self._update()

    def add(self, requests: int) -> None:
        self.in_flight += requests
        self._update()

    def read_gauges(self, gauges: Gauges, own: int) -> None:
        """`own` is the most that this gateway had in flight while they were being read."""
        self._gauges = gauges
        self.outside = max(gauges.running + gauges.waiting - own, 0)
        self._update()

    def measure_pace(self, token_seconds: float, others: float) -> None:
        """Fit a line, weighted to the recent past, to the time for a token against the other requests running."""
        self._samples += 1
        rate = max(MEMORY, 1 / self._samples)
        if self._gauges.waiting:
            others = min(others, self._gauges.running)
        mean = self.token_seconds or token_seconds
        load_step, time_step = others - self._mean_load, token_seconds - mean
        self._mean_load += rate * load_step
        self.token_seconds = mean = mean + rate * time_step
        self._load_variance = (1 - rate) * (self._load_variance + rate * load_step**2)
        self._covariance = (1 - rate) * (self._covariance + rate * load_step * time_step)
        assumed = mean / (self._capacity / SLOWDOWN_WHEN_FULL + self._mean_load)
        fitted = (self._covariance + assumed) / (self._load_variance + 1)
        slope = min(max(fitted, assumed / 2), mean / (1 + self._mean_load))
        self.lone_token_seconds = mean - slope * self._mean_load
        self._slope = slope / self.lone_token_seconds
        self._update()

    def measure_prefill(self, seconds: float, uncached_tokens: int) -> None:
        if uncached_tokens >= MIN_PREFILL_TOKENS:
            sample = seconds / uncached_tokens
            known = self.prefill_seconds or sample
            # The wait may include the engine's own queue, so a slow sample is believed less than a fast one.
            rate = MEMORY if sample > known else 0.5
            self.prefill_seconds = known + rate * (min(sample, 2 * known) - known)

    def begin_trial(self, now: float) -> None:
        self.trial_began, self._trial_successes = now, 0

    def succeeded(self) -> None:
        self._trial_successes += 1
        if self._trial_successes >= TRIAL_STEPS:
            self.trial_began = None

    def trial_allowance(self, now: float) -> float:
        """A newcomer looks idle, so all would go to it. Its limit doubles with each success, and with time."""
        if self.trial_began is None:
            return math.inf
        steps = self._trial_successes + int((now - self.trial_began) / TRIAL_STEP_SECONDS)
        return 2 << steps if steps < TRIAL_STEPS else math.inf

    @property
    def _capacity(self) -> float:
        return (self.cap or ASSUMED_CAPACITY) * self.weight

    def _update(self) -> None:
        total, gauges = self.total, self._gauges
        self.has_room = self.cap is None or self.in_flight < self.cap
        self.share = total / self._capacity
        # An engine that has a queue shows how many it can run; the rest take turns.
        slots = max(gauges.running, 1) if gauges.waiting else math.inf
        batching = 1 + min(total, slots) * (self._slope or SLOWDOWN_WHEN_FULL / self._capacity)
        # With its cache nearly full it will soon evict running requests.
        crowding = 1 + 10 * max(min(gauges.cache_use, 1) - 0.9, 0)
        self.slowdown = batching * max((total + 1) / slots, 1) * crowding
