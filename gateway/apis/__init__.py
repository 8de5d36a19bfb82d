"""The APIs, and the answer that a client has. No I/O.

An `Api` reads a client's body into a `Request`, decodes an engine's output into `Event`s, and encodes events for a
client. An `Answer` outlives attempts: its `Transcript` says, in no API's terms, what has been shown and what is held,
and so whether and how the next attempt can carry on.
"""

from gateway.apis.api import CHAT_PATH, Api
from gateway.apis.audio import TEXT_TYPES, Audio
from gateway.apis.chat import Chat, Completions
from gateway.apis.messages import CountTokens, Messages
from gateway.apis.relayed import Relayed
from gateway.apis.responses import Responses
from gateway.errors import anthropic_shape

CHAT = Chat(CHAT_PATH, guarded=True, limit_keys=("max_completion_tokens", "max_tokens"))
COMPLETIONS = Completions("/v1/completions", guarded=True, limit_keys=("max_tokens",))
RESPONSES = Responses(
    "/v1/responses",
    guarded=True,
    limit_keys=("max_output_tokens",),
    translations=(CHAT_PATH,),
    sampling_keys=frozenset({"temperature", "top_p"}),
)
MESSAGES = Messages(
    "/v1/messages",
    guarded=True,
    limit_keys=("max_tokens",),
    translations=(CHAT_PATH,),
    sampling_keys=frozenset({"temperature", "top_p", "top_k"}),
    error_body=anthropic_shape,
)
COUNT_TOKENS = CountTokens(
    "/v1/messages/count_tokens", translations=("/tokenize", CHAT_PATH), error_body=anthropic_shape
)

_POOLING = ("/v1/embeddings", "/pooling", "/classify", "/v1/rerank", "/v2/rerank", "/rerank", "/v1/score", "/score")
_AUDIO = ("/v1/audio/transcriptions", "/v1/audio/translations")

APIS: dict[str, Api] = {
    api.path: api
    for api in (
        CHAT,
        COMPLETIONS,
        RESPONSES,
        MESSAGES,
        COUNT_TOKENS,
        *(Relayed(path, pooling=True, other_types=("application/octet-stream",)) for path in _POOLING),
        *(Audio(path, pooling=True, multipart=True, other_types=TEXT_TYPES) for path in _AUDIO),
        *(Relayed(path) for path in ("/tokenize", "/detokenize")),
    )
}

__all__ = [
    "APIS",
    "CHAT",
    "COMPLETIONS",
    "COUNT_TOKENS",
    "MESSAGES",
    "RESPONSES",
    "Api",
]
