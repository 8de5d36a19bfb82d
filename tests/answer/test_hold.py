from gateway.apis import CHAT
from tests.answer.kit import answer_to, attempt_at, call_chunk, chunk, feed, finish
from tests.guard.shapes import prose
from tests.harness import Got


def test_a_held_call_costs_about_its_own_size_and_arrives_whole():
    words = [f"{word} " for word in prose(8000).split()]
    attempt = attempt_at(answer := answer_to(CHAT, stream=True, tools=1, limit=20_000))
    assert not feed(attempt, call_chunk('{"text": "', name="search"), *map(call_chunk, words), call_chunk('"}'))
    assert len(answer.transcript.held.events) < len(words) / 25
    got = Got.read(200, {"content-type": "text/event-stream"}, finish(attempt, chunk(finish="tool_calls")))
    assert got.arguments == f'{{"text": "{"".join(words)}"}}'


def test_held_text_is_not_let_go_by_a_delta_on_another_channel():
    for text, fields in [("\n<tool_call>", {"tools": 1}), ("!", {})]:
        attempt = attempt_at(answer_to(CHAT, {"guard": {"trail_chars": 0}}, stream=True, **fields))
        assert b"Sure" in feed(attempt, chunk("Sure"))
        assert not feed(attempt, *[chunk(text), chunk(delta={"reasoning": " hm"})] * 40)


def test_a_suspect_channel_that_the_model_has_left_is_shown_in_time():
    attempt = attempt_at(answer_to(CHAT, stream=True))
    assert b"!" not in feed(attempt, chunk(delta={"reasoning": "Easy"}), chunk(delta={"reasoning": "!"}), chunk("So"))
    assert b"!" in feed(attempt, *[chunk(f" {word}") for word in prose(100).split()])
