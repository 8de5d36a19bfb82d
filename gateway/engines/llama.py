"""llama.cpp, and the two servers that load models into it on demand: Ollama and llama-swap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gateway.engines.base import Card, Engine, Version, context_in
from gateway.json import Json, count_in, dig


class LlamaCpp(Engine):
    name = "llama.cpp"
    owner = "llamacpp"
    # Its /metrics is left alone, since reading it wakes a model that --sleep-idle-seconds has unloaded.
    health_paths = ("/health",)
    version_path = "/props"
    version_field = "build_info"
    completes_raw_text = True
    mild_penalty: Mapping[str, float] = {"repeat_penalty": 1.15}

    def slots(self, about: Any) -> int:
        return count_in(about, "total_slots") or 0


class LlamaSwap(Engine):
    """Its /health says nothing of its models, and any engine could serve them, though it is usually llama.cpp."""

    name = owner = "llama-swap"
    version_path = "/api/version"


class Ollama(Engine):
    name = "ollama"
    owner = "library"
    version_path = "/api/version"
    loaded_path = "/api/ps"
    # Its OpenAI routes take no repetition penalty.
    mild_penalty: Mapping[str, float] = {"frequency_penalty": 0.3}

    def prepare(self, body: Json, path: str, card: Card, version: Version, streamed: bool) -> Json:
        body = super().prepare(body, path, card, version, streamed)
        # It reads only the older of the two names.
        return body | {"max_tokens": limit} if (limit := body.get("max_completion_tokens")) else body

    def mark_loaded(self, cards: Sequence[Card], page: Any) -> list[Card]:
        if not isinstance(running := dig(page, "models"), list):
            return list(cards)
        contexts = {str(each.get("name")): context_in(each) for each in running if isinstance(each, dict)}
        return [replace(card, loaded=card.name in contexts, context=contexts.get(card.name)) for card in cards]
