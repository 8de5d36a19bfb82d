"""The two generating APIs, each of which reads a request and words the answer as the engine would."""

from gateway.simulator.apis.base import Api
from gateway.simulator.apis.chat import Chat
from gateway.simulator.apis.completions import Completions

APIS: dict[str, type[Api]] = {
    "/v1/chat/completions": Chat,
    "/v1/completions": Completions,
}

__all__ = ["APIS", "Api"]
