"""SGLang."""

import secrets
from collections.abc import Mapping
from typing import Any

from gateway.engines.base import Card, Gauges, KnownEngine, Order, Version
from gateway.engines.prometheus import samples, totals
from gateway.engines.template import USUAL_MARKERS, Markers
from gateway.json import Json, count_in, dig
from gateway.request import CHAT_PATH, COMPLETIONS_PATH

_PROGRESS = ("sglang:prompt_tokens_total", "sglang:generation_tokens_total", "sglang:token_usage")
_WORK = ("num_running_reqs", "num_waiting_reqs")
_MARKERS_OF_PARSERS = {
    **dict.fromkeys(("deepseek-r1", "deepseek-v3", "deepseek-v4", "deepseek-v41", "glm45", "kimi_k2"), USUAL_MARKERS),
    **dict.fromkeys(("minimax", "nemotron_3", "qwen3", "qwen3-thinking", "step3", "step3p5"), USUAL_MARKERS),
    "apertus2509": Markers("<|inner_prefix|>", "<|inner_suffix|>"),
    "cohere_command4": Markers("<|START_THINKING|>", "<|END_THINKING|>"),
    "gemma4": Markers("<|channel>thought\n", "<channel|>"),
    "kimi": Markers("◁think▷", "◁/think▷"),
    "minimax-m3": Markers("<mm:think>", "</mm:think>"),
    "mistral": Markers("[THINK]", "[/THINK]"),
}


class SGLang(KnownEngine):
    name = owner = "sglang"
    # /health generates a token and takes a second, so it is only for builds that have no /ready.
    health_paths = ("/ready", "/health")
    # This answer also holds the server's API key. Only its version and its parser are ever read.
    version_path = "/get_server_info"
    loads_path = "/v1/loads?include=core"
    model_info_path = "/get_model_info"
    # Some builds keep decoding after the connection closes.
    abort_path = "/abort_request"
    flush = (Order("/flush_cache?timeout=10"),)
    # Nothing says whether the weights were kept. Requests are held until the cache is back, so that comes last.
    wake = (
        Order("/resume_memory_occupation", b'{"tags":["weights"]}'),
        Order("/update_weights_from_disk", echoes="model_path"),
        Order("/resume_memory_occupation"),
    )
    # Its own /classify is another API.
    renamed_paths: Mapping[str, str] = {"/classify": "/v1/classify"}
    # It drops a prefill's reasoning field, and appends its text to the generation prompt.
    markers = USUAL_MARKERS

    def prepare(self, body: Json, path: str, card: Card, version: Version, streamed: bool) -> Json:
        body = super().prepare(body, path, card, version, streamed)
        if card.parent:
            # An adapter's bare name would silently get the base model.
            body["model"] = f"{card.parent}:{card.name}"
        if path in (CHAT_PATH, COMPLETIONS_PATH) or "rid" in body:
            # Aborts match by prefix, so a client's own short id could stop other people's requests.
            body["rid"] = secrets.token_hex(16)
        return body

    def parsers_markers(self, page: Any) -> Markers | None:
        return _MARKERS_OF_PARSERS.get(str(dig(page, "reasoning_parser")))

    def to_tokenize(self, body: Json) -> Json:
        # Its chat ignores this field, but its /tokenize refuses it beside `continue_final_message`.
        return {key: value for key, value in super().to_tokenize(body).items() if key != "add_generation_prompt"}

    def idle_at(self, page: Any) -> float | None:
        ranks = dig(page, "loads")
        if not isinstance(ranks, list) or any(dig(rank, figure) != 0 for rank in ranks for figure in _WORK):
            return None
        times = [dig(rank, "timestamp") for rank in ranks]
        return min(times) if times and all(isinstance(each, float) for each in times) else None

    def slots(self, about: Any) -> int:
        # Each data-parallel rank has a state, with the limit that it worked out from its memory and the setting.
        states = dig(about, "internal_states")
        ranks = states if isinstance(states, list) else []
        told = sum(count_in(state, "effective_max_running_requests_per_dp") or 0 for state in ranks)
        return told or count_in(about, "max_running_requests") or 0

    def gauges(self, page: str) -> Gauges:
        return Gauges(
            running=sum(samples(page, "sglang:num_running_reqs", rank="dp_rank")),
            waiting=sum(samples(page, "sglang:num_queue_reqs", rank="dp_rank")),
            cache_use=max(samples(page, "sglang:token_usage", rank="dp_rank"), default=0),
            progress=totals(page, *_PROGRESS, rank="dp_rank"),
        )
