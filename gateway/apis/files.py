"""No engine's chat route takes a file. Text and images go up as what they are, and any other becomes a line of text.

An agent sends its history again in every turn, so a refusal would end its conversation. Only a file that the user has
just attached is refused, since the user can take it back, and would not want an answer that ignores it.
"""

from base64 import b64decode
from contextlib import suppress
from typing import Any

from gateway.apis.translation import media_part, text_part
from gateway.failure import Cause, Refusal
from gateway.json import Json, dig

MAX_LABEL_CHARS = 200

_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")


def without_files(messages: list[Any], field: str) -> list[Any]:
    """A chat request's messages. `field` is the client's name for them."""
    places = [place for place, message in enumerate(messages) if _has_file(message)]
    if not places:
        return messages
    messages, newest = list(messages), _newest_user_turn(messages)
    for place in places:
        message = messages[place]
        parts = [_carried(part, field, place in newest) if _is_file(part) else part for part in message["content"]]
        texts = [text for part in parts if isinstance(text := dig(part, "text"), str)]
        messages[place] = message | {"content": "\n".join(texts) if len(texts) == len(parts) else parts}
    return messages


def _has_file(message: Any) -> bool:
    return type(message) is dict and type(content := message.get("content")) is list and any(map(_is_file, content))


def _is_file(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "file"


def _newest_user_turn(messages: list[Any]) -> range:
    """The places of its messages, or none if it carries a tool's result."""
    roles = [dig(message, "role") for message in messages]
    end = len(roles)
    while end and roles[end - 1] not in ("user", "tool"):
        end -= 1
    start = end
    while start and roles[start - 1] != "assistant":
        start -= 1
    return range(0) if "tool" in roles[start:end] else range(start, end)


def _carried(part: Json, field: str, just_attached: bool) -> Json:
    name, url = (value if isinstance(value := dig(part, "file", key), str) else "" for key in ("filename", "file_data"))
    header, _, data = url.partition(",")
    media_type = header.removeprefix("data:").partition(";")[0] if header.startswith("data:") else ""
    if media_type.startswith("image/"):
        return media_part("image", url)
    if media_type.startswith(_TEXT_TYPES) and header.endswith(";base64"):
        with suppress(ValueError):
            text = b64decode(data).decode("utf-8-sig")
            return text_part(f"File: {name}\n\n{text}" if name else text)
    details = ", ".join(filter(None, (name[:MAX_LABEL_CHARS], media_type[:MAX_LABEL_CHARS])))
    label = f"a file ({details})" if details else "a file"
    if just_attached:
        problem = f"`{field}` ends with {label} that the model cannot read. Send its text, or its pages as images."
        raise Refusal(Cause.INVALID_REQUEST, problem, field)
    return text_part(f"[Left out: {label} that you cannot be given. Only its text, or images of it, could reach you.]")
