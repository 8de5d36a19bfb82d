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
