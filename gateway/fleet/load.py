"""How fast a backend is, how busy, and so how long a further request would take. No I/O."""

import math
from collections.abc import Iterable

from gateway.engines import Gauges

ASSUMED_CAPACITY = 16
"""For a backend with no `max_concurrency`."""
SLOWDOWN_WHEN_FULL = 0.5
"""Assumed until attempts at different loads have been measured."""
PREFILL_SPEEDUP = 50
"""How much faster than it writes an engine is assumed to read, until that is measured."""
QUICKEST_TOKEN_SECONDS = 0.003
"""Below this, a measurement says more about the network and this process than about the engine."""
MEMORY = 0.1
"""The weight of the latest measurement."""
OUTLIER = 3
MIN_SAMPLES = 2
"""An engine's first answer is often slow, while it compiles kernels."""
MIN_ANSWER_TOKENS = 8
MIN_PREFILL_TOKENS = 256
STALE_ROUNDS = 20
SLACK_ROUNDS = 2
"""How many missed turns are made up, and so how far a backend may run ahead without taking more than its share."""
ADVISED_READINGS = 60
TRIAL_REQUESTS = 2
TRIAL_STEP_SECONDS = 10
TRIAL_STEPS = 8
MAX_RESCUES = 3
"""A backend that has just failed this many requests, which are still being rescued, is passed over."""


class Load:
    """The figures that a choice reads are kept up to date here, so that choosing is only arithmetic."""

    def __init__(self) -> None:
        self.cap: int | None = None
        """The operator's `max_concurrency`, or else what the engine says that it runs at once."""
        self.weight = 1.0
        self.in_flight = 0
        self.outside = 0.0
        """Requests that the engine reports beyond this gateway's own."""
        self.share = 0.0
        """Its load as a fraction of its capacity."""
        self.slowdown = 1.0
        """How much longer a token would take for one more request than for a lone one."""
        self.last_turn = self.next_turn = 0.0
        """In rounds, each of which gives a backend of the usual weight one request."""
        self.allowance = math.inf
        """How many requests at once its successes have earned it, while it is on trial."""
        self.silent = False
        """Its last probe timed out, and it wrote nothing meanwhile. It may have hung."""
        self.failures_running = 0
        """Attempts that it has failed since its last sound answer."""
        self.failing = False
        self._configured_cap: int | None = None
        self._engines_cap = 0
        self._running_when_full = 0
        self._readings_since_full = 0
        self._rescues = 0
        self._trial_began = 0.0
        self._relative_weight = 1.0
        self._peak = 0
        self._gauges = Gauges()
        self._most_running = 0.0
        self.forget_speed()

    def forget_speed(self) -> None:
        self.pace: float | None = None
        """The time for each token of a lone request, once there is enough to believe it."""
        self.token_seconds: float | None = None
        """The recent mean, at whatever load it had."""
        self.prefill_seconds: float | None = None
        """For each token of a prompt that is not cached."""
        self._samples = 0
        self._mean_load = self._load_variance = self._covariance = 0.0
        self._slope: float | None = None
        self._update()

    @property
    def total(self) -> float:
        return self.in_flight + self.outside

    @property
    def advice(self) -> str | None:
        """Set while the engine has lately done the queueing, so that the gateway could not make it fair."""
        if self._configured_cap or not self._running_when_full or self._readings_since_full > ADVISED_READINGS:
            return None
        return (
            f"requests wait inside the engine, where keys do not take turns; it ran {self._running_when_full} at once, "
            "so set its max_concurrency near that"
        )

    def configure(self, cap: int | None, weight: float, usual_weight: float = 1) -> None:
        self._configured_cap, self.weight, self._relative_weight = cap, weight, weight / usual_weight
        self._update()

    def add(self, requests: int) -> None:
        self.in_flight += requests
        self._peak = max(self._peak, self.in_flight)
        self._update()

    def take_turn(self, rivals: Iterable["Load"]) -> None:
        """Start-time fair queueing: turns come in proportion to weight, and a backend that was away gets no burst."""
        now = max([rival.last_turn for rival in rivals])
        if now - self.next_turn > STALE_ROUNDS:  # so old a speed should give way to the next measurement
            self._samples = min(self._samples, MIN_SAMPLES - 1)
        self.last_turn = max(self.next_turn, now - SLACK_ROUNDS)
        self.next_turn = self.last_turn + 1 / self._relative_weight

    def read_gauges(self, gauges: Gauges) -> None:
        """They lag, so they may count any request of this gateway's since the last reading."""
        self._gauges = gauges
        self._engines_cap = self._engines_cap if gauges.slots is None else gauges.slots
        self._readings_since_full += 1
        if gauges.waiting and 0 < gauges.running < (self._engines_cap or math.inf):
            self._running_when_full, self._readings_since_full = round(gauges.running), 0
        self._most_running = max(gauges.running, (1 - MEMORY) * self._most_running)
        self.outside = max(gauges.running + gauges.waiting - self._peak, 0)
        self._peak = self.in_flight
        self._update()

    def measure_pace(self, token_seconds: float, others: float) -> None:
        """Fit a line, weighted to the recent past, to the time for a token against the other requests running."""
        self._samples += 1
        rate = max(MEMORY, 1 / self._samples)
        others = min(others, self._slots - 1)
        mean = self.token_seconds or token_seconds
        if self._samples == MIN_SAMPLES and token_seconds < mean / OUTLIER:
            rate = 1
        elif self._samples > MIN_SAMPLES:
            token_seconds = min(token_seconds, OUTLIER * mean)
        load_step, time_step = others - self._mean_load, token_seconds - mean
        self._mean_load += rate * load_step
        self.token_seconds = mean = mean + rate * time_step
        self._load_variance = (1 - rate) * (self._load_variance + rate * load_step**2)
        self._covariance = (1 - rate) * (self._covariance + rate * load_step * time_step)
        # Where the load has hardly varied, the assumed slope stands. At worst, requests take turns.
        assumed = mean / (self._capacity / SLOWDOWN_WHEN_FULL + self._mean_load)
        fitted = (self._covariance + assumed) / (self._load_variance + 1)
        slope = min(max(fitted, assumed / 2), mean / (1 + self._mean_load))
        lone = mean - slope * self._mean_load
        self._slope = slope / lone
        self.pace = max(lone, QUICKEST_TOKEN_SECONDS) if self._samples >= MIN_SAMPLES else None
        self._update()

    def measure_prefill(self, seconds: float, uncached_tokens: int) -> None:
        if uncached_tokens >= MIN_PREFILL_TOKENS:
            sample = seconds / uncached_tokens
            known = self.prefill_seconds or min(sample, (self.token_seconds or math.inf) / PREFILL_SPEEDUP)
            # The wait may include the engine's own queue, so a slow sample is believed less than a fast one.
            rate = MEMORY if sample > known else 0.5
            self.prefill_seconds = known + rate * (min(sample, OUTLIER * known) - known)

    def measure_whole(self, seconds: float, uncached_tokens: int, answer_tokens: float, others: float) -> None:
        """An answer that came in one piece does not show when the reading ended and the writing began."""
        if answer_tokens >= MIN_ANSWER_TOKENS and seconds > 0:
            self.measure_pace(seconds / (answer_tokens + uncached_tokens / PREFILL_SPEEDUP), others)

    def begin_trial(self, now: float) -> None:
        """A newcomer looks idle, so all would go to it. Its limit doubles with each success, and with time."""
        self._trial_began, self.allowance = now, TRIAL_REQUESTS
        self._samples, self.pace = 0, None

    def failed(self) -> None:
        """The request stays on its load until `rescue_ended`, or failing fast would make it look free."""
        self.failures_running += 1
        self._rescues += 1
        self._update()

    def rescue_ended(self) -> None:
        self._rescues -= 1
        self._update()

    def succeeded(self) -> None:
        self.silent = self.failing = False
        self.failures_running = 0
        self.allowance = 2 * self.allowance if self.allowance < TRIAL_REQUESTS << TRIAL_STEPS else math.inf

    def trial_allows(self, now: float) -> bool:
        steps = (now - self._trial_began) // TRIAL_STEP_SECONDS
        return steps > TRIAL_STEPS or self.in_flight < self.allowance * 2**steps

    @property
    def _capacity(self) -> int:
        """An engine's own cap may be thousands, which says nothing of its speed."""
        return self._configured_cap or min(self._engines_cap or ASSUMED_CAPACITY, ASSUMED_CAPACITY)

    @property
    def _slots(self) -> float:
        """An engine that has a queue shows how many it can run. It may just be reading a prompt, hence the peak."""
        return max(self._most_running, 1) if self._gauges.waiting else math.inf

    def _update(self) -> None:
        self.cap = self._configured_cap or self._engines_cap or None
        total, slots = self.total + self._rescues, self._slots
        self.failing = min(self.failures_running, self._rescues) >= MAX_RESCUES
        self.share = total / self._relative_weight / self._capacity
        batching = 1 + min(total, slots) / self._relative_weight * (self._slope or SLOWDOWN_WHEN_FULL / self._capacity)
        queueing = max((total + 1) / slots, 1)
        # With its cache nearly full it will soon evict running requests.
        crowding = 1 + 10 * max(min(self._gauges.cache_use, 1) - 0.9, 0)
        self.slowdown = batching * queueing * crowding
