"""The four generating APIs, each of which reads a request and words the answer as the engine would."""

from gateway.simulator.apis.base import Api
from gateway.simulator.apis.chat import Chat
from gateway.simulator.apis.completions import Completions
from gateway.simulator.apis.messages import Messages
from gateway.simulator.apis.responses import Responses

APIS: dict[str, type[Api]] = {
    "/v1/chat/completions": Chat,
    "/v1/completions": Completions,
    "/v1/responses": Responses,
    "/v1/messages": Messages,
}

__all__ = ["APIS", "Api"]
