"""Refusals that would repeat in every turn, and the change to the request that ends each. No I/O."""

from dataclasses import replace

from gateway.engines import errors
from gateway.failure import Cause, Failure
from gateway.json import Json
from gateway.request import Request
from gateway.upstream.server import Target


def mended(body: Json, request: Request, target: Target) -> Json:
    """The body, with the mends that this replica is known to need."""
    return (
        _with_one_system_message(body)
        if request.route.served_by and target.server.lacks(_later_system(target))
        else body
    )


def learn_from(failure: Failure, request: Request, target: Target, path: str, sent: Json) -> Failure:
    """If the same replica may take the request in another form, remember that, and say so in the failure."""
    if failure.cause is Cause.NO_ROUTE and path in request.route.served_by[:-1]:
        target.server.note_lack(path)
    elif request.route.served_by and errors.is_about_system_message(failure) and _with_one_system_message(sent) != sent:
        target.server.note_lack(_later_system(target))
    else:
        return failure
    return replace(failure, cause=Cause.MENDED)


def _later_system(target: Target) -> str:
    return f"later system messages for {target.card.name}"


def _with_one_system_message(chat: Json) -> Json:
    system = [message["content"] for message in chat["messages"] if message["role"] == "system"]
    others = [message for message in chat["messages"] if message["role"] != "system"]
    return chat | {"messages": [{"role": "system", "content": "\n\n".join(system)}, *others]} if system else chat
