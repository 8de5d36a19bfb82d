"""SGLang."""

import secrets
from collections.abc import Mapping

from gateway.apis import APIS, COUNT_TOKENS, MESSAGES, RESPONSES
from gateway.engines.base import Card, Gauges, Headers, KnownEngine, Version, samples
from gateway.json import Json
from gateway.request import Request


class SGLang(KnownEngine):
    name = owner = "sglang"
    # /health generates a token and takes a second, so it is only for builds that have no /ready.
    health_paths = ("/ready", "/health")
    # This answer also holds the server's API key. Only its version is ever read.
    version_path = "/get_server_info"
    model_info_path = "/get_model_info"
    # Some builds keep decoding after the connection closes.
    abort_path = "/abort_request"
    # Its own /classify is another API.
    renamed_paths: Mapping[str, str] = {"/classify": "/v1/classify"}

    present_since: Mapping[str, Version] = {MESSAGES.path: (0, 5, 9), COUNT_TOKENS.path: (0, 5, 9)}
    sound_since: Mapping[str, Version] = {
        MESSAGES.path: (0, 5, 14),
        COUNT_TOKENS.path: (0, 5, 14),
        RESPONSES.path: (0, 5, 20),
        "namespace": (0, 5, 23),
        "effort": (0, 5, 14),
    }

    def loses_data(self, request: Request, version: Version) -> bool:
        # These builds must be told to stop, and on Messages they take no id to be told by.
        unstoppable = request.api is MESSAGES and (0, 5, 18) <= version < (0, 5, 20)
        return unstoppable or super().loses_data(request, version)

    def prepare(self, body: Json, path: str, card: Card, version: Version, streamed: bool) -> Json:
        body = super().prepare(body, path, card, version, streamed)
        if card.parent:
            # An adapter's bare name would silently get the base model.
            body["model"] = f"{card.parent}:{card.name}"
        if APIS[path].guarded or "rid" in body:
            # Aborts match by prefix, so a client's own short id could stop other people's requests.
            body["rid"] = secrets.token_hex(16)
        if path == RESPONSES.path:
            # This route ignores `rid`. Its own field becomes the response's id too.
            body["rid"] = body["request_id"] = f"resp_{body['rid']}"
        return body

    def headers(self, given: Headers, body: Json, version: Version) -> Headers:
        # Messages ignores `rid` too, but reads this under SGLANG_ENABLE_REQUEST_HEADER_OVERRIDES.
        one_id = "rid" in body and body.get("n") in (None, 1) and not isinstance(body.get("prompt"), list)
        return [*given, (b"x-override-rid", body["rid"].encode())] if one_id else given

    def prefill(self, reasoning: str, text: str) -> Json:
        # The reasoning field is dropped, and without a closed think block the output is labelled as reasoning.
        return super().prefill(reasoning, f"<think>{reasoning}</think>{text}" if reasoning else text)

    def gauges(self, page: str) -> Gauges:
        return Gauges(
            running=sum(samples(page, "sglang:num_running_reqs", rank="dp_rank")),
            waiting=sum(samples(page, "sglang:num_queue_reqs", rank="dp_rank")),
            cache_use=max(samples(page, "sglang:token_usage", rank="dp_rank"), default=0),
        )
