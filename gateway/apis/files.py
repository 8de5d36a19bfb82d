"""No engine's chat route takes a file. Text and images go up as what they are, and any other becomes a line of text.

An agent sends its history again in every turn, so a refusal would end its conversation. Only a file that the user has
just attached is refused, since the user can take it back, and would not want an answer that ignores it.
"""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any

from gateway.apis.translation import media_part, text_part
from gateway.failure import Cause, Refusal
from gateway.history import just_asked
from gateway.json import Json, dig
from gateway.mend import Mend

MAX_NAME_CHARS = 200

_DATA_URL = re.compile(r"data:([^;,]{1,100})[^,]{0,100};base64,")
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")


class _File:
    def __init__(self, part: Json) -> None:
        given = (dig(part, "file", key) for key in ("filename", "file_data"))
        self._name, self._url = (value if isinstance(value, str) else "" for value in given)
        self._media_type = found[1] if (found := _DATA_URL.match(self._url)) else ""

    def carried(self) -> Json | None:
        """A part that holds it and that engines take, if there is one."""
        if self._media_type.startswith("image/"):
            return media_part("image", self._url)
        with suppress(ValueError):
            if self._media_type.startswith(_TEXT_TYPES):
                text = b64decode(self._url.partition(",")[2]).decode("utf-8-sig")
                return text_part(f"File: {self._name}\n\n{text}" if self._name else text)
        return None

    def stand_in(self, field: str, just_attached: bool) -> Json:
        details = ", ".join(filter(None, (self._name[:MAX_NAME_CHARS], self._media_type)))
        label = f"a file ({details})" if details else "a file"
        if just_attached:
            problem = f"`{field}` ends with {label} that the model cannot read. Send its text, or its pages as images."
            raise Refusal(Cause.INVALID_REQUEST, problem, field)
        return text_part(f"[Left out: {label} that you cannot be given. Only text and images reach you.]")


def without_files(messages: list[Any], field: str) -> tuple[list[Any], list[Mend]]:
    """A chat request's messages, and the mend if any file was left out. `field` is the client's name for them."""
    places = [place for place, message in enumerate(messages) if _has_file(message)]
    if not places:
        return messages, []
    messages, newest, left_out = list(messages), just_asked(messages), False
    for place in places:
        parts = list(messages[place]["content"])
        for index, file in [(index, _File(part)) for index, part in enumerate(parts) if _is_file(part)]:
            carried = file.carried()
            parts[index] = carried or file.stand_in(field, just_attached=place in newest)
            left_out = left_out or not carried
        texts = [text for part in parts if isinstance(text := dig(part, "text"), str)]
        messages[place] = messages[place] | {"content": "\n".join(texts) if len(texts) == len(parts) else parts}
    return messages, [Mend.FILE] if left_out else []


def _has_file(message: Any) -> bool:
    return type(message) is dict and type(content := message.get("content")) is list and any(map(_is_file, content))


def _is_file(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "file"
