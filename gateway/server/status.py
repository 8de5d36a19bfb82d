"""The fleet as operators see it: the status document, and the gauges' present values."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from operator import itemgetter

from gateway.fleet.backend import Backend, BackendState
from gateway.fleet.replica import Replica
from gateway.fleet.roster import Roster
from gateway.health import peers
from gateway.json import Json
from gateway.server.proof import evidence_for
from gateway.server.service import Service
from gateway.server.verdict import Kind, Verdict, verdict_on
from gateway.telemetry.activity import RECENT_SECONDS, STEP_SECONDS, WORRYING_TRIPS
from gateway.telemetry.endings import judge
from gateway.telemetry.series import Labels
from gateway.telemetry.trace import NO_KEY

VIEW_FORM = 2


def levels(service: Service) -> dict[str, list[tuple[Labels, float]]]:
    roster, depth = service.roster, service.balancer.dispatcher.queue.depth
    backends, models = roster.backends.values(), _main_models(roster)
    reload, mode = service.last_reload, service.state.mode
    problems = {(each.kind, each.backend or each.model) for each in service.verdict.problems}
    return {
        "backend_state": [
            ((backend.name, backend.server.engine.name, state.value), state is backend.state)
            for backend in backends
            for state in BackendState
        ],
        "replica_quarantined": [
            ((replica.backend.name, model), replica.standing.quarantined)
            for model, replicas in models.items()
            for replica in replicas
        ],
        "in_flight": [((backend.name,), backend.load.in_flight) for backend in backends],
        "healthy_replicas": [((model,), _in_rotation(replicas)) for model, replicas in models.items()],
        "queue_depth": [((model,), depth[model]) for model in roster.catalog.models],
        "config_stale": [((), bool(reload and reload.error))],
        "shared_state_up": [] if mode == "local" else [((), mode == "shared")],
        "model_failing": [((model,), (Kind.FAILING, model) in problems) for model in models],
        "backend_silent": [((backend.name,), (Kind.SILENT, backend.name) in problems) for backend in backends],
    }


def own_view(service: Service) -> Json:
    """What only this gateway knows. The status joins the views of all gateways."""
    backends, telemetry, now = service.roster.backends, service.telemetry, time.time()
    return {
        "form": VIEW_FORM,
        "id": service.state.gateway_id,
        "in_flight": {name: backend.load.in_flight for name, backend in backends.items() if backend.load.in_flight},
        "waiting": {model: depth for model, depth in service.balancer.dispatcher.queue.depth.items() if model},
        "waiters": _by_key(
            {"model": each.model, "key": each.key or NO_KEY, "requests": 1, "since": each.since}
            for each in service.balancer.dispatcher.queue
        ),
        "unreachable": [name for name, backend in backends.items() if backend.reach is BackendState.DOWN],
        "backends": {name: peers.own_view(backend) for name, backend in backends.items()},
        "silent": {
            name: now - (time.monotonic() - backend.silence.since)
            for name, backend in backends.items()
            if backend.silence.since is not None
        },
        "endings": telemetry.endings.summaries(now),
        "replicas": {
            replica.key: telemetry.trips.summary(name, served_as, now) | {"passed": replica.activity.last_passed}
            for name, backend in backends.items()
            for served_as, replica in backend.replicas.items()
        },
    }


async def survey(service: Service) -> tuple[Json, Verdict]:
    """The status document, and the verdict that its top line words."""
    # A stopped gateway of another release may have left a report of another form.
    others = [view for view in await service.state.reports() if view.get("form") == VIEW_FORM]
    roster, store, reload, now = service.roster, service.store, service.last_reload, time.time()
    views = [own_view(service), *others]
    waiting = sum((Counter[str](view["waiting"]) for view in views), Counter[str]())
    facts = {
        "time": now,
        "backends": [_backend(service, backend, views, now) for backend in roster.backends.values()],
        "models": list(_models(roster, views, waiting, now)),
        "queues": [{"model": name, "depth": waiting[name]} for name in roster.catalog.models],
        "gateways": [{key: view[key] for key in ("id", "in_flight", "waiting", "unreachable")} for view in views],
        "shared_state": service.state.mode,
        "store": {"path": store.path and str(store.path), "keep_days": store.retention.days, "problem": store.problem},
        "reload": reload and asdict(reload) | {"ok": not reload.error},
    }
    verdict = verdict_on(facts, list(_own_troubles(service)))
    top_line = {
        "ok": verdict.state == "well",
        "verdict": verdict.state,
        "headline": verdict.headline,
        "problems": [problem.text for problem in verdict.problems],
    }
    return top_line | facts, verdict


def _own_troubles(service: Service) -> Iterator[str]:
    yield from (f"{host} does not resolve" for host in sorted(service.supervisor.discovery.failing))
    if service.last_reload and service.last_reload.error:
        yield "the config file was refused"
    if service.state.mode == "degraded":
        yield "Redis is not answering"
    if problem := service.store.problem:
        yield problem
    yield from (f"{loop.name} is failing with {loop.error}; see the log" for loop in service.failing_loops())


def _main_models(roster: Roster) -> dict[str, list[Replica]]:
    """Leaves out a served name that a public one covers, or one box's trouble would read as a model's outage."""
    public = roster.config.models
    covered = {name for model in public.values() for name in model.served_as}
    return {name: replicas for name, replicas in roster.catalog.models.items() if name in public or name not in covered}


def _models(roster: Roster, views: Sequence[Json], waiting: Counter[str], now: float) -> Iterator[Json]:
    main = _main_models(roster)
    for name, replicas in main.items():
        names = {name} | ({replica.card.name for replica in replicas} - main.keys())
        judged = judge((view["endings"][each] for view in views for each in names & view["endings"].keys()), now)
        settings = roster.config.settings(name)
        interval = roster.config.health.canary_interval if settings.guard.mode == "enforce" else 0
        passes = (seen["passed"] for each in replicas if each.in_rotation for seen in _sightings(each, views))
        passed = max(filter(None, passes), default=None)
        yield judged | {
            "name": name,
            "evidence": evidence_for(replicas, judged["last_answered"], passed, interval, now),
            "replicas": [{"backend": replica.backend.name, "served_as": replica.card.name} for replica in replicas],
            "in_rotation": _in_rotation(replicas),
            "wakes": any(each.backend.may_be_woken and not each.backend.failed_to_wake for each in replicas),
            "fallbacks": settings.model.fallbacks,
            "waiting": sum(waiting[each] for each in names),
            "waiters": _by_key(row for view in views for row in view["waiters"] if row["model"] in names),
        }


def _backend(service: Service, backend: Backend, views: Sequence[Json], now: float) -> Json:
    load, probe = backend.load, backend.probed
    described = {
        "name": backend.name,
        "url": backend.server.root,
        "engine": backend.server.engine.name,
        "version": backend.version,
        "state": backend.state.value,
        "reason": "an operator asked" if backend.drained_since else probe["reason"],
        "probe": probe,
        "since": backend.drained_since or backend.since,
        "in_flight": sum(view["in_flight"].get(backend.name, 0) for view in views),
        "silent_since": min(
            (view["silent"][backend.name] for view in views if backend.name in view["silent"]), default=None
        ),
        "cure": backend.cure_status(now),
        "max_concurrency": load.cap,
        "advice": load.advice,
        "weight": load.weight,
        "tokens_per_second": load.token_seconds and round(1 / load.token_seconds, 1),
    }
    replicas = [_replica(service, replica, described, views, now) for replica in backend.replicas.values()]
    return described | {"replicas": replicas}


def _replica(service: Service, replica: Replica, backend: Json, views: Sequence[Json], now: float) -> Json:
    standing, model = replica.standing, service.roster.catalog.public_name(replica)
    seen = _sightings(replica, views)
    # Garbage from before its last readmission has been answered for.
    garbage = [at for each in seen for at in each["garbage_times"] if at > max(now - RECENT_SECONDS, standing.since)]
    last_trips = [each["last_trip"] for each in seen if each["last_trip"]]
    attempts, tripped = replica.activity.series(now)
    due = service.supervisor.monitors[replica.backend].canaries.next_canary(replica)
    is_well = backend["state"] == backend["probe"]["state"] == BackendState.HEALTHY
    own_story = standing.quarantined or (is_well and standing.since > replica.backend.since)
    return {
        "model": model,
        "served_as": replica.card.name,
        "state": "quarantined" if standing.quarantined else backend["state"],
        "quarantined": standing.quarantined,
        "suspect": replica.in_rotation and len(garbage) >= WORRYING_TRIPS,
        "reason": standing.reason if own_story else backend["reason"],
        "since": standing.since if own_story else backend["since"],
        "max_model_len": replica.card.context,
        "strikes": replica.conduct.strikes,
        "recent_trips": sum(each["recent_trips"] for each in seen),
        "last_trip": max(last_trips, key=lambda trip: trip["time"], default=None),
        "evidence": service.telemetry.evidence(replica.place(model), standing.since) if standing.quarantined else None,
        "next_canary": None if due is None else max(due, now),
        "activity": {"step_seconds": STEP_SECONDS, "attempts": attempts, "trips": tripped},
    }


def _by_key(waiters: Iterable[Json]) -> list[Json]:
    """One row for each key and model, the longest wait first."""
    rows: dict[tuple[str, str], Json] = {}
    for waiter in sorted(waiters, key=itemgetter("since")):
        rows.setdefault((waiter["key"], waiter["model"]), waiter | {"requests": 0})["requests"] += waiter["requests"]
    return list(rows.values())


def _sightings(replica: Replica, views: Sequence[Json]) -> list[Json]:
    return [view["replicas"][replica.key] for view in views if replica.key in view["replicas"]]


def _in_rotation(replicas: Sequence[Replica]) -> int:
    return sum(replica.in_rotation for replica in replicas)
