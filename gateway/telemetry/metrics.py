"""The Prometheus series. Labels take only configured or discovered values, and go when those do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from gateway.failure import ATTEMPT_CAUSES
from gateway.guard import Kind
from gateway.mend import Mend
from gateway.telemetry.series import Counters, Histograms, Labels
from gateway.telemetry.trace import NO_KEY, OUTCOMES, UNKNOWN_MODEL, AttemptReport, Grounds, Trace

Levels = Mapping[str, Iterable[tuple[Labels, float]]]
"""For each gauge, the labels and present value of each series."""

LABEL_VALUES: dict[str, dict[str, Sequence[str]]] = {
    "key_requests": {"outcome": OUTCOMES},
    "key_tokens": {"type": ("prompt", "completion")},
    "quarantines": {"grounds": tuple(grounds.value for grounds in Grounds)},
    "attempts": {"outcome": ("ok", *(cause.label for cause in ATTEMPT_CAUSES))},
    "guard_trips": {"kind": tuple(kind.value for kind in Kind)},
    "rescues": {"method": ("retry", "continue"), "outcome": ("ok", "failed", "cancelled")},
    "mends": {"kind": tuple(kind.value for kind in Mend)},
    "canaries": {"result": ("passed", "failed", "inconclusive")},
    "config_reloads": {"result": ("ok", "failed")},
}
GAUGES = {
    "backend_state": ("1 for the state that a backend is in.", ("backend", "engine", "state")),
    "replica_quarantined": ("1 while a replica is out of rotation for bad output.", ("backend", "model")),
    "in_flight": ("Attempts that this gateway has running on a backend.", ("backend",)),
    "healthy_replicas": ("Replicas of a model that are in rotation.", ("model",)),
    "model_failing": ("1 while the status says that a model fails its clients.", ("model",)),
    "backend_silent": ("1 while a backend has requests and gives no output.", ("backend",)),
    "queue_depth": ("Requests waiting for a slot.", ("model",)),
    "config_stale": ("1 while the config file is refused and an older config is in use.", ()),
    "shared_state_up": ("1 while Redis answers. Absent without redis.url.", ()),
}

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 3600)
_TOKEN_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.5, 5)
_REPLICA = ("backend", "model")
_ACCOUNT = ("key", "model")


class Metrics:
    def __init__(self, routes: Sequence[str]) -> None:
        self._label_values = LABEL_VALUES | {"requests": {"route": routes, "outcome": OUTCOMES}}
        self._families: dict[Labels, list[Counters | Histograms]] = {}
        self._process = ProcessCollector(registry=None)
        self._models: Set[str] = set()
        self._keys: Set[str] = set()
        self._accounts: set[Labels] = set()
        """Each key with each model that it has used. All keys with all models would be too many."""
        self._requests = self._counter("requests", "Clients' requests, by how they ended.", ("model",))
        self._key_requests = self._counter("key_requests", "Each key's requests, by how they ended.", _ACCOUNT)
        self._key_tokens = self._counter("key_tokens", "Each key's own prompts, and the tokens it received.", _ACCOUNT)
        self.quarantines = self._counter("quarantines", "Quarantines that this gateway began.")
        self.rescues = self._counter("rescues", "Attempts that followed a failed one.", ("model",))
        self._mends = self._counter("mends", "Requests in which the gateway mended something.", ("model",))
        self.canaries = self._counter("canaries", "Short generations whose text was judged.", ("backend",))
        self.reloads = self._counter("config_reloads", "Changes of the config file.", ())
        self.queue_wait = self._histogram("queue_wait", "Time spent waiting for a slot.", ("model",), (0, *_SECONDS))
        self._attempts = self._counter("attempts", "Requests to a replica, by how they ended.")
        self._trips = self._counter("guard_trips", "Verdicts that output had degenerated.")
        self._prompt_tokens = self._counter("prompt_tokens", "Tokens of the prompts that a replica read.")
        self._tokens = self._counter("completion_tokens", "Tokens that a replica generated.")
        self._discarded = self._counter("discarded_tokens", "Generated tokens that no client received.")
        self._first_token = self._histogram("time_to_first_token", "From sending an attempt to its first output.")
        self._pace = self._histogram("time_per_output_token", "An attempt's mean gap.", _REPLICA, _TOKEN_SECONDS)
        self._duration = self._histogram("attempt_duration", "From sending an attempt to its end.")
        self.follow(set(), set(), set())

    def follow(self, backends: Set[str], models: Set[str], replicas: Set[tuple[str, str]]) -> None:
        """Make the series match the fleet."""
        self._models = {*models, UNKNOWN_MODEL}
        self._follow((), {()})
        self._follow(("backend",), {(name,) for name in backends})
        self._follow(("model",), {(name,) for name in self._models})
        self._follow(_REPLICA, replicas)
        self.follow_keys(self._keys)

    def follow_keys(self, keys: Iterable[str]) -> None:
        self._keys = set(keys)
        if self._keys:
            self._accounts = {account for account in self._accounts if self._exists(*account)}
        else:
            self._accounts = {(NO_KEY, model) for model in self._models}
        self._follow(_ACCOUNT, self._accounts)

    def count_request(self, trace: Trace, key: str | None, outcome: str) -> None:
        self._requests.add(trace.model, trace.route, outcome)
        for kind in trace.mends:
            self._mends.add(trace.model, kind)
        if key and (key, trace.model) not in self._accounts and self._exists(key, trace.model):
            self._accounts.add((key, trace.model))
            self._key_requests.begin((key, trace.model))
            self._key_tokens.begin((key, trace.model))
        if key:
            self._key_requests.add(key, trace.model, outcome)
        if key and not trace.only_counts:
            self._key_tokens.add(key, trace.model, "prompt", amount=trace.prompt_tokens)
            self._key_tokens.add(key, trace.model, "completion", amount=trace.tokens)

    def count_attempt(self, step: AttemptReport) -> None:
        backend, model = step.place.backend, step.place.model or ""
        self._attempts.add(backend, model, step.outcome)
        self._prompt_tokens.add(backend, model, amount=step.prompt_tokens)
        self._tokens.add(backend, model, amount=step.tokens)
        self._discarded.add(backend, model, amount=step.discarded_tokens)
        self._first_token.observe(backend, model, seconds=step.first_token_seconds)
        self._pace.observe(backend, model, seconds=step.token_seconds)
        self._duration.observe(backend, model, seconds=step.seconds)
        if step.trip:
            self._trips.add(backend, model, step.trip.kind)
        if step.method:
            self.rescues.add(model, step.method, step.outcome if step.outcome in ("ok", "cancelled") else "failed")

    def render(self, levels: Levels, name_keys: bool) -> bytes:
        """May run in a thread."""
        shown = [families for subject, families in self._families.items() if name_keys or subject != _ACCOUNT]
        return generate_latest(_Page([self._process, *chain(*shown)], levels))

    def _exists(self, key: str, model: str) -> bool:
        return key in self._keys and model in self._models

    def _follow(self, subject: Labels, present: Set[Labels]) -> None:
        for family in self._families[subject]:
            family.follow(present)

    def _counter(self, name: str, meaning: str, subject: Labels = _REPLICA) -> Counters:
        family = Counters(f"gateway_{name}", meaning, subject, self._label_values.get(name, {}))
        self._families.setdefault(subject, []).append(family)
        return family

    def _histogram(
        self, name: str, meaning: str, subject: Labels = _REPLICA, buckets: Sequence[float] = _SECONDS
    ) -> Histograms:
        family = Histograms(f"gateway_{name}_seconds", meaning, subject, buckets)
        self._families.setdefault(subject, []).append(family)
        return family


class _Page:
    def __init__(self, sources: Iterable[ProcessCollector | Counters | Histograms], levels: Levels) -> None:
        self._sources = sources
        self._levels = levels

    def collect(self) -> Iterator[Metric]:
        for source in self._sources:
            yield from source.collect()
        for name, (meaning, label_names) in GAUGES.items():
            gauge = GaugeMetricFamily(f"gateway_{name}", meaning, labels=label_names)
            for labels, value in self._levels[name]:
                gauge.add_metric(labels, value)
            yield gauge
