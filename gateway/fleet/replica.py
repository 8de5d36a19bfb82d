"""What this gateway knows of one model on one backend. No I/O."""

import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gateway.engines import Card
from gateway.fleet.conduct import Conduct
from gateway.fleet.standing import Standing
from gateway.request import EMBEDDINGS_PATH, Route
from gateway.telemetry import Place
from gateway.telemetry.activity import Activity
from gateway.upstream import Target

if TYPE_CHECKING:
    from gateway.fleet.backend import Backend

BEING_VETTED = "getting its canaries before clients return"

# Model cards do not say what a model is for.
_POOLING_NAME = re.compile(r"embed|rerank|whisper", re.IGNORECASE)
_NO_EMBEDDER_NAME = re.compile(r"rerank|whisper", re.IGNORECASE)


class Replica:
    def __init__(self, backend: "Backend", card: Card) -> None:
        self.backend = backend
        self.card = card
        self.standing = Standing()
        self.conduct = Conduct()
        self.activity = Activity()
        self.last_stalled = 0.0
        self.suspected = False
        self.unvetted = 0.0
        """When it returned, woke or was cured, until its canaries have ended. It gets no client meanwhile."""
        self.depth_wanted = 0
        """The prompt tokens of the deep canary that is due."""
        self.no_deep_until = 0.0
        self.last_checked = time.time()
        """When it last had canaries."""
        self.copied: Sequence[str] | None = None
        """The words of a copy test that it has passed."""
        self.generates: bool | None = False if _POOLING_NAME.search(card.name) else None
        """Whether it writes text, once that is known."""
        self.embeds: bool | None = False if _NO_EMBEDDER_NAME.search(card.name) else None

    @property
    def key(self) -> str:
        return f"{self.backend.name}\n{self.card.name}"

    @property
    def in_rotation(self) -> bool:
        return self.available and not self.standing.quarantined

    @property
    def available(self) -> bool:
        """Whether it could take a client now, if only as a last resort."""
        return self.backend.available and not self.unvetted

    @property
    def is_about_to_return(self) -> bool:
        return bool(self.unvetted) and self.backend.available and not self.standing.quarantined

    @property
    def in_doubt(self) -> bool:
        """Whether there is more than routine to call for its canaries."""
        return bool(self.suspected or self.unvetted or self.depth_wanted or self.standing.quarantined)

    @property
    def awaits_cure(self) -> bool:
        """Whether canaries have failed, or may be about to, and a cure would follow."""
        accused = self.suspected or self.depth_wanted or self.standing.failed
        return self.backend.curable and bool(accused) and not self.card.parent

    @property
    def absence(self) -> str:
        """Why it does not serve, in words that follow "is"."""
        if absence := self.backend.absence:
            return absence
        if self.unvetted:
            return BEING_VETTED
        return "quarantined" if self.standing.quarantined else "under suspicion"

    @property
    def target(self) -> Target:
        backend = self.backend
        return Target(backend.server, self.card, backend.load.token_seconds, backend.version)

    def place(self, model: str) -> Place:
        return Place(self.backend.name, self.backend.server.engine.name, self.backend.version, model, self.card.name)

    @property
    def takes_canaries(self) -> bool:
        """Not if it neither writes nor embeds, or is not loaded: loading it might evict a model that is in use."""
        return (self.generates is not False or self.embeds is not False) and self.card.loaded is not False

    @property
    def takes_routine_canaries(self) -> bool:
        """An adapter runs on its base model's weights, and loading one for a canary would evict another."""
        return self.takes_canaries and not self.card.parent and not self._loads_on_demand

    @property
    def may_be_checked(self) -> bool:
        """Whether an operator's check sends it canaries. Checking a backend must not load each of its models."""
        return self.takes_canaries and (self.card.loaded or self.standing.quarantined or not self._loads_on_demand)

    @property
    def _loads_on_demand(self) -> bool:
        one_of_several = self.backend.server.engine.loads_on_demand and len(self.backend.replicas) > 1
        return one_of_several or self.card.loaded is not None

    def answered(self, route: Route) -> None:
        if route.guarded:
            self.generates = True
        elif route.pooling:
            self.generates = self.generates or False
            self.embeds = route.path == EMBEDDINGS_PATH or self.embeds

    def canary_due(self, interval: float) -> float | None:
        """When it should next have canaries, if ever. For one that takes none, when its quarantine ends."""
        if self.unvetted:
            return 0
        if self.standing.quarantined:
            return self.standing.until
        if not self.takes_canaries:
            return None
        if self.suspected or self.depth_wanted:
            return 0
        return self.last_checked + interval if interval and self.takes_routine_canaries else None
