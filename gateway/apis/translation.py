"""What reading Messages and Responses into chat's terms has in common.

Each API has one table, which says of every field in its schema whether it is read, passed up, ignored or refused.
A field that is in no table is taken for an engine's extension, and goes up as it is.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn, Self

from gateway.apis.billing import without_billing_line
from gateway.failure import Cause, Refusal
from gateway.json import MALFORMED, Json, whole_number

MAX_QUOTED_CHARS = 60
NO_SUCH_TOOL = "forces a call, but the request has no such tool that the client runs"
MEDIA_PARTS = frozenset({"image_url", "audio_url", "input_audio", "video_url"})


class Fate(Enum):
    PASSED = auto()
    """It means the same in chat."""
    IGNORED = auto()
    """It has no effect. docs/clients.md lists these."""
    OWN = auto()
    """The gateway acts on it elsewhere, and no engine gets it."""


class Refused(NamedTuple):
    advice: str


class Translation:
    """Builds a chat request. Whatever is malformed, or more than chat can express, is refused by its place."""

    def __init__(self) -> None:
        self.chat: Json = {}
        self.functions: dict[str, Json] = {}
        """The tools, by the name that the model calls."""
        self.prefilled = False
        """The model is to carry on the last turn, which is the assistant's."""
        self._turns: list[Json] = []
        self._place = ""
        """The path of the value that is being read, such as `messages[2].content[0]`."""

    def read(self, body: Json, table: Mapping[str, Fate | Refused | Callable[[Self, Any], None]], turns: str) -> Json:
        """Fields are read in the table's order. `turns` names the one that holds the conversation."""
        given = {name: value for name, value in body.items() if value is not None}
        self.chat = {name: value for name, value in given.items() if table.get(name, Fate.PASSED) is Fate.PASSED}
        if self.chat.pop("n", 1) != 1:
            self.refuse("must be left out, since this API gives one answer", at="n")
        for name, fate in table.items():
            self._place = name
            if isinstance(fate, Refused) and given.get(name):
                self.refuse(f"is not supported. {fate.advice}")
            if callable(fate) and name in given:
                try:
                    fate(self, given[name])
                except KeyError as missing:
                    self.refuse("is required", at=f"{self._place}.{missing.args[0]}")
                except MALFORMED:
                    self.refuse("is malformed")
        if turns not in given or not self._turns:
            self.refuse("must hold at least one message", at=turns)
        return self._finished()

    def each(self, items: Any, key: str = "") -> Iterator[Any]:
        """The items of a list, which is the present value or its field `key`. A refusal then names the item."""
        outer = self._place
        inner = f"{outer}.{key}" if key else outer
        if not isinstance(items, list):
            self.refuse("must be a list", at=inner)
        for index, item in enumerate(items):
            self._place = f"{inner}[{index}]"
            yield item
        self._place = outer

    def refuse(self, problem: str, at: str | None = None) -> NoReturn:
        place = at or self._place
        raise Refusal(Cause.INVALID_REQUEST, f"`{place}` {problem.removesuffix('.')}.", place) from None

    def refuse_kind(self, kind: object, key: str = "type") -> NoReturn:
        self.refuse(f"has the {key} {str(kind)[:MAX_QUOTED_CHARS]!r}, which is not supported here")

    def token_limit(self, value: Any) -> None:
        """Some engines read a limit of zero as none. They judge any other value themselves."""
        if whole_number(value) == 0:
            self.refuse("must be at least 1")
        self.chat["max_tokens"] = value

    def effort(self, holder: Json) -> None:
        if effort := holder.get("effort"):
            self.chat["reasoning_effort"] = string(effort)

    def add_system(self, parts: Sequence[Json]) -> None:
        texts = filter(None, map(without_billing_line, self.texts(parts)))
        self._turns += [{"role": "system", "content": text} for text in texts]

    def add_user(self, parts: Sequence[Json]) -> None:
        if parts:
            self._turns.append({"role": "user", "content": parts})

    def add_assistant(self, text: str = "", reasoning: str = "", call: Json | None = None) -> None:
        self._turns.append({"role": "assistant", "content": text, "reasoning": reasoning, "call": call})

    def add_result(self, call_id: str, parts: Sequence[Json]) -> None:
        self._turns.append({"role": "tool", "tool_call_id": string(call_id), "content": parts})

    def texts(self, parts: Sequence[Json]) -> list[str]:
        if any(part["type"] != "text" for part in parts):
            self.refuse("may hold only text")
        return [part["text"] for part in parts]

    def _finished(self) -> Json:
        chat = self.chat
        chat["messages"] = messages = _messages(self._turns)
        if self.prefilled and (last := messages[-1])["role"] == "assistant" and "tool_calls" not in last:
            if last["content"]:
                chat |= {"continue_final_message": True, "add_generation_prompt": False}
            elif len(messages) > 1:
                messages.pop()
        if self.functions:
            chat["tools"] = list(self.functions.values())
            return chat
        # Engines refuse these two fields in a request that has no tools.
        chat.pop("parallel_tool_calls", None)
        if chat.pop("tool_choice", "auto") not in ("auto", "none"):
            self.refuse(NO_SUCH_TOOL, at="tool_choice")
        return chat


def _messages(turns: Sequence[Json]) -> list[Json]:
    """Joins what chat templates expect as one message. Each run is joined once, so the time stays linear."""
    messages: list[Json] = []
    media: list[Json] = []
    for role, group in groupby(turns, itemgetter("role")):
        run = list(group)
        if role == "user":
            run[0]["content"] = [*media, *run[0]["content"]]
        elif media:
            messages.append({"role": "user", "content": media})
        media = []
        if role == "system":
            messages.append({"role": role, "content": "\n\n".join([turn["content"] for turn in run])})
        elif role == "assistant":
            messages.append(_assistant_message(run))
        elif role == "tool":
            # Most templates show only text in a tool's message, so its media follow in a user's.
            media = [part for turn in run for part in turn["content"] if part["type"] in MEDIA_PARTS]
            messages += [turn | {"content": _result_content(turn["content"])} for turn in run]
        else:
            messages += [turn | {"content": _user_content(turn["content"])} for turn in run]
    return [*messages, {"role": "user", "content": media}] if media else messages


def _assistant_message(run: Sequence[Json]) -> Json:
    message: Json = {"role": "assistant", "content": "".join([turn["content"] for turn in run])}
    if reasoning := "".join([turn["reasoning"] for turn in run]):
        # Which of the two keys an engine reads depends on its kind and version.
        message["reasoning"] = message["reasoning_content"] = reasoning
    if calls := [turn["call"] for turn in run if turn["call"]]:
        message["tool_calls"] = calls
    return message


def _user_content(parts: Sequence[Json]) -> str | Sequence[Json]:
    return str(parts[0]["text"]) if len(parts) == 1 and parts[0]["type"] == "text" else parts


def _result_content(parts: Sequence[Json]) -> str | Sequence[Json]:
    kept = [part for part in parts if part["type"] not in MEDIA_PARTS]
    return kept if any(part["type"] == "file" for part in kept) else "\n".join([part["text"] for part in kept])


def string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def text_part(text: str) -> Json:
    return {"type": "text", "text": string(text)}


def media_part(kind: str, url: str) -> Json:
    return {"type": f"{kind}_url", f"{kind}_url": {"url": string(url)}}


def file_part(name: str | None, data_url: str | None = None) -> Json:
    return {"type": "file", "file": {"filename": name, "file_data": data_url}}


def function(name: str, parameters: Json, declared: Json) -> Json:
    kept = {key: declared[key] for key in ("description", "strict") if declared.get(key) is not None}
    return {"type": "function", "function": {"name": string(name), **kept, "parameters": parameters}}


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    called = {"name": string(name), "arguments": string(arguments)}
    return {"id": string(call_id), "type": "function", "function": called}
