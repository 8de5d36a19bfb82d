"""The backends at this moment. Every change of their state passes through here, to be shared and recorded."""

import time
from collections.abc import Callable
from dataclasses import asdict

from gateway.config import Config
from gateway.fleet.backend import Backend, BackendState
from gateway.fleet.catalog import Catalog
from gateway.fleet.replica import Replica
from gateway.fleet.standing import Standing
from gateway.fleet.treatment import Treatment
from gateway.state import State
from gateway.telemetry import AttemptReport, Change, Grounds, Telemetry

RECORD_SECONDS = 30 * 24 * 3600
"""How long the record of a backend that has left the config is kept; it is also the longest that a drain can last."""
FORGETTING_SECONDS = 3600
"""How long the erasing of a record is itself kept, to overrule other gateways' copies."""


class Roster:
    def __init__(self, config: Config, state: State, telemetry: Telemetry) -> None:
        self.config = config
        self.backends: dict[str, Backend] = {}
        self.catalog = Catalog((), config)
        self.listeners: list[Callable[[], None]] = []
        """Each is called after any change."""
        self._started = time.time()
        self._state = state
        self._telemetry = telemetry
        state.on_records = self._adopt_records

    def replace(self, config: Config, backends: dict[str, Backend]) -> None:
        for name, backend in self.backends.items():
            if backend.config.discover == "dns" and name not in backends:
                self._forget(backend)  # its address may next be given to another engine
        self.config, self.backends = config, backends
        self.models_changed()

    def models_changed(self) -> None:
        self._adopt_records()
        models = self.catalog.models
        replicas = {(replica.backend.name, name) for name, serving in models.items() for replica in serving}
        self._telemetry.metrics.follow(set(self.backends), set(models), replicas)

    def holds(self, backend: Backend) -> bool:
        return self.backends.get(backend.name) is backend

    def reach_changed(self, backend: Backend, change: Change | None) -> None:
        if change:
            self._telemetry.changed(change, backend.place, backend.reason)
            if change in (Change.RETURNED, Change.AWAKE):
                self.vet(backend)
            self.refresh()

    def judges(self, replica: Replica) -> bool:
        """Quarantine changes what clients get, which an operator who is only observing has not asked for."""
        return self.config.settings(self.catalog.public_name(replica)).guard.mode == "enforce"

    def vet(self, backend: Backend) -> None:
        """It may be another process now, so its replicas get canaries before any client. Refresh afterwards."""
        for replica in backend.replicas.values():
            if replica.standing.quarantined or (replica.takes_routine_canaries and self.judges(replica)):
                replica.unvetted = time.time()

    def set_treatment(self, backend: Backend, treatment: Treatment) -> None:
        self._state.put(f"cures:{backend.name}", asdict(treatment), RECORD_SECONDS)
        # A pod that is restarted comes back under another address, and its count must not start afresh.
        if treatment.restarts != backend.treatment.restarts:
            self._state.put(f"restarts:{backend.entry}", treatment.restarts, RECORD_SECONDS)
        self._adopt_records()

    def set_draining(self, backend: Backend, draining: bool) -> None:
        if draining != bool(backend.drained_since):
            self._state.put(f"drain:{backend.name}", time.time() if draining else None, RECORD_SECONDS)
            self._telemetry.changed(Change.DRAINING if draining else Change.RESUMED, backend.place, "an operator asked")
            self._adopt_records()

    def quarantine(self, replica: Replica, reason: str, grounds: Grounds, cause: AttemptReport) -> None:
        standing = replica.standing.quarantine(reason, time.time(), self.config.health.cooldown)
        self.set_standing(replica, standing, grounds, cause)

    def set_standing(
        self, replica: Replica, standing: Standing, grounds: Grounds | None = None, cause: AttemptReport | None = None
    ) -> None:
        if standing == replica.standing or not self.holds(replica.backend):
            return
        self._state.put(f"standing:{replica.key}", asdict(standing), RECORD_SECONDS)
        if standing.quarantined != replica.standing.quarantined:
            change = Change.QUARANTINED if standing.quarantined else Change.READMITTED
            place = replica.place(self.catalog.public_name(replica))
            self._telemetry.changed(change, place, standing.reason, grounds, cause)
        self._adopt_records()

    def _forget(self, backend: Backend) -> None:
        standings = [f"standing:{replica.key}" for replica in backend.replicas.values()]
        for key in (f"drain:{backend.name}", f"cures:{backend.name}", *standings):
            if self._state.get(key):
                self._state.put(key, None, FORGETTING_SECONDS)

    def _adopt_records(self) -> None:
        """Drains, cures and quarantines live in the state, whichever gateway decided them."""
        for backend in self.backends.values():
            drained_since = self._state.get(f"drain:{backend.name}")
            if backend.drained_since and not drained_since:
                backend.load.begin_trial(time.time())
                self.vet(backend)
            backend.drained_since = drained_since
            restarts = {"restarts": self._state.get(f"restarts:{backend.entry}") or ()}
            treatment = Treatment(**(self._state.get(f"cures:{backend.name}") or {}) | restarts)
            if backend.follow(treatment, time.time()) and backend.reach is not BackendState.ASLEEP:
                self.vet(backend)
            for replica in backend.replicas.values():
                standing = Standing(**self._state.get(f"standing:{replica.key}") or {})
                if standing.quarantined != replica.standing.quarantined:
                    replica.conduct.clear()
                    replica.suspected, replica.depth_wanted = False, 0
                    backend.load.begin_trial(time.time())
                    if standing.quarantined and standing.since < self._started and self._state.mode == "local":
                        replica.unvetted = time.time()  # Nobody has watched the engine since this was written.
                replica.standing = standing
        self.refresh()

    def refresh(self) -> None:
        """Call it when anything has changed that bears on who may serve."""
        self.catalog = Catalog(self.backends.values(), self.config)
        for listener in self.listeners:
            listener()
