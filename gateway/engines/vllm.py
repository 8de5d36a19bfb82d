"""vLLM, and Intel's llm-scaler, which is built on it."""

import secrets

from gateway.engines.base import Gauges, KnownEngine, Order, Version
from gateway.engines.prometheus import samples, totals
from gateway.engines.template import Template
from gateway.json import Json
from gateway.request import CHAT_PATH, Headers, Request

MAX_RECOUNTED_TOKENS = 2048

_PROGRESS = (
    "vllm:prompt_tokens_total",
    "vllm:generation_tokens_total",
    "vllm:kv_cache_usage_perc",
    "vllm:gpu_cache_usage_perc",
)


class VLLM(KnownEngine):
    name = "vllm"
    owner: str | None = "vllm"
    other_task_paths = ("/pooling", "/v1/audio/transcriptions")
    health_paths = ("/health",)
    version_path = "/version"
    sleep_path = "/is_sleeping"
    # All of these need VLLM_SERVER_DEV_MODE=1.
    optional_flush_path = "/reset_prefix_cache"
    flush = (Order("/reset_prefix_cache?reset_running_requests=true"),)
    sleep = (Order("/sleep?level=1&mode=wait"),)
    wake = (Order("/wake_up"),)
    reload = (
        Order("/wake_up?tags=weights"),
        Order("/collective_rpc", b'{"method":"reload_weights"}'),
        Order("/wake_up?tags=kv_cache"),
    )
    splits_tokens_for_stop = True

    def streams_alike(self, request: Request, version: Version) -> bool:
        # In llm-scaler's 0.14, which signs as vLLM, only unstreamed answers keep reasoning apart from the text.
        return version[:2] != (0, 14) and super().streams_alike(request, version)

    def headers(self, given: Headers, body: Json, version: Version) -> Headers:
        # Until it added a suffix of its own, a request failed while another with its id was running.
        if version >= (0, 14, 0):
            return given
        suffix = f"-{secrets.token_hex(4)}".encode()
        return [(name, value + suffix if name == b"x-request-id" else value) for name, value in given]

    def counts_cheaply(self, path: str, template: Template, version: Version, limit: int | None) -> bool:
        # With a reasoning parser it recounts the whole answer for each token, on the event loop of all its streams.
        recounts = version >= (0, 27) and path == CHAT_PATH and template.may_think
        return not recounts or (limit is not None and limit <= MAX_RECOUNTED_TOKENS)

    def gauges(self, page: str) -> Gauges:
        cache_use = samples(page, "vllm:kv_cache_usage_perc") or samples(page, "vllm:gpu_cache_usage_perc")
        awake = samples(page, "vllm:engine_sleep_state", sleep_state="awake")
        return Gauges(
            running=sum(samples(page, "vllm:num_requests_running")),
            waiting=sum(samples(page, "vllm:num_requests_waiting")),
            cache_use=max(cache_use, default=0),
            asleep=0 in awake if awake else None,
            weights_discarded=1 in samples(page, "vllm:engine_sleep_state", sleep_state="discard_all"),
            progress=totals(page, *_PROGRESS),
        )


class LlmScaler(VLLM):
    """Its patches leave vLLM's HTTP layer alone, so it is as good as the version that it is built on."""

    name = "llm-scaler"
    owner = None  # it signs as vLLM, so it has to be configured
    assumed_version = (0, 14)
