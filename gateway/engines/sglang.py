"""SGLang."""

import secrets
from collections.abc import Mapping

from gateway.engines.base import Card, Gauges, KnownEngine, Order, Version, samples, totals
from gateway.json import Json
from gateway.request import CHAT_PATH, COMPLETIONS_PATH

_PROGRESS = ("sglang:prompt_tokens_total", "sglang:generation_tokens_total", "sglang:token_usage")


class SGLang(KnownEngine):
    name = owner = "sglang"
    # /health generates a token and takes a second, so it is only for builds that have no /ready.
    health_paths = ("/ready", "/health")
    # This answer also holds the server's API key. Only its version is ever read.
    version_path = "/get_server_info"
    model_info_path = "/get_model_info"
    # Some builds keep decoding after the connection closes.
    abort_path = "/abort_request"
    flush = (Order("/flush_cache?timeout=10"),)
    # Its own /classify is another API.
    renamed_paths: Mapping[str, str] = {"/classify": "/v1/classify"}
    every_effort_since = (0, 5, 14)

    def prepare(self, body: Json, path: str, card: Card, version: Version, streamed: bool) -> Json:
        body = super().prepare(body, path, card, version, streamed)
        if card.parent:
            # An adapter's bare name would silently get the base model.
            body["model"] = f"{card.parent}:{card.name}"
        if path in (CHAT_PATH, COMPLETIONS_PATH) or "rid" in body:
            # Aborts match by prefix, so a client's own short id could stop other people's requests.
            body["rid"] = secrets.token_hex(16)
        return body

    def prefill(self, reasoning: str, text: str) -> Json:
        # The reasoning field is dropped, and without a closed think block the output is labelled as reasoning.
        return super().prefill(reasoning, f"<think>{reasoning}</think>{text}" if reasoning else text)

    def gauges(self, page: str) -> Gauges:
        return Gauges(
            running=sum(samples(page, "sglang:num_running_reqs", rank="dp_rank")),
            waiting=sum(samples(page, "sglang:num_queue_reqs", rank="dp_rank")),
            cache_use=max(samples(page, "sglang:token_usage", rank="dp_rank"), default=0),
            progress=totals(page, *_PROGRESS, rank="dp_rank"),
        )
