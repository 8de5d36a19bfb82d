"""vLLM, and Intel's llm-scaler, which is built on it."""

from gateway.engines.base import Gauges, KnownEngine, samples
from gateway.wire import Json


class VLLM(KnownEngine):
    name = "vllm"
    health_paths = ("/health",)
    version_path = "/version"
    sleep_path = "/is_sleeping"
    splits_tokens_for_stop = True

    def prefill(self, reasoning: str, text: str) -> Json:
        # The chat template closes the think block itself. Which key it is read from depends on the version.
        thoughts = {"reasoning": reasoning, "reasoning_content": reasoning} if reasoning else {}
        return super().prefill(reasoning, text) | thoughts

    def gauges(self, page: str) -> Gauges:
        cache_use = samples(page, "vllm:kv_cache_usage_perc") or samples(page, "vllm:gpu_cache_usage_perc")
        awake = samples(page, "vllm:engine_sleep_state", 'sleep_state="awake"')
        return Gauges(
            running=sum(samples(page, "vllm:num_requests_running")),
            waiting=sum(samples(page, "vllm:num_requests_waiting")),
            cache_use=max(cache_use, default=0),
            asleep=0 in awake if awake else None,
        )


class LlmScaler(VLLM):
    """Its patches leave vLLM's HTTP layer alone, so only the name differs."""

    name = "llm-scaler"
