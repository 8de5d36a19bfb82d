"""What trips, what does not, and that neither depends on how text is cut into deltas."""

from itertools import product

import pytest

from gateway.guard import Channel, End, Kind
from gateway.guard.replay import as_tokens, replay
from gateway.simulator import faults
from gateway.simulator.answers import right_answer
from gateway.simulator.vocabulary import WORDS
from tests.guard.driver import cut_at_random, stream
from tests.guard.shapes import DEGENERATE, LEGITIMATE, fault_tokens, prose

SEEDS = range(4)


@pytest.mark.parametrize("name", LEGITIMATE)
def test_legitimate_repetition_comes_out_exactly_as_it_went_in(name):
    prompt, text, channel = LEGITIMATE[name]
    for seed in SEEDS:
        run = stream(cut_at_random(text, seed), prompt, channel)
        assert run.trip is None
        assert run.shown == text


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_output_trips_at_the_same_place_however_it_is_cut(name):
    kind, (prompt, text, channel) = DEGENERATE[name]
    whole = stream([text], prompt, channel).trip
    assert whole.kind is kind
    for seed in SEEDS:
        run = stream(cut_at_random(text, seed), prompt, channel)
        assert (run.trip.kind, run.trip.onset, run.trip.detected_at) == (kind, whole.onset, whole.detected_at)
        assert text.startswith(run.shown)
        assert len(run.shown) < whole.detected_at


@pytest.mark.parametrize(
    "name",
    ["lines in digits", "lines in words", "lines in chinese", "lines in finnish", "numbered lines", "asked bangs",
     "quoted log", "log as a table", "translated log", "flat zeros", "sorted words", "monologue", "shanty", "rooms",
     "a count with an x", "a count in german", "a compound count", "quoted, uncounted", "quoted, twice a line",
     "a power of ten", "quoted in capitals", "daily plan", "mock records", "empty level", "filler paragraphs",
     "padded tokens", "recital", "pattern rows", "tickets"],
)  # fmt: skip
def test_it_is_the_prompt_that_makes_this_legitimate(name):
    assert stream([LEGITIMATE[name].text], "How do tides work?").trip is not None


def test_repetition_far_past_the_count_that_was_asked_for_trips():
    assert stream(["I will not shout\n" * 300], 'Write "I will not shout" 50 times.').trip.kind is Kind.LOOP


def test_asking_for_repetition_does_not_excuse_a_broken_engine():
    assert stream("!" * 120, 'Write "I will not shout" 500 times.').trip.kind is Kind.FLOOD


@pytest.mark.parametrize(
    ("fault", "kind", "tokens"),
    [
        (faults.Flood(), Kind.FLOOD, 120),
        (faults.Loop(), Kind.LOOP, 200),
        (faults.Drift(), Kind.DRIFT, 600),
        (faults.Salad(), Kind.SALAD, 400),
    ],
)
@pytest.mark.parametrize("sound_tokens", [0, 7, 1500])
def test_a_fault_trips_in_time_wherever_it_starts(fault, kind, tokens, sound_tokens):
    prompt = "Tell a story in 20000 tokens"
    sound = list(right_answer(prompt).text_tokens[:sound_tokens])
    assert stream(sound + fault_tokens(fault, tokens), prompt).trip.kind is kind


@pytest.mark.parametrize(
    ("opening", "channel"),
    [
        ("", Channel.CONTENT),
        ("It was late", Channel.REASONING),
        ("```fortran\n", Channel.CONTENT),
        (f"```fortran\n{'!' * 80}\n! Solver\n", Channel.CONTENT),
        ('{"text": "', Channel.TOOL_ARGUMENTS),
        ('{"text": "end\\n', Channel.TOOL_ARGUMENTS),
    ],
)
@pytest.mark.parametrize("prompt", ["", "Use 500 words and no exclamation marks.", f"Tidy this:\n{'!' * 80}\n"])
def test_bangs_trip_within_112_characters_wherever_they_start(opening, channel, prompt):
    for shift, size in product(range(32), (1, 4, 16)):
        trip = stream([" " * shift + opening, *["!" * size] * (112 // size)], prompt, channel).trip
        assert (trip.kind, trip.excerpt, trip.leaked) == (Kind.FLOOD, "!", False)


def test_the_widest_banner_passes_if_its_end_has_arrived():
    banner = f"{'!' * 132}\n! Solver\n"
    assert stream(["```\n", banner]).trip is None
    assert stream(["```\n", *banner]).trip.kind is Kind.FLOOD


@pytest.mark.parametrize("unit", ["1 ", "0", "-", ". "])
def test_an_answer_that_is_one_run_up_to_the_token_limit_trips(unit):
    text, prompt = unit * (400 // len(unit)), "Why is the sky blue?"
    assert stream(as_tokens(text), prompt, end=End(0, at_limit=True)).trip.kind is Kind.FLOOD
    assert stream(as_tokens(text), prompt).trip is None


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Print 900 ones.", "1 " * 200),
        ("List the flags.", "1 " * 200),
        ("Go on: 1 1 1 1", "1 " * 200),
        ("Give me zeros.", "0 " * 250),
        ('Print "=" until I say stop.', "=" * 500),
        ("Draw a very long rule.", "-" * 400),
        ("One third as a decimal, and keep going.", "0." + "3" * 500),
        ("The board at the start, as JSON.", '{"board": [' + "0, " * 300),
        ("Compare the plans.", "| Plan | Price | Notes |\n| --- | --- | " + "-" * 400),
    ],
)
def test_a_run_that_may_be_meant_survives_the_token_limit(prompt, text):
    run = stream(as_tokens(text), prompt, end=End(0, at_limit=True))
    assert (run.trip, run.shown) == (None, text)


def test_a_loop_is_reported_from_its_second_copy_with_its_unit():
    opening, unit = prose(50) + "\n", "Check the chain again. "
    trip = stream([opening + unit * 60]).trip
    assert (trip.onset, trip.excerpt) == (len(opening + unit), unit)
    assert "chain" not in trip.reason


def test_reasoning_may_go_round_for_longer_than_an_answer():
    _, (prompt, text, _) = DEGENERATE["circling"]
    answer, reasoning = (stream([text], prompt, channel).trip for channel in (Channel.CONTENT, Channel.REASONING))
    assert answer.detected_at < reasoning.detected_at


def test_long_prose_is_hardly_ever_held():
    text = prose(20_000)
    outcome = replay(as_tokens(text))
    assert outcome.trip is None
    assert outcome.held < len(text) / 1000


def canary(pieces):
    return stream(pieces, end=End(0, at_limit=True), short_answer=True).trip


@pytest.mark.parametrize(
    ("pieces", "kind"),
    [
        (["!"] * 48, Kind.FLOOD),
        (["The", " sky"] + [" is"] * 46, Kind.FLOOD),
        (["-"] * 48, Kind.FLOOD),
        (["<|endoftext|>"] * 48, Kind.FLOOD),
        ([""] * 48, Kind.FLOOD),
        (fault_tokens(faults.Salad(), 48), Kind.SALAD),
        (["It by it was to to  it by 5 it 5 it 6 5 "], Kind.SALAD),
        ([f" {thing}" for thing in WORDS["PERSON"][:48]], Kind.SALAD),
    ],
)
def test_a_broken_canary_trips(pieces, kind):
    assert canary(pieces).kind is kind


@pytest.mark.parametrize(
    "text",
    [
        "Blue.",
        "Why the sky looks blue\n==============================\n\nAir scatters short waves more than long ones.",
        "The sky is blue because the air scatters the short waves in sunlight far more than the long ones and so",
        "天空之所以是蓝色的，是因为Rayleigh散射：波长约450nm的蓝光比700nm的红光更容易被N2和O2分子散射。",
        "Небо голубое потому, что воздух рассеивает короткие волны сильнее, чем длинные.",
        "".join(fault_tokens(faults.Loop(), 48)),
    ],
)
def test_a_canary_that_is_language_passes(text):
    assert canary([text]) is None


def test_simulated_canaries_pass():
    assert [seed for seed in range(200) if canary(right_answer(f"Canary {seed}").text_tokens[:48])] == []
