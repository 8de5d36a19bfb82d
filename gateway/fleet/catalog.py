"""From names to replicas, at one moment. A new one is made whenever a backend's models or state change. No I/O."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from gateway.config import ClientKey, Config
from gateway.failure import Cause, Refusal
from gateway.fleet.backend import Backend, BackendState
from gateway.fleet.replica import Replica
from gateway.json import Json

MAX_LISTED_NAMES = 50


class Catalog:
    def __init__(self, backends: Iterable[Backend], config: Config) -> None:
        self._backends = list(backends)
        self._config = config
        self._in_rotation: dict[tuple[str, ...], list[Replica]] = {}
        self._pools: dict[str, frozenset[str]] = {}

    @cached_property
    def _by_served_name(self) -> dict[str, list[Replica]]:
        found: dict[str, list[Replica]] = {}
        for backend in self._backends:
            for name, replica in backend.replicas.items():
                found.setdefault(name, []).append(replica)
        return found

    @cached_property
    def models(self) -> dict[str, list[Replica]]:
        """Every routable name: the public ones, then the served ones."""
        names = dict.fromkeys([*self._config.models, *self._by_served_name])
        return {name: self.replicas(self._config.served_names(name)) for name in names}

    def replicas(self, served_names: Sequence[str]) -> list[Replica]:
        """A backend that lists several of these names serves one model under them, so it counts once."""
        found: dict[Backend, Replica] = {}
        for name in served_names:
            for replica in self._by_served_name.get(name, ()):
                found.setdefault(replica.backend, replica)
        return list(found.values())

    def in_rotation(self, served_names: tuple[str, ...]) -> list[Replica]:
        if served_names not in self._in_rotation:
            self._in_rotation[served_names] = [each for each in self.replicas(served_names) if each.in_rotation]
        return self._in_rotation[served_names]

    def pool(self, model: str) -> frozenset[str]:
        """The backends whose slots its requests compete for."""
        if model not in self._pools:
            self._pools[model] = frozenset(replica.backend.name for replica in self.models.get(model, ()))
        return self._pools[model]

    def public_name(self, replica: Replica) -> str:
        """The name whose settings apply to it outside any request."""
        served = replica.card.name
        return next((name for name, model in self._config.models.items() if served in model.served_as), served)

    def names(self, key: ClientKey | None) -> list[str]:
        """Those that this key may ask for, apart from patterns."""
        meanings = {name: name for name in self.models} | self._config.aliases
        return [name for name, model in meanings.items() if key is None or key.allows(model)]

    def resolve(self, name: str) -> str:
        """The model that a client's name stands for. An unknown name stands for itself."""
        if name in self._config.aliases:
            return self._config.aliases[name]
        return name if name in self.models else self._config.model_by_pattern(name) or name

    def require(self, name: str, key: ClientKey | None) -> str:
        """Resolves a name, or refuses it. SGLang answers to any name, so the gateway must check it."""
        model = self.resolve(name)
        self._require(model, name, key, "model")
        return model

    def require_adapter(self, name: str, key: ClientKey | None) -> None:
        self._require(name, name, key, "lora_path")

    def _require(self, model: str, asked: str, key: ClientKey | None, param: str) -> None:
        allowed = key is None or key.allows(model)
        if allowed and model in self.models:
            return
        if allowed and not self._by_served_name:
            raise Refusal(Cause.NO_BACKEND, "No backend has listed its models yet; they may still be loading.")
        if allowed and any(each.reach is BackendState.STARTING and not each.failures for each in self._backends):
            raise Refusal(Cause.NO_BACKEND, "A backend has yet to list its models, and may have this one.")
        names = self.names(key)
        more = f", and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
        listed = ", ".join(names[:MAX_LISTED_NAMES]) or "none"
        raise Refusal(Cause.UNKNOWN_MODEL, f"There is no model {asked[:200]!r}. The models are: {listed}{more}.", param)

    def card(self, name: str) -> Json:
        replicas = self.models[self.resolve(name)]
        on_offer = [replica for replica in replicas if replica.backend.state is BackendState.HEALTHY] or replicas
        card: Json = {"object": "model", "created": 0, "owned_by": "llm-gateway"}
        if largest := max(on_offer, key=lambda replica: replica.card.context or 0, default=None):
            card |= largest.card.fields | {"max_model_len": largest.card.context}
        return card | {"id": name}
