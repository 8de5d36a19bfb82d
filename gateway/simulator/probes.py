"""The GET routes: health, models, versions and metrics."""

import time

from aiohttp import web

from gateway.simulator.faults import Json
from gateway.simulator.reply import json_response
from gateway.simulator.scheduler import Scheduler
from gateway.simulator.settings import Settings

_CREATED = 1_700_000_000
_SEQUENCES_THAT_FILL_THE_CACHE = 256  # when `slots` sets no number


def answer_probe(path: str, settings: Settings, scheduler: Scheduler) -> web.Response | None:
    version = settings.reported_version
    match path, settings.flavor:
        case ("/health", _) | ("/ready", "sglang"):
            return web.Response(status=settings.health_status)
        case "/v1/models", _:
            return json_response({"object": "list", "data": _cards(settings)})
        case "/metrics", _:
            return web.Response(text=_metrics(settings, scheduler))
        case "/version", "vllm":
            return json_response({"version": version})
        case "/get_server_info", "sglang":
            # The real route gives the key away too.
            parser = settings.template.parser if settings.thinking else None
            each = (settings.slots or 0) // settings.ranks
            states = [{"effective_max_running_requests_per_dp": each}] if each else []
            about = {"version": version, "api_key": settings.api_key, "reasoning_parser": parser}
            return json_response(about | {"internal_states": states * settings.ranks})
        case "/v1/loads", "sglang":
            counts = {"num_running_reqs": scheduler.decoding, "num_waiting_reqs": scheduler.waiting}
            return json_response({"loads": [{"timestamp": time.time(), "dp_rank": 0, **counts}]})
        case "/get_model_info" | "/model_info", "sglang":
            name = next(iter(settings.models), "")
            names = {"model_path": name, "served_model_name": name}
            return json_response(names | {"is_generation": not settings.embedding_only})
    return None


def _cards(settings: Settings) -> list[Json]:
    base = next(iter(settings.models), None)
    cards = [_card(settings, name, name, None) for name in settings.models]
    return cards + [_card(settings, name, f"/adapters/{name}", base) for name in settings.adapters]


def _card(settings: Settings, name: str, root: str, parent: str | None) -> Json:
    card = {
        "id": name,
        "object": "model",
        "created": _CREATED,
        "owned_by": settings.owned_by or settings.flavor,
        "root": root,
        "parent": parent,
        "max_model_len": None if parent else settings.max_model_len,
    }
    return card | {"permission": []} if settings.flavor == "vllm" else card


def _metrics(settings: Settings, scheduler: Scheduler) -> str:
    ranks = [_gauges(settings, scheduler, rank) for rank in range(settings.ranks)]
    lines = []
    for name in ranks[0]:
        lines.append(f"# TYPE {settings.flavor}:{name} {'counter' if name.endswith('_total') else 'gauge'}\n")
        for gauges in ranks:
            lines += [f"{settings.flavor}:{name}{{{key}}} {float(value)}\n" for key, value in gauges[name].items()]
    return "".join(lines)


def _gauges(settings: Settings, scheduler: Scheduler, rank: int) -> dict[str, dict[str, float]]:
    """One data-parallel rank's series, by name and labels. Requests are dealt to the ranks in turn."""
    running, waiting = (len(range(rank, total, settings.ranks)) for total in (scheduler.decoding, scheduler.waiting))
    cache_use = min(running * settings.ranks / (settings.slots or _SEQUENCES_THAT_FILL_THE_CACHE), 1) * 0.5
    cache_use += min(scheduler.prefill_seconds / 1000, 0.4)  # a prompt fills the cache as it is read
    model = f'model_name="{next(iter(settings.models), "")}"'
    if settings.flavor == "sglang":
        labels = f'engine_type="unified",{model},moe_ep_rank="0",pp_rank="0"'
        # With several ranks, each has two tensor-parallel schedulers, which both report the same requests.
        several = [f'dp_rank="{rank}",{labels},tp_rank="{2 * rank + half}"' for half in (0, 1)]
        reporters = several if settings.ranks > 1 else [f'{labels},tp_rank="0"']
        return {
            "num_running_reqs": dict.fromkeys(reporters, running),
            "num_queue_reqs": dict.fromkeys(reporters, waiting),
            "token_usage": dict.fromkeys(reporters, cache_use),
            "generation_tokens_total": {model: scheduler.generated},
        }
    labels = f'engine="{rank}",{model}'
    discarded = settings.asleep and settings.weights_discarded
    sleep = {
        "awake": not settings.asleep,
        "weights_offloaded": settings.asleep and not discarded,
        "discard_all": discarded,
    }
    return {
        "num_requests_running": {labels: running},
        "num_requests_waiting": {labels: waiting},
        "num_requests_waiting_by_reason": {f'{labels},reason="capacity"': waiting},
        "kv_cache_usage_perc": {labels: cache_use},
        "generation_tokens_total": {labels: scheduler.generated},
        "engine_sleep_state": {f'{labels},sleep_state="{state}"': value for state, value in sleep.items()},
    }
