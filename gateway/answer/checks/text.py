"""Checks of how a turn's text ends. Each gives what is wrong, as words that follow a backend's name."""

import re

from gateway.answer.checks.output import Output
from gateway.answer.markup import calls_as_text, ends_in_markup
from gateway.json import loads
from gateway.request import Request

FEW_TOKENS = 64
"""Fewer than this may well be spent on nothing visible."""

_PROMISES_MORE = tuple(":：,，、")
_SENTENCE_BREAK = re.compile(r"[a-z]{3}[.!?] [A-Z]")
_LAST_WORDS = re.compile(r" [^\W\d_]+ [^\W\d_]+\Z")
_TAIL_CHARS = 64


def json_misfit(request: Request, output: Output) -> str | None:
    """Text that the client began, or that opens with its prompt, is not the whole of any JSON."""
    schema = request.json_schema
    if schema is None or request.prefilled or request.echoes or not _ended_by_itself(request, output):
        return None
    try:
        fits = output.schemas.fits(loads(output.text), schema)
    except ValueError:
        return "ended an answer that is not the JSON that was asked for"
    # A continuation has no grammar, so there only the gateway can vouch for the answer.
    if fits is None and output.continued:
        return "carried on the answer, but its schema cannot be checked"
    return "ended an answer that does not fit its schema" if fits is False else None


def invisible(request: Request, output: Output) -> str | None:
    """A parser may have been holding a long call. If so it does again, and the client gets its `length`."""
    wrote = output.calls or output.text.strip() or output.reasoning.strip()
    spent = output.finish.reason == "length" and (output.hidden_tokens if wrote else output.tokens) >= FEW_TOKENS
    return "spent the rest of the token limit on nothing visible" if spent else None


def markup(request: Request, output: Output) -> str | None:
    if not (request.offers_tools and _ended_by_itself(request, output)):
        return None
    in_thought = request.has_tools and ends_in_markup(output.reasoning)
    in_text = ends_in_markup(output.text) or calls_as_text(output.text, request.tools)
    return "wrote a tool call as text" if in_thought or in_text else None


def empty(request: Request, output: Output) -> str | None:
    return "ended with no answer" if _ended_by_itself(request, output) and not output.text.strip() else None


def broken_off(request: Request, output: Output) -> str | None:
    """A model that quotes its own end token stops at the backtick, and one that loses its call in mid-sentence.

    Only an agent's turn is doubted for that, since a transcribed page or a completion may rightly end so.
    """
    if not _ended_by_itself(request, output) or request.grammar_bound:
        return None
    text = output.text.rstrip()
    if request.has_tools and text.rstrip("*").endswith(_PROMISES_MORE):
        return "stopped at a colon or comma, and made no call"
    return "stopped at an opening backtick" if _ends_in_opening_backtick(text) else None


def no_full_stop(request: Request, output: Output) -> str | None:
    """Titles and list items need none, but a paragraph that ends its other sentences would end its last."""
    if not (request.has_tools and _ended_by_itself(request, output)) or request.grammar_bound:
        return None
    line = output.text.rstrip().rpartition("\n")[2]
    in_prose = line[:1].isalpha() and _LAST_WORDS.search(line[-_TAIL_CHARS:]) and _SENTENCE_BREAK.search(line)
    return "stopped in mid-sentence, and made no call" if in_prose else None


def _ends_in_opening_backtick(text: str) -> bool:
    if text.endswith("```"):
        return text.count("```") % 2 == 1
    line = text.rpartition("\n")[2]
    return line.endswith("`") and line.count("`") % 2 == 1


def _ended_by_itself(request: Request, output: Output) -> bool:
    """Not with a call, at the token limit, or at one of the client's stop strings."""
    finish = output.finish
    by_string = finish.stop or (finish.stop is None and request.body.get("stop"))
    return finish.reason == "stop" and not (by_string or output.calls)
