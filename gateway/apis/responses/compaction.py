"""Compaction: the model sums up a conversation, and the client sends that back, sealed, in place of its history."""

from typing import Any

from gateway.answer.events import Finish
from gateway.failure import Cause, Refusal
from gateway.json import dig

TRIGGER = "compaction_trigger"
"""The type of the item that asks for it, as the last of a request's input."""

SUMMARY_REQUEST = (
    "Stop here, and call no tool. This conversation is about to be replaced by a summary, which you must write now. "
    "Whoever carries on will see nothing else. Give the standing instructions, what the user asked for in their own "
    "words, what has been done and found, and what remains. Keep exact names, paths, commands and figures."
)
SUMMARY_HEADING = "The conversation so far was replaced by this summary. Carry on from it."


def asks_to_compact(given: Any) -> bool:
    return isinstance(given, list) and bool(given) and dig(given[-1], "type") == TRIGGER


def require_whole(summary: str, finish: Finish) -> None:
    """The client throws its history away for the summary, so it never gets a cut or an empty one."""
    if finish.reason == "length":
        advice = "Compact a shorter conversation, or raise the token limit."
        raise Refusal(Cause.REJECTED, f"The summary was cut by the token limit or the model's context. {advice}")
    if not summary.strip():
        raise Refusal(Cause.DOUBT, "wrote no summary")
