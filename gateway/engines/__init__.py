"""What the gateway knows of each engine and its versions: probes, errors, routes and quirks. No I/O."""

from collections.abc import Sequence

from gateway.engines.base import Card, Engine, Gauges, Order, read_cards
from gateway.engines.llama import LlamaCpp, LlamaSwap, Ollama
from gateway.engines.sglang import SGLang
from gateway.engines.vllm import VLLM, LlmScaler

GENERIC, OLLAMA = Engine(), Ollama()
ENGINES: dict[str, Engine] = {
    engine.name: engine for engine in (GENERIC, VLLM(), SGLang(), LlmScaler(), LlamaCpp(), LlamaSwap(), OLLAMA)
}
_BY_OWNER = {engine.owner: engine for engine in ENGINES.values() if engine.owner}


def detect(cards: Sequence[Card]) -> Engine:
    """Engines sign their model cards."""
    return next((_BY_OWNER[card.owner] for card in cards if card.owner in _BY_OWNER), GENERIC)


__all__ = ["ENGINES", "GENERIC", "OLLAMA", "Card", "Engine", "Gauges", "Order", "detect", "read_cards"]
