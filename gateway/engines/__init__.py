"""All that differs between vLLM, SGLang, llm-scaler and any other OpenAI-compatible server. No I/O."""

from collections.abc import Sequence

from gateway.engines.base import Card, Engine, Gauges, read_cards
from gateway.engines.sglang import SGLang
from gateway.engines.vllm import VLLM, LlmScaler

GENERIC = Engine()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (GENERIC, VLLM(), SGLang(), LlmScaler())}


def detect(cards: Sequence[Card]) -> Engine:
    """Engines sign their model cards. llm-scaler signs as vLLM, so it has to be configured."""
    return next((ENGINES[card.owner] for card in cards if card.owner in ENGINES), GENERIC)


__all__ = ["ENGINES", "GENERIC", "Card", "Engine", "Gauges", "detect", "read_cards"]
