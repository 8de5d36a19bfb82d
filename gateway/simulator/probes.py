"""The GET routes: health, models, versions and metrics."""

from aiohttp import web

from gateway.simulator.faults import Json
from gateway.simulator.reply import json_response
from gateway.simulator.scheduler import Scheduler
from gateway.simulator.settings import VERSIONS, Settings

_CREATED = 1_700_000_000
_SEQUENCES_THAT_FILL_THE_CACHE = 256  # when `slots` sets no number


def answer_probe(path: str, settings: Settings, scheduler: Scheduler) -> web.Response | None:
    version = VERSIONS[settings.flavor]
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
            return json_response({"version": version, "api_key": settings.api_key})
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
        "owned_by": settings.flavor,
        "root": root,
        "parent": parent,
        "max_model_len": None if parent else settings.max_model_len,
    }
    return card | {"permission": []} if settings.flavor == "vllm" else card


def _metrics(settings: Settings, scheduler: Scheduler) -> str:
    cache_use = min(scheduler.decoding / (settings.slots or _SEQUENCES_THAT_FILL_THE_CACHE), 1) * 0.5
    model = f'model_name="{next(iter(settings.models), "")}"'
    gauges: dict[str, dict[str, float]]
    if settings.flavor == "sglang":
        labels = f'engine_type="unified",{model},moe_ep_rank="0",pp_rank="0",tp_rank="0"'
        gauges = {
            "num_running_reqs": {labels: scheduler.decoding},
            "num_queue_reqs": {labels: scheduler.waiting},
            "token_usage": {labels: cache_use},
        }
    else:
        labels = f'engine="0",{model}'
        sleep = {"awake": not settings.asleep, "weights_offloaded": settings.asleep, "discard_all": False}
        gauges = {
            "num_requests_running": {labels: scheduler.decoding},
            "num_requests_waiting": {labels: scheduler.waiting},
            "num_requests_waiting_by_reason": {f'{labels},reason="capacity"': scheduler.waiting},
            "kv_cache_usage_perc": {labels: cache_use},
            "engine_sleep_state": {f'{labels},sleep_state="{state}"': value for state, value in sleep.items()},
        }
    lines = []
    for name, series in gauges.items():
        lines.append(f"# TYPE {settings.flavor}:{name} gauge\n")
        lines += [f"{settings.flavor}:{name}{{{key}}} {float(value)}\n" for key, value in series.items()]
    return "".join(lines)
