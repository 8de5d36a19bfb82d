"""What the client is shown, and when."""

import pytest

from gateway.guard import Channel, Delta, End, Guard, Kind, Prompt, Rules
from gateway.guard.replay import as_tokens
from gateway.simulator import faults
from gateway.simulator.tokens import split_tokens
from tests.guard.driver import stream
from tests.guard.shapes import DEGENERATE, LEGITIMATE, fault_tokens, prose

OPENING = prose(60)
SENTENCE = faults.Loop().sentence
AT_LIMIT = End(0, at_limit=True)


def say(guard, text, choice=0):
    return list(guard.feed(text, [Delta(choice, Channel.CONTENT, text)]))


def test_a_bang_waits_for_the_next_delta():
    guard = Guard(Prompt(), Rules())
    assert [say(guard, text) for text in ("Hello", "!", " How")] == [["Hello"], [], ["!", " How"]]


def test_a_final_bang_is_delivered():
    assert stream(["Hello", "!"], end=AT_LIMIT).shown == "Hello!"


@pytest.mark.parametrize("first", ["!", "?!!"])
def test_none_of_a_bang_flood_is_shown(first):
    run = stream([*split_tokens(OPENING), first, *"!" * 150])
    assert run.shown == OPENING
    assert not run.trip.leaked


@pytest.mark.parametrize("unit", [" the", "G", "\n", "\ufffd", "<pad>", "<|endoftext|>"])
def test_only_a_few_units_of_another_flood_are_shown(unit):
    run = stream([*split_tokens(OPENING), *[unit] * 1000])
    assert run.trip.kind is Kind.FLOOD
    assert run.shown.removeprefix(OPENING).count(unit) <= 8
    assert not run.trip.leaked


def test_about_two_copies_of_a_loop_are_shown():
    run = stream(split_tokens(OPENING + SENTENCE * 40))
    assert run.shown.count(SENTENCE) == 2
    assert not run.trip.leaked


def test_held_text_is_released_as_soon_as_the_repetition_ends():
    guard = Guard(Prompt(), Rules())
    shown = "".join(piece for token in split_tokens(SENTENCE * 6) for piece in say(guard, token))
    assert shown.count(SENTENCE) == 2
    assert shown + "".join(say(guard, " Done")) == SENTENCE * 6 + " Done"


@pytest.mark.parametrize("name", ["lines in digits", "zero matrix", "empty table"])
def test_grids_and_repetition_that_was_asked_for_are_not_held(name):
    prompt, text, _ = LEGITIMATE[name]
    guard = Guard(Prompt(prompt, prompt), Rules())
    assert [piece for piece in as_tokens(text) if not say(guard, piece)] == []


def test_text_flows_again_past_the_cap_and_still_trips():
    run = stream(split_tokens(SENTENCE * 40), max_held_chars=100)
    assert run.shown.count(SENTENCE) > 10
    assert run.trip.leaked


@pytest.mark.parametrize("name", ["endless rule", "endless grid", "rewording", "word chain", "scraps"])
def test_what_could_not_be_held_is_reported_as_leaked(name):
    assert stream(as_tokens(DEGENERATE[name][1].text)).trip.leaked


def test_a_flood_that_follows_shown_salad_is_reported_as_leaked():
    salad = DEGENERATE["word chain"][1].text[-640:]
    trip = stream([*as_tokens(salad), *"!" * 150]).trip
    assert (trip.kind, trip.leaked) == (Kind.FLOOD, True)


@pytest.mark.parametrize("name", ["bangs", "sentence", "rewording", "word chain"])
def test_nothing_leaks_from_an_answer_that_arrives_whole(name):
    run = stream([DEGENERATE[name][1].text])
    assert (run.shown, run.trip.leaked) == ("", False)


def test_observing_reports_the_trip_and_changes_nothing():
    text = OPENING + "!" * 300 + " The end."
    run = stream(text, hold=False)
    assert (run.shown, run.trip.kind) == (text, Kind.FLOOD)


def test_a_continuation_is_judged_together_with_what_was_shown():
    run = stream(split_tokens(SENTENCE * 13), shown=OPENING + SENTENCE * 2)
    assert run.trip.onset <= len(OPENING + SENTENCE)
    assert len(run.shown) < len(SENTENCE)


def test_items_keep_their_order_while_one_choice_waits():
    guard = Guard(Prompt(), Rules())
    assert [say(guard, "!", 0), say(guard, "One", 1), say(guard, " So", 0)] == [[], [], ["!", "One", " So"]]


def test_choices_are_judged_apart():
    guard = Guard(Prompt(), Rules())
    for token in split_tokens(prose(120)):
        say(guard, token, 0)
        say(guard, "!", 1)
    assert guard.trip.choice == 1


@pytest.mark.parametrize(
    ("pieces", "kind"),
    [
        ("!!!", None),
        ("!!!!", Kind.FLOOD),
        ([OPENING, *"!" * 12], Kind.FLOOD),
        (split_tokens(SENTENCE * 4), None),
        (split_tokens(SENTENCE * 9), Kind.LOOP),
    ],
)
def test_at_the_token_limit_held_text_trips_if_it_is_well_on_its_way(pieces, kind):
    trip = stream(pieces, end=AT_LIMIT).trip
    assert (trip and trip.kind) is kind
    assert stream(pieces).trip is None


@pytest.mark.parametrize(("hidden", "expected", "trips"), [(63, False, False), (64, False, True), (64, True, False)])
def test_hidden_tokens_at_the_limit(hidden, expected, trips):
    run = stream(["So"], end=End(0, at_limit=True, hidden_tokens=hidden), silence_expected=expected)
    assert (run.trip is not None) is trips


@pytest.mark.parametrize(
    ("empties", "expected", "trips"), [(511, False, False), (512, False, True), (512, True, False)]
)
def test_empty_deltas_in_a_row(empties, expected, trips):
    pieces = fault_tokens(faults.EmptyDeltas(), empties)
    assert (stream([*pieces, "So", *pieces], silence_expected=expected).trip is not None) is trips
