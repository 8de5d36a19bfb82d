"""What a client that is not trusted may not tell an engine. No I/O: a URL is judged by its text alone.

It is the client's own body that is judged, in any API's terms, so a model's `defaults` may hold all of this.
"""

import re
from collections.abc import Iterator

from gateway.config.schema import Media
from gateway.failure import Cause, Refusal
from gateway.json import Json, dig

_EFFECTS = {
    "puts a request ahead of other people's": "priority",
    "has the engine run a template": "chat_template chat_template_kwargs.chat_template",
    "has the engine run code": "custom_logit_processor logits_processors",
    "goes unchecked to the engine's plug-ins": "custom_params vllm_xargs data.data_format",
    "has the engine connect to an address": (
        "kv_transfer_params ec_transfer_params bootstrap_host bootstrap_port bootstrap_room"
    ),
    "bypasses the engine's own balancing": "routed_dp_rank disagg_prefill_dp_rank data_parallel_rank",
    "can enter another client's session": "session_params id_slot",
    "picks adapters that a key's `models` cannot limit": "lora",
    "gives the model a prompt that the gateway cannot read": "input_ids prompt_embeds",
    "lifts the engine's limits on media": (
        "mm_processor_kwargs media_io_kwargs images_config video_config max_dynamic_patch"
    ),
    "overrides the token limit": "n_predict",
}
FIELDS = {name: effect for effect, names in _EFFECTS.items() for name in names.split()}
"""Each field that reaches beyond its own request, and what it does. A dot leads into an object."""

_INLINE_MEDIA = frozenset({"input_audio", "input_video"})
"""These hold base64 in `data`, where llama.cpp also takes an address."""
_MEDIA = _INLINE_MEDIA | {kind + ending for kind in ("image", "video", "audio") for ending in ("", "_url", "_data")}
_FREE_FORM = frozenset(
    {"tools", "functions", "arguments", "metadata", "chat_template_kwargs"}
    | {"schema", "json_schema", "guided_json", "structured_outputs", "structural_tag", "structures"}
)
"""Names in these are the client's own, so one may be `image_url` and mean nothing to an engine."""

# Parsers disagree about where the host is once a URL has a user name, a backslash or a space, so none may.
_WEB_URL = re.compile(r"https?://([\w.-]{1,253}|\[[0-9a-f:.]{2,45}\])(:\d{1,5})?(?:[/?#]|\Z)", re.ASCII | re.IGNORECASE)
_REMEDY = "It needs a key with `trusted: true`."


def check(body: Json, media: Media) -> None:
    """Raises a Refusal that names the first field which only a trusted client may send."""
    for name, effect in FIELDS.items():
        if dig(body, *name.split(".")) is not None:
            raise Refusal(Cause.INVALID_REQUEST, f"`{name}` is not allowed, since it {effect}. {_REMEDY}", name)
    for place, url in _media_urls(body):
        if not (url.startswith("data:") or ((web := _WEB_URL.match(url)) and media.allows(web[1], web[2] or ""))):
            rule = "must be a data: URL, or an http(s) URL on a host in media.allowed_hosts, since the engine opens it"
            name = _spelled(place)
            raise Refusal(Cause.INVALID_REQUEST, f"`{name}` {rule}.", name)


_Place = tuple["_Place", str | int] | None
"""A linked list, so that a deep body costs no more for each value than a flat one."""


def _media_urls(body: Json) -> Iterator[tuple[_Place, str]]:
    """Engines take media in many shapes and places, with or without a `type`, so the whole body is searched."""
    pending: list[tuple[_Place, object, str]] = [(None, body, "")]
    while pending:
        place, value, role = pending.pop()
        if isinstance(value, str):
            yield place, value
        elif isinstance(value, list):
            kinds = (dict, list, str) if role in _MEDIA else (dict, list)
            pending += [((place, index), item, role) for index, item in enumerate(value) if isinstance(item, kinds)]
        elif isinstance(value, dict):
            for key, item in value.items():
                if isinstance(item, str):
                    if key in _MEDIA or (role in _MEDIA and key == "url") or _is_address(role, key, item):
                        yield (place, key), item
                elif isinstance(item, dict | list) and not _is_free_form(value, key):
                    pending.append(((place, key), item, _role_of(value, key, role)))


def _role_of(holder: Json, key: str, holders_role: str) -> str:
    """Messages puts an image's URL in its `source`. A document's never reaches an engine."""
    if key == "source" and holder.get("type") == "image":
        return "image"
    return holders_role if key == "url" else key


def _is_address(role: str, key: str, text: str) -> bool:
    """Base64 has no colon and no dot."""
    return role in _INLINE_MEDIA and key == "data" and (":" in text or "." in text)


def _is_free_form(holder: Json, key: str) -> bool:
    """The `input` of a Messages call is its arguments. That of the body, which always has a `model`, is a prompt."""
    if key == "input":
        return "model" not in holder and holder.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use")
    return key in _FREE_FORM


def _spelled(place: _Place) -> str:
    steps: list[str] = []
    while place:
        place, step = place
        steps.append(f"[{step}]" if isinstance(step, int) else f".{step[:40]}")
    return "".join(reversed(steps))[1:200]
