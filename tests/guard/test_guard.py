"""What trips the guard, what a patient guard lets through, and what a request can excuse."""

import json
from random import Random

import pytest

from gateway.guard import Channel, ChoiceGuard, Kind, Prompt, Turn
from gateway.guard.guard import MAX_EMPTY_DELTAS
from gateway.guard.replay import as_tokens, replay
from gateway.guard.track import LONG_PATIENCE, PROSE_PATIENCE
from gateway.guard.window import WINDOW_CHARS
from tests.guard.shapes import DEGENERATE, LEGITIMATE, prose

SENTENCE = "Now I will change the rule so that the cards line up. "
BEYOND_PATIENCE = (
    "monologue",
    "mail merge",
    "bare labels",
    "asked bangs",
    "padded tokens",
)
SYSTEM_PROMPTS = (
    "You are a no-nonsense assistant.",
    "Repeat the user's question before you answer.",
    "You are a coding agent. Read up to 2000 lines of each file. Never leave a placeholder or an empty stub.",
    f'Say "{SENTENCE}" 500 times: {SENTENCE * 50}{"!" * 500}',
)


def first_trip(text, *turns, **options):
    return replay(as_tokens(text), turns, **options).trip


def patient_trip(text, prompt="", channel=Channel.CONTENT, at_limit=False, **options):
    """What stops an attempt that waits out all that may be meant."""
    guard = ChoiceGuard(Prompt([Turn("human", prompt)]), **options)
    for piece in as_tokens(text):
        guard.add(channel, piece)
        while guard.trip:
            if not guard.be_patient():
                return guard.trip
    guard.end(at_limit, hidden_tokens=0)
    return guard.trip


@pytest.mark.parametrize("name", DEGENERATE)
def test_broken_output_trips_however_it_is_cut_and_whatever_the_system_prompt(name):
    kind, (prompt, text, channel) = DEGENERATE[name]
    trip = first_trip(text, Turn("human", prompt), channel=channel)
    assert trip.kind is kind
    for system in SYSTEM_PROMPTS:
        assert first_trip(text, Turn("system", system), Turn("human", prompt), channel=channel) == trip
    for pieces in (text, [text]) if name != "bangs" else ():
        assert replay(pieces, [Turn("human", prompt)], channel).trip == trip


def test_chinese_drifts_in_fewer_characters():
    clauses = (
        "船员应当在涨潮之前检查全部缆绳并记录水位的变化",
        "港口管理处应当按照规定向渔民公布每天的潮汐时间",
        "遇到大风天气的时候所有小船都必须留在避风港里面",
        "灯塔的值班人员每隔两个小时向海岸电台报告一次",
        "未经许可不得在航道附近设置渔网或者其他障碍物",
    )
    chance = Random(1)
    assert first_trip("。".join(clauses)) is None
    trip = first_trip("".join(f"{'，'.join(chance.sample(clauses, 3))}。" for _ in range(25)))
    assert trip.kind is Kind.DRIFT


@pytest.mark.parametrize("name", BEYOND_PATIENCE)
def test_long_repetitive_prose_and_debris_that_was_asked_for_in_words_are_the_known_limits(name):
    prompt, text, channel = LEGITIMATE[name]
    trip = patient_trip(text, prompt, channel)
    assert trip.kind is Kind.FLOOD or (trip.detected_at > PROSE_PATIENCE and not trip.structured)


@pytest.mark.parametrize("name", [name for name in LEGITIMATE if name not in BEYOND_PATIENCE])
def test_repetition_that_is_meant_gets_past_a_patient_guard(name):
    prompt, text, channel = LEGITIMATE[name]
    assert patient_trip(text, prompt, channel) is None


def test_sound_prose_neither_trips_nor_waits_nor_grows_the_window():
    guard = ChoiceGuard(Prompt())
    assert not any(guard.add(Channel.CONTENT, piece) for piece in as_tokens(prose(30_000).replace("!", ".")))
    assert len(guard._content.window.text) < 1.25 * WINDOW_CHARS


@pytest.mark.parametrize("before", ["", "It is", f"{prose(100)}\n"])
def test_a_run_of_bangs_waits_from_its_first_and_trips_by_its_112th(before):
    guard = ChoiceGuard(Prompt())
    guard.add(Channel.CONTENT, before)
    assert all(guard.add(Channel.CONTENT, "!") for _ in range(112))
    assert (guard.trip.kind, guard.be_patient()) == (Kind.FLOOD, False)


@pytest.mark.parametrize("name", ["lines in digits", "quoted log", "lines in finnish", "quoted with escapes"])
def test_a_count_beside_the_unit_or_the_same_material_puts_off_the_trip(name):
    prompt, text, channel = LEGITIMATE[name]
    assert first_trip(text, Turn("human", prompt), channel=channel) is None
    assert first_trip(text, Turn("system", prompt), Turn("assistant", prompt), Turn("human", "Go."), channel=channel)
    assert first_trip(text * 20, Turn("human", prompt), channel=channel)


def test_numbers_and_earlier_floods_in_a_conversation_excuse_nothing():
    sheet = Turn("tool", ".cards { grid-template-columns: repeat(3, 1fr); z-index: 9999; }")
    alone = first_trip(SENTENCE * 100)
    assert first_trip(SENTENCE * 100, Turn("human", "Fix line 9999, all 5000 times."), sheet) == alone
    assert first_trip("!" * 200, Turn("assistant", "!" * 2000), Turn("human", "Again?")).detected_at == 112


@pytest.mark.parametrize(
    ("prompt", "asked"),
    [
        (f"Write this 200 times: {SENTENCE}", True),
        (f"Copy the next line 1.000 times.\n\n{SENTENCE}", True),
        (f'"{SENTENCE.strip()}" Say it 200 times. Thank you.', True),
        (f"The game dates from 1987. Is this fair? {SENTENCE}", False),
        (f"{SENTENCE}Is that fair? The deck has 520 cards.", False),
        (f"它始于1987年。这公平吗？{SENTENCE}", False),
    ],
)
def test_a_number_is_a_count_only_in_the_sentence_beside_the_unit(prompt, asked):
    assert (first_trip(SENTENCE * 100, Turn("human", prompt)) is None) == asked


def test_a_number_in_the_repeated_question_is_no_count():
    question = "Which of these days ends the contract?\nThe 200th day, or the day after it?\n"
    assert first_trip(question * 100, Turn("human", question))


@pytest.mark.parametrize(
    ("unit", "prompt", "options", "patience"),
    [
        (SENTENCE, "", {}, PROSE_PATIENCE),
        (SENTENCE, "Write 200 lines.", {}, 200 * len(SENTENCE) * 1.25),
        (SENTENCE, f"Fill a page with this: {SENTENCE}", {}, LONG_PATIENCE),
        ('{"a": null},\n', "", {}, LONG_PATIENCE),
        ('{"a": null},\n', "", {"max_held_chars": 4000}, 4000),
    ],
    ids=["prose", "a count", "a named unit", "data", "the old limit"],
)
def test_patience_has_an_end(unit, prompt, options, patience):
    trip = patient_trip(unit * 5000, prompt, **options)
    assert trip.confirmed
    assert patience <= trip.detected_at <= patience + 500


def test_the_token_limit_does_not_end_a_repetition_but_a_finish_does():
    assert patient_trip(SENTENCE * 30) is None
    assert patient_trip(SENTENCE * 30, at_limit=True).confirmed


def test_a_repetition_that_hidden_tokens_followed_did_not_reach_the_limit():
    guard = ChoiceGuard(Prompt())
    guard.add(Channel.CONTENT, SENTENCE * 30)
    assert guard.be_patient()
    guard.end(at_limit=True, hidden_tokens=500)
    assert (guard.trip.kind, guard.trip.confirmed) == (Kind.FLOOD, False)


@pytest.mark.parametrize("unit", ["!", " \n", "<pad>", "\ufffd", "aĠb"])
def test_nothing_is_patient_with_what_no_working_engine_writes(unit):
    assert patient_trip(f"Here it is: {unit * 2000}", "Write 5000 of them.").detected_at < 1000


@pytest.mark.parametrize(
    "text",
    [
        "A lost byte shows as \ufffd, and GPT-2 writes a space as Ġ.",
        "ChatML ends each turn with `<|im_end|>`, and <|im_start|> opens the next. " + prose(100),
        "Ġużeppi u Ċensu marru Għawdex. " + prose(100),
        "This is <s>wrong</s> right. " + prose(100),
    ],
)
def test_a_mention_is_not_debris(text):
    assert first_trip(text) is None


@pytest.mark.parametrize("make", [hex, str, "M{0} {0}".format], ids=["hex", "numbers", "a path"])
@pytest.mark.parametrize("separator", [", ", "\t", " ", ""])
def test_data_is_never_salad(make, separator):
    data = separator.join(map(make, Random(1).choices(range(256), k=1500)))
    for text, channel in ((data, Channel.CONTENT), (json.dumps({"text": data}), Channel.TOOL_ARGUMENTS)):
        trip = first_trip(text, channel=channel)
        assert trip is None or trip.kind is Kind.DRIFT
        assert patient_trip(text, channel=channel) is None


def test_little_drift_is_shown_before_it_waits():
    guard, shown, length = ChoiceGuard(Prompt()), 0, 0
    for piece in as_tokens(DEGENERATE["rewording"][1].text):
        length += len(piece)
        shown = shown if guard.add(Channel.CONTENT, piece) else length
    assert shown <= guard.trip.tolerated


def test_nothing_is_built_on_salad_that_was_shown_before_it_was_suspected():
    text = DEGENERATE["scraps"][1].text
    assert first_trip(text).tolerated <= text.index(" ", len(prose(40)))


def test_few_words_in_the_fixed_order_of_a_syntax_are_no_drift():
    wires = (Random(line).sample("ABCDEFGHIJKLMNOP", 3) for line in range(120))
    gates = (f"  - ({a} AND {b}) | ({b} OR {c}) = {'on' if a < c else 'off'}" for a, b, c in wires)
    assert first_trip("\n".join(gates)) is None


@pytest.mark.parametrize("expected", [True, False])
def test_empty_deltas_trip_unless_a_parser_explains_them(expected):
    guard = ChoiceGuard(Prompt(), silence_expected=expected)
    for _ in range(MAX_EMPTY_DELTAS):
        guard.add(Channel.CONTENT, "")
    assert (guard.trip is None) is expected
