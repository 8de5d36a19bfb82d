"""Tool calls: they wait until they parse, and the same call again and again is a loop."""

import json

import pytest

from gateway.guard import Channel, Delta, End, Guard, Kind, Prompt, Rules


def send(guard, text, call=0, name=""):
    return list(guard.feed(text, [Delta(0, Channel.TOOL_ARGUMENTS, text, call, name)]))


def issue(calls, prompt=""):
    guard = Guard(Prompt(prompt, prompt), Rules())
    for number, arguments in enumerate(calls):
        send(guard, arguments, number, "act")
    return guard


def test_a_call_waits_until_its_arguments_parse():
    guard = Guard(Prompt(), Rules())
    text = json.dumps({"code": 'print("}") \\', "list": [{}]})
    assert [send(guard, character) for character in text] == [[]] * (len(text) - 1) + [list(text)]


def test_a_call_flows_when_calls_are_not_held():
    assert send(Guard(Prompt(), Rules(hold_tool_calls=False)), '{"a', name="act") == ['{"a']


@pytest.mark.parametrize("arguments", ['{"city": "Os', '{"city": Oslo}', "{} {}"])
def test_a_call_that_ends_broken_is_dropped(arguments):
    guard = issue([arguments])
    assert not guard.feed("finish", [], [End(0)])
    assert guard.broken_call
    assert guard.trip is None


@pytest.mark.parametrize("surplus", ["}", ' {"city": "Oslo"}', "Done."])
def test_text_after_a_whole_call_is_never_shown(surplus):
    guard = Guard(Prompt(), Rules())
    assert send(guard, '{"city": "Oslo"}', name="act") == ['{"city": "Oslo"}']
    assert send(guard, surplus) == []
    assert not guard.feed("finish", [], [End(0)])
    assert guard.broken_call


def test_whitespace_after_a_whole_call_passes():
    guard = issue(['{"city": "Oslo"}'])
    assert send(guard, "\n") == ["\n"]
    assert list(guard.feed("finish", [], [End(0)])) == ["finish"]
    assert not guard.broken_call


def test_a_call_cut_by_the_token_limit_is_released_and_marked():
    guard = issue(['{"city": "Os'])
    assert list(guard.feed("finish", [], [End(0, at_limit=True)])) == ['{"city": "Os', "finish"]
    assert guard.broken_call


def test_a_call_without_arguments_is_whole():
    guard = issue([""])
    assert list(guard.feed("finish", [], [End(0)])) == ["", "finish"]
    assert not guard.broken_call


@pytest.mark.parametrize("calls", [['{"stop": 1}'] * 20, ['{"stop": 1}', '{"stop": 2}'] * 10, [""] * 20])
def test_the_same_calls_again_and_again_are_a_loop(calls):
    trip = issue(calls).trip
    assert (trip.kind, trip.channel) == (Kind.LOOP, Channel.TOOL_ARGUMENTS)


def test_many_calls_that_differ_are_sound():
    assert issue(f'{{"room": {room}}}' for room in range(300)).trip is None


def test_equal_calls_that_were_asked_for_are_sound():
    assert issue(['{"sides": 6}'] * 30, "Roll the die 30 times.").trip is None


def test_a_flood_inside_a_later_call_is_placed_among_all_the_arguments():
    first, opening = '{"a": 1}', '{"text": "so'
    trip = issue([first, opening + "!" * 200]).trip
    assert (trip.kind, trip.onset) == (Kind.FLOOD, len(first + opening) + 1)
