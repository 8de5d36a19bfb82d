"""An engine's output, read into events. No I/O."""

from gateway.request import COMPLETIONS_PATH, Request
from gateway.upstream.decoders.base import Decoder
from gateway.upstream.decoders.chat import ChatDecoder, CompletionDecoder
from gateway.upstream.decoders.relayed import AudioDecoder, CountDecoder, RelayedDecoder


def decoder_for(request: Request) -> Decoder:
    route = request.route
    if route.guarded:
        return CompletionDecoder() if route.path == COMPLETIONS_PATH else ChatDecoder()
    if route.served_by:
        return CountDecoder()
    return AudioDecoder(request) if route.multipart else RelayedDecoder(request)


__all__ = ["Decoder", "decoder_for"]
