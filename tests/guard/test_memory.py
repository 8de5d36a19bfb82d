"""A guard stays small, whatever passes through it."""

import gc
import sys
from types import FunctionType, ModuleType

import pytest

from gateway.guard import Channel, Delta, Guard, Prompt, Rules
from gateway.guard.hold import MAX_ITEMS
from tests.guard.driver import cut_at_random
from tests.guard.shapes import LEGITIMATE, prose

MEGABYTE_PROMPT = (prose(2000, "archives") + "\n") * 100


def size_of(guard):
    """Bytes reachable from the guard, but for the prompt's own text, which belongs to the request."""
    seen, total, pending = {id(MEGABYTE_PROMPT)}, 0, [guard]
    while pending:
        thing = pending.pop()
        if id(thing) not in seen and not isinstance(thing, type | ModuleType | FunctionType):
            seen.add(id(thing))
            total += sys.getsizeof(thing)
            pending += gc.get_referents(thing)
    return total


def test_a_new_guard_keeps_nothing_of_a_large_prompt():
    assert len(MEGABYTE_PROMPT) > 1_000_000
    assert size_of(Guard(Prompt(MEGABYTE_PROMPT, MEGABYTE_PROMPT), Rules())) < 2000


@pytest.mark.parametrize("seed", range(3))
def test_a_long_answer_to_a_large_prompt_leaves_the_guard_small(seed):
    listings = (LEGITIMATE[name].text for name in ("hanoi", "sql rows", "wide rule", "fizzbuzz", "html cells"))
    text = "\n".join(prose(8000, f"part {seed}.{part}") + "\n" + listing for part, listing in enumerate(listings))
    guard = Guard(Prompt(MEGABYTE_PROMPT, MEGABYTE_PROMPT), Rules())
    for piece in cut_at_random(text, seed):
        guard.feed(None, [Delta(0, Channel.CONTENT, piece)])
    assert guard.trip is None
    assert len(text) > 200_000
    assert size_of(guard) < 80_000


def test_a_call_that_never_closes_cannot_fill_the_hold():
    guard = Guard(Prompt(), Rules())
    pieces = '{"text": "' + prose(5000)
    released = sum(len(guard.feed(None, [Delta(0, Channel.TOOL_ARGUMENTS, piece)])) for piece in pieces)
    assert len(pieces) > MAX_ITEMS
    assert released == len(pieces)


@pytest.mark.parametrize(
    "delta",
    [lambda n: Delta(n, Channel.CONTENT, "So"), lambda n: Delta(0, Channel.TOOL_ARGUMENTS, f'{{"n": {n}}}', n, "act")],
    ids=["choices", "calls"],
)
def test_a_backend_cannot_grow_the_guard_with_ever_new_indexes(delta):
    guard = Guard(Prompt(), Rules())
    sizes = []
    for start in (0, 1000):
        for number in range(start, start + 1000):
            guard.feed(None, [delta(number)])
        sizes.append(size_of(guard))
    assert sizes[1] < sizes[0] * 1.1
