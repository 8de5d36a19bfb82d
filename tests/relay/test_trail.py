"""What a streaming client is shown of an answer that goes wrong, and when it gets one that does not."""

import asyncio

import pytest

from gateway.simulator import Drop, Flood, Loop, Pause, Replace, RightAnswer, Salad, SimulatedEngine, right_answer, says
from tests.harness import PATHS, Got, fail_in_turn, request_body, until
from tests.sdks import EACH_API, ask

LONG = "Why are there tides, in 200 tokens?"
RIGHT = right_answer(LONG)
LONG_UNIT = " " + right_answer("What is rain, in 80 tokens?").text.replace("\n", " ")


@EACH_API
@pytest.mark.parametrize(
    "fault", [Flood(100, " the"), Flood(100), Loop(100, " Let me check the file again."), Loop(100)], ids=repr
)
async def test_a_flood_or_loop_after_sound_text_leaves_exactly_the_sound_answer(rig, api, fault):
    attempts = fail_in_turn(rig, fault)
    got = await ask(rig, api, LONG, stream=True)
    assert [attempt.fault for attempt in attempts] == [fault, None]
    assert (got.text, got.usage[1]) == (RIGHT.text, RIGHT.tokens)
    assert len(attempts[1].body["messages"][-1]["content"]) > 200


@pytest.mark.parametrize(
    "fault",
    [Flood(0, "aaaa"), Flood(0, "--------"), Replace(0, says("<un"), endless=says("k><un"))],
    ids=["a", "-", "unk"],
)
async def test_a_first_token_that_already_looks_like_a_flood_is_not_shown(rig, fault):
    attempts = fail_in_turn(rig, fault)
    assert (await ask(rig, "chat", LONG, stream=True)).text == RIGHT.text
    assert [attempt.fault for attempt in attempts] == [fault, None]


async def test_no_second_copy_of_a_long_passage_is_shown(rig):
    attempts = fail_in_turn(rig, fault := Loop(100, LONG_UNIT))
    got = await ask(rig, "chat", LONG, stream=True)
    assert attempts[0].fault == fault
    assert got.text.count(LONG_UNIT[:20]) == 1


async def test_without_a_trail_a_flood_that_was_shown_is_an_error(start):
    rig = await start(guard={"trail_chars": 0})
    fail_in_turn(rig, Flood(100, " the"))
    got = await rig.ask(question=LONG, stream=True)
    assert " the the the" in got.text
    assert (got.error["code"], got.finishes) == ("degenerate_output", [])


async def test_salad_just_before_the_engine_dies_is_dropped_with_the_trail(start):
    salad = "".join(token.text for token, _ in zip(Salad().tokens("content"), range(10), strict=False))
    spoiled = RightAnswer.of("".join(RIGHT.text_tokens[:100]) + salad.replace("\ufffd", "").replace("Ġ", ""))
    rig = await start(SimulatedEngine(answers={LONG: spoiled}), "sglang")
    attempts = fail_in_turn(rig, fault := Drop(spoiled.tokens))
    assert (await ask(rig, "chat", LONG, stream=True)).text == RIGHT.text
    assert attempts[0].fault == fault


@pytest.mark.parametrize("at", range(90, 120, 3))
async def test_salad_in_several_scripts_is_never_shown_once_the_trail_is_built(rig, at):
    attempts = fail_in_turn(rig, fault := Salad(at))
    assert (await ask(rig, "chat", LONG, stream=True)).text == RIGHT.text
    assert attempts[0].fault == fault


async def shown_at(rig, tokens, **fields):
    """The text that a client has while the engine waits after so many tokens. The whole must then arrive."""
    pause, received = Pause(tokens), bytearray()
    attempts = fail_in_turn(rig, pause)

    async def read():
        body = request_body("chat", LONG, stream=True, **fields)
        async with rig.http.post(rig.url + PATHS["chat"], json=body) as response:
            async for line in response.content:
                received.extend(line)

    def got():
        return Got.read(200, {"content-type": "text/event-stream"}, bytes(received))

    reading = asyncio.create_task(read())
    await until(lambda: attempts and attempts[0].fault)
    beats = received.count(b": keep-alive")
    await until(lambda: received.count(b": keep-alive") > beats + 2)
    shown = got()
    pause.until.set()
    await reading
    assert got().text == RIGHT.text
    return shown


async def test_the_first_token_goes_at_once_and_the_trail_builds_up(start):
    rig = await start("vllm", timeouts={"heartbeat": 0.05})
    assert (await shown_at(rig, 1)).text == RIGHT.text_tokens[0]
    for tokens, least, most in [(20, 0.3, 0.6), (150, 0, 1)]:
        written, shown = "".join(RIGHT.text_tokens[:tokens]), (await shown_at(rig, tokens)).text
        assert least < len(shown) / len(written) < most
    assert 128 <= len(written) - len(shown) < 128 + 48


@pytest.mark.parametrize(
    ("guard", "fields"), [({"trail_chars": 0}, {}), ({}, {"logprobs": True}), ({"mode": "observe"}, {})]
)
async def test_with_no_trail_every_chunk_goes_on_as_it_comes(start, guard, fields):
    rig = await start("vllm", guard=guard, timeouts={"heartbeat": 0.05})
    shown = await shown_at(rig, 50, **fields)
    pieces = [event["choices"][0]["delta"].get("content") for event in shown.events]
    assert tuple(filter(None, pieces)) == RIGHT.text_tokens[:50]


async def test_reasoning_is_whole_as_soon_as_the_text_begins(start):
    rig, right = (
        await start(SimulatedEngine(thinking=True), timeouts={"heartbeat": 0.05}),
        right_answer(LONG, thinking=True),
    )
    shown = await shown_at(rig, len(right.reasoning_tokens) + 1)
    assert (shown.reasoning, shown.text) == (right.reasoning, right.text_tokens[0])


@pytest.mark.parametrize("trail_chars", [0, 128])
async def test_no_join_falls_inside_what_could_be_a_stop_string(start, trail_chars):
    rig = await start("sglang", "sglang", guard={"trail_chars": trail_chars})
    for at in range(60, 70):
        attempts = fail_in_turn(rig, Drop(at))
        stops = [f"{token} END" for token in set(RIGHT.text_tokens[20:70:2])]
        assert (await rig.ask(question=LONG, stream=True, stop=stops)).text == RIGHT.text
        prefix = attempts[1].body["messages"][-1]["content"]
        assert not prefix.endswith(tuple(stop.removesuffix(" END") for stop in stops))


async def test_a_history_that_ends_in_an_assistants_turn_is_rescued(rig):
    messages = [{"role": "user", "content": LONG}, {"role": "assistant", "content": "One moment."}]
    attempts = fail_in_turn(rig, Drop(100))
    assert (await rig.ask(stream=True, messages=messages)).text == RIGHT.text
    assert attempts[1].body["messages"][:2] == messages
