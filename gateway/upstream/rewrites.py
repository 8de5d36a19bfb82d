"""Changes to a conversation that keep its meaning. None alters the body that it is given."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from gateway.history import just_asked, text_of
from gateway.json import Json, dumps, loads, without_half_pairs

IMAGE_LEFT_OUT = "[An image was left out here, because the model could not be given it.]"

_SYSTEM_ROLES = ("system", "developer")


def with_one_system_turn(body: Json) -> Json:
    """Later ones stay where they are, as user turns. Moved to the front, each would void the prefix cache."""
    messages = body["messages"]
    leading = list(takewhile(lambda message: message["role"] in _SYSTEM_ROLES, messages))
    turns = leading
    if [message["role"] for message in leading] not in ([], ["system"]):
        turns = [{"role": "system", "content": "\n\n".join([text_of(message["content"]) for message in leading])}]
    follows_note = False
    for message in messages[len(leading) :]:
        is_note = message["role"] in _SYSTEM_ROLES
        turn = _as_user_turn(message) if is_note else message
        # Some templates also insist that user and assistant alternate.
        if (is_note or follows_note) and turn["role"] == turns[-1]["role"] == "user":
            turns[-1] = turns[-1] | {"content": _joined(turns[-1]["content"], turn["content"])}
        else:
            turns.append(turn)
        follows_note = is_note
    return body | {"messages": turns}


def _as_user_turn(message: Json) -> Json:
    return {"role": "user", "content": f"[{message['role'].capitalize()} message]\n{text_of(message['content'])}"}


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_parts(first), *_parts(second)]


def _parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def with_whole_characters(body: Json) -> Json:
    """The body itself has no half of a surrogate pair, but a call's arguments are JSON that the engine reads again."""
    return _with_arguments(body, lambda arguments: without_half_pairs(arguments.encode()).decode())


def with_readable_calls(body: Json) -> Json:
    return _with_arguments(body, _as_object)


def _as_object(arguments: str) -> str:
    try:
        is_object = isinstance(loads(without_half_pairs(arguments.encode())), dict)
    except ValueError:
        is_object = False
    if is_object:
        return arguments
    return dumps({"invalid_arguments": arguments} if arguments.strip() else {}).decode()


def _with_arguments(body: Json, change: Callable[[str], str]) -> Json:
    def changed(call: Json) -> Json:
        match call:
            case {"function": {"arguments": str(arguments)} as function}:
                return call | {"function": function | {"arguments": change(arguments)}}
        return call

    messages = [
        message | {"tool_calls": list(map(changed, message["tool_calls"]))} if message.get("tool_calls") else message
        for message in body["messages"]
    ]
    return body | {"messages": messages}


def with_fewer_images(body: Json, most: int) -> Json:
    """The body is unchanged if that would take an image out of what a person has just asked."""
    messages = list(body["messages"])
    images = [
        (turn, place)
        for turn, message in enumerate(messages)
        if isinstance(message.get("content"), list)
        for place, part in enumerate(message["content"])
        if part.get("type") == "image_url"
    ]
    surplus = images[: max(len(images) - most, 0)]
    changed = {turn for turn, _ in surplus}
    if changed.intersection(just_asked(messages)):
        return body
    for turn in changed:
        messages[turn] = messages[turn] | {"content": list(messages[turn]["content"])}
    for turn, place in surplus:
        messages[turn]["content"][place] = {"type": "text", "text": IMAGE_LEFT_OUT}
    return body | {"messages": messages}
