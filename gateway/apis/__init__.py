"""The clients' APIs. Each reads its body into a `Request` in chat's terms, and writes the answer's events. No I/O."""

from gateway.apis.api import Api
from gateway.apis.chat import Chat, Completions
from gateway.apis.messages import CountTokens, Messages
from gateway.apis.relayed import Relayed
from gateway.apis.responses import Compact, InputTokens, Responses
from gateway.request import CHAT_PATH, COMPLETIONS_PATH, EMBEDDINGS_PATH, TOKENIZE_PATH

CHAT = Chat(CHAT_PATH, guarded=True)
COMPLETIONS = Completions(COMPLETIONS_PATH, guarded=True)
RESPONSES = Responses("/v1/responses", served_by=(CHAT_PATH,), guarded=True)
COMPACT = Compact("/v1/responses/compact", served_by=(CHAT_PATH,), guarded=True)
INPUT_TOKENS = InputTokens("/v1/responses/input_tokens", served_by=(TOKENIZE_PATH, CHAT_PATH))
MESSAGES = Messages("/v1/messages", served_by=(CHAT_PATH,), guarded=True)
COUNT_TOKENS = CountTokens("/v1/messages/count_tokens", served_by=(TOKENIZE_PATH, CHAT_PATH))

_POOLING = (EMBEDDINGS_PATH, "/pooling", "/classify", "/v1/rerank", "/v2/rerank", "/rerank", "/v1/score", "/score")
_AUDIO = ("/v1/audio/transcriptions", "/v1/audio/translations")
_TRANSCRIPTS = ("text/plain", "text/vtt", "application/x-subrip")

APIS: dict[str, Api] = {
    api.path: api
    for api in (
        CHAT,
        COMPLETIONS,
        RESPONSES,
        COMPACT,
        INPUT_TOKENS,
        MESSAGES,
        COUNT_TOKENS,
        *(Relayed(path, pooling=True, other_types=("application/octet-stream",)) for path in _POOLING),
        *(Relayed(path, pooling=True, multipart=True, other_types=_TRANSCRIPTS) for path in _AUDIO),
        *(Relayed(path) for path in (TOKENIZE_PATH, "/detokenize")),
    )
}

__all__ = ["APIS", "CHAT", "COMPLETIONS", "COUNT_TOKENS", "MESSAGES", "RESPONSES", "Api"]
