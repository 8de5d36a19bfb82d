"""The fleet as operators see it: the status document, and the gauges' present values."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from gateway.fleet.backend import NOT_ANSWERING, Backend, BackendState, Replica
from gateway.health import Supervisor
from gateway.json import Json
from gateway.state import State
from gateway.telemetry import Telemetry
from gateway.telemetry.activity import STEP_SECONDS, STEPS
from gateway.telemetry.incidents import Incident
from gateway.telemetry.ledger import total_results, total_usage
from gateway.telemetry.metrics import Labels

REPORT_SECONDS = 1
REPORT_LIFE_SECONDS = 10
RECENT_SECONDS = STEPS * STEP_SECONDS
WORRYING_TRIPS = 3
"""So many recent floods and salads make a replica a problem, even if nothing has quarantined it."""

_FAILING = "{name} fails {share:.0%} of its requests ({failed} of the last {of}): {why}"
_OLDER_VIEW: Json = {"results": {}, "usage": []}
"""What the report of an older gateway lacks."""

Trips = dict[tuple[str, str], list[Incident]]
"""For each backend and served name, newest first. Those of canaries have no request id."""


def levels(supervisor: Supervisor) -> dict[str, list[tuple[Labels, float]]]:
    backends, models, depth = (
        supervisor.roster.backends.values(),
        _main_models(supervisor),
        supervisor.dispatcher.queue.depth,
    )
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
        "queue_depth": [((model,), depth[model]) for model in supervisor.roster.catalog.models],
    }


async def report(supervisor: Supervisor, state: State, telemetry: Telemetry) -> None:
    """Tell the other gateways what only this one knows."""
    state.report(_own_view(supervisor, state, telemetry), REPORT_LIFE_SECONDS)
    await asyncio.sleep(REPORT_SECONDS)


async def status(supervisor: Supervisor, state: State, telemetry: Telemetry) -> Json:
    incidents, others = await asyncio.gather(state.entries(), state.reports())
    now = time.time()
    views = [_own_view(supervisor, state, telemetry), *(_OLDER_VIEW | view for view in others)]
    in_flight = sum((Counter[str](view["in_flight"]) for view in views), Counter[str]())
    waiting = sum((Counter[str](view["waiting"]) for view in views), Counter[str]())
    meant = {found["request_id"] for found in incidents if found.get("meant")} - {None}
    trips: Trips = defaultdict(list)
    for found in incidents:
        if found["onset"] is not None and found["request_id"] not in meant:
            trips[found["backend"], found["served_as"]].append(found)
    backends = [
        _backend(backend, in_flight[backend.name])
        | {
            "replicas": [
                _replica(supervisor, telemetry, replica, trips[backend.name, name], now)
                for name, replica in backend.replicas.items()
            ]
        }
        for backend in supervisor.roster.backends.values()
    ]
    main = _main_models(supervisor)
    names = {name: {name} | ({each.card.name for each in replicas} - main.keys()) for name, replicas in main.items()}
    models = [
        {
            "name": name,
            "replicas": [{"backend": replica.backend.name, "served_as": replica.card.name} for replica in replicas],
            "in_rotation": _in_rotation(replicas),
            "fallbacks": supervisor.roster.config.settings(name).model.fallbacks,
            "waiting": sum(waiting[each] for each in names[name]),
        }
        | total_results(each for view in views for model, each in view["results"].items() if model in names[name])
        for name, replicas in main.items()
    ]
    return {
        "time": now,
        "problems": _problems(supervisor, models, trips, now),
        "backends": backends,
        "models": models,
        "queues": [{"model": name, "depth": waiting[name]} for name in supervisor.roster.catalog.models],
        "usage": total_usage(row for view in views for row in view["usage"]),
        "gateways": [{key: view[key] for key in ("id", "in_flight", "waiting", "unreachable")} for view in views],
    }


def _main_models(supervisor: Supervisor) -> dict[str, list[Replica]]:
    """Leaves out a served name that a public one covers, or one box's trouble would read as a model's outage."""
    catalog, public = supervisor.roster.catalog, supervisor.roster.config.models
    covered = {name for model in public.values() for name in model.served_as}
    return {name: replicas for name, replicas in catalog.models.items() if name in public or name not in covered}


def _own_view(supervisor: Supervisor, state: State, telemetry: Telemetry) -> Json:
    backends = supervisor.roster.backends
    return {
        "id": state.gateway_id,
        "in_flight": {name: backend.load.in_flight for name, backend in backends.items() if backend.load.in_flight},
        "waiting": {model: depth for model, depth in supervisor.dispatcher.queue.depth.items() if model},
        "unreachable": [name for name, backend in backends.items() if backend.reach is BackendState.DOWN],
        "results": telemetry.ledger.results(time.time()),
        "usage": telemetry.ledger.usage(),
    }


def _backend(backend: Backend, in_flight: int) -> Json:
    load, probe = backend.load, backend.probed
    return {
        "name": backend.name,
        "url": backend.server.root,
        "engine": backend.server.engine.name,
        "version": backend.version,
        "state": backend.state.value,
        "reason": "an operator asked" if backend.drained_since else probe["reason"],
        "probe": probe,
        "since": backend.drained_since or backend.since,
        "in_flight": in_flight,
        "max_concurrency": load.cap,
        "weight": load.weight,
        "tokens_per_second": load.token_seconds and round(1 / load.token_seconds, 1),
    }


def _replica(
    supervisor: Supervisor, telemetry: Telemetry, replica: Replica, trips: Sequence[Incident], now: float
) -> Json:
    standing, backend = replica.standing, replica.backend
    attempts, tripped = replica.activity.series(now)
    due = supervisor.monitors[backend].canaries.next_canary(replica)
    described, model = _backend(backend, 0), supervisor.roster.catalog.public_name(replica)
    is_well = described["state"] == described["probe"]["state"] == BackendState.HEALTHY
    own_story = standing.quarantined or (is_well and standing.since > backend.since)
    return {
        "model": model,
        "served_as": replica.card.name,
        "state": "quarantined" if standing.quarantined else backend.state.value,
        "quarantined": standing.quarantined,
        "suspect": _is_suspect(replica, trips, now),
        "reason": standing.reason if own_story else described["reason"],
        "since": standing.since if own_story else described["since"],
        "max_model_len": replica.card.context,
        "strikes": replica.conduct.strikes,
        "recent_trips": len(_of_requests(trips, since=now - RECENT_SECONDS)),
        "last_trip": trips[0] if trips else None,
        "evidence": telemetry.evidence(replica.place(model), standing.since) if standing.quarantined else None,
        "next_canary": None if due is None else max(due, now),
        "activity": {"step_seconds": STEP_SECONDS, "attempts": attempts, "trips": tripped},
    }


def _of_requests(trips: Sequence[Incident], since: float) -> list[Incident]:
    return [trip for trip in trips if trip["request_id"] and trip["time"] > since]


def _is_suspect(replica: Replica, trips: Sequence[Incident], now: float) -> bool:
    """Only trips that point at the engine count, and only those since it was last readmitted."""
    recent = _of_requests(trips, since=max(now - RECENT_SECONDS, replica.standing.since))
    return replica.in_rotation and sum(trip["kind"] in ("flood", "salad") for trip in recent) >= WORRYING_TRIPS


def _problems(supervisor: Supervisor, models: Sequence[Json], trips: Trips, now: float) -> list[str]:
    """Worst first. A drain or a sleep is the operator's own doing, and matters only if it leaves a model unserved."""
    catalog, backends = supervisor.roster.catalog, supervisor.roster.backends.values()
    states = {backend.name: backend.probed["state"] for backend in backends if not backend.drained_since}
    names = {
        replica: f"{catalog.public_name(replica)} on {backend.name}"
        for backend in backends
        for replica in backend.replicas.values()
    }
    return [
        *(f"{model['name']} has no healthy replica" for model in models if not model["in_rotation"]),
        *(_FAILING.format(name=model["name"], **model["failing"]) for model in models if model["failing"]),
        *(f"{name} is quarantined" for replica, name in names.items() if replica.standing.quarantined),
        *(
            f"{name} keeps writing garbage"
            for replica, name in names.items()
            if _is_suspect(replica, trips[replica.backend.name, replica.card.name], now)
        ),
        *(f"{name} is {state}" for name, state in states.items() if state in ("down", "starting", NOT_ANSWERING)),
        *(f"{host} does not resolve" for host in sorted(supervisor.discovery.failing)),
    ]


def _in_rotation(replicas: Sequence[Replica]) -> int:
    return sum(replica.in_rotation for replica in replicas)
