"""POST /v1/chat/completions, and /v1/completions, whose chunks differ only in where the text stands."""

from collections.abc import Sequence
from typing import Any

from gateway.apis.api import Api, Decoder, Encoder
from gateway.apis.chat.decoder import ChatDecoder, CompletionDecoder
from gateway.apis.chat.encoder import ChatEncoder, CompletionEncoder
from gateway.config import Settings
from gateway.guard import Turn
from gateway.json import Json
from gateway.request import Request

DEFAULT_COMPLETION_TOKENS = 16
MAX_ECHOED_PROMPTS = 1024
MAX_ECHOED_CHOICES = 128


class Chat(Api):
    def read(self, body: Json, settings: Settings) -> Request:
        request = super().read(body, settings)
        if body.get("echo"):
            request.echoes = list(request.texts[-1:]) * min(request.choices, MAX_ECHOED_CHOICES)
        return request

    def decoder(self, request: Request) -> Decoder:
        return ChatDecoder()

    def encoder(self, request: Request) -> Encoder:
        return ChatEncoder(request)


class Completions(Api):
    def read(self, body: Json, settings: Settings) -> Request:
        request, prompts = super().read(body, settings), _prompts(body)
        if body.get("echo"):
            # The text of a prompt given as token ids is unknown, so it cannot be told from the output.
            request.observe_only |= len(request.turns) != len(prompts)
            copies = range(min(request.choices, MAX_ECHOED_CHOICES))
            request.echoes = [text for text in request.texts[:MAX_ECHOED_PROMPTS] for _ in copies]
        request.choices *= len(prompts)
        if "max_tokens" not in body:
            request.token_limit = DEFAULT_COMPLETION_TOKENS
        return request

    def turns(self, chat: Json) -> Sequence[Turn]:
        return [Turn("human", prompt) for prompt in _prompts(chat) if isinstance(prompt, str)]

    def decoder(self, request: Request) -> Decoder:
        return CompletionDecoder()

    def encoder(self, request: Request) -> Encoder:
        return CompletionEncoder(request)


def _prompts(body: Json) -> list[Any]:
    """A prompt is text or a list of token ids, and a request has one or a list of them."""
    prompt = body.get("prompt")
    return prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]
