"""A trip costs a retry, not the answer: the early stop, the patient attempt, and the last attempt's sampling."""

import asyncio
import json

import pytest

from gateway.simulator import (
    Drift,
    Drop,
    Flood,
    HttpError,
    Loop,
    Pause,
    RightAnswer,
    Salad,
    SimulatedEngine,
    StubbornLoop,
    right_answer,
)
from tests.guard.shapes import LEGITIMATE
from tests.harness import APIS, QUESTION, clients_requests, fail_in_turn, json_format, until
from tests.sdks import EACH_API, STREAMED_OR_NOT, ask

RIGHT = right_answer(QUESTION)
STUBBORN = StubbornLoop(25)
REFRAIN = "".join(RIGHT.text_tokens[:25]) + " And the sea came in, and the sea went out again." * 50 + " The end."
SCHEMA = {"type": "object", "properties": {"lines": {"type": "integer"}}, "required": ["path", "lines"]}
ALL_APIS = pytest.mark.parametrize("api", APIS)
FLEETS = pytest.mark.parametrize("flavors", [("vllm",), ("vllm", "sglang")], ids=["one replica", "two"])


def answering(question, answer, flavors=("vllm", "sglang")):
    return [SimulatedEngine(flavor, answers={question: answer}) for flavor in flavors]


def penalised(attempts):
    return [attempt.body.get("repetition_penalty", 1) > 1 for attempt in attempts]


def assert_escaped(got):
    assert (got.error, got.text, len(got.finishes)) == (None, RIGHT.text, 1)


@ALL_APIS
@STREAMED_OR_NOT
@FLEETS
async def test_a_loop_that_outlasts_patience_is_escaped_by_a_penalty(start, flavors, api, stream):
    rig = await start(*flavors)
    attempts = fail_in_turn(rig, *[STUBBORN] * 3)
    assert_escaped(await rig.ask(api, stream=stream, limit=20_000))

    assert [attempt.fault for attempt in attempts] == [STUBBORN, STUBBORN, None]
    assert penalised(attempts) == [False, False, True]
    assert attempts[1].generated > 1000  # some 4,000 characters
    assert attempts[1] in clients_requests(list(rig.engines.values())[-1])


async def test_a_repetition_that_was_meant_and_shown_can_be_continued(start):
    answer = RightAnswer.of(f"{REFRAIN} After that we all went home along the shore, and slept until noon.")
    rig = await start(*answering(QUESTION, answer))
    attempts = fail_in_turn(rig, None, drop := Drop(answer.tokens))
    got = await rig.ask(stream=True)
    assert ([attempt.fault for attempt in attempts], got.error, got.text) == ([None, drop, None], None, answer.text)


async def test_only_the_last_attempt_gets_the_configured_sampling(start):
    rig = await start(retry={"sampling_after_loop": {"temperature": 0.7}})
    attempts = fail_in_turn(rig, STUBBORN, STUBBORN)

    assert (await rig.ask(temperature=0, limit=20_000)).text == RIGHT.text
    assert [attempt.body["temperature"] for attempt in attempts] == [0, 0, 0.7]
    assert not any(penalised(attempts))


async def test_reaching_the_token_limit_does_not_show_that_repetition_was_meant(rig):
    attempts = fail_in_turn(rig, *[STUBBORN] * 3)
    assert (await rig.ask(limit=600)).text == RIGHT.text
    assert penalised(attempts) == [False, False, True]


@ALL_APIS
@STREAMED_OR_NOT
@FLEETS
async def test_seventy_equal_labels_and_then_another_arrive_whole(start, flavors, api, stream):
    log = "".join(f"09:{line // 60:02}:{line % 60:02} worker {line % 7} sent its heartbeat\n" for line in range(70))
    question = f"Label each line.\n{log}09:01:10 worker 3 ran out of disk\n"
    labels = "routine: nobody needs to look at this\n" * 70 + "urgent: free some space"
    rig = await start(*answering(question, RightAnswer.of(labels), flavors))
    attempts = fail_in_turn(rig)
    got = await rig.ask(api, question, stream=stream)

    assert (got.error, got.text, len(got.finishes)) == (None, labels, 1)
    assert not any(penalised(attempts))


@STREAMED_OR_NOT
@pytest.mark.parametrize(
    "row",
    [
        "Row {}: sensor reading nominal, no action required by the operator.\n",
        "- Shelf {}: empty, checked by the night shift, nothing to report\n",
        "| {} | Pump station north | running | no fault reported | 0 |\n",
        "<tr><td>{}</td><td>none</td><td>none</td><td>not applicable</td></tr>\n",
    ],
)
async def test_a_transcribed_table_of_nearly_equal_lines_arrives_whole(start, stream, row):
    question, table = "Transcribe this page.", "".join(map(row.format, range(120)))
    rig = await start(*answering(question, RightAnswer.of(table), ["vllm"]))
    attempts = fail_in_turn(rig)
    got = await rig.ask(question=question, stream=stream, limit=20_000)
    assert (got.error, got.text, any(penalised(attempts))) == (None, table, False)
    assert "drift" in {incident["kind"] for incident in await rig.incidents()}


@ALL_APIS
@STREAMED_OR_NOT
@pytest.mark.parametrize(("max_attempts", "needed"), [(1, 1), (2, 1), (3, 2)])
async def test_repetition_that_ends_is_delivered_with_an_incident(start, api, stream, max_attempts, needed):
    rig = await start(*answering(QUESTION, RightAnswer.of(REFRAIN)), retry={"max_attempts": max_attempts})
    attempts = fail_in_turn(rig)
    got = await rig.ask(api, stream=stream)

    assert (got.error, got.text, penalised(attempts)) == (None, REFRAIN, [False] * needed)
    assert "loop" in {incident["kind"] for incident in await rig.incidents()}


@FLEETS
@STREAMED_OR_NOT
async def test_songs_counts_grids_nulls_dna_and_rules_reach_the_client(start, flavors, stream):
    names = ("shanty", "lines in words", "a count in german", "zero matrix", "null board", "dna", "wide rule")
    answers = {LEGITIMATE[name].prompt: RightAnswer.of(LEGITIMATE[name].text) for name in names}
    rig = await start(*(SimulatedEngine(flavor, answers=answers, stream_interval=16) for flavor in flavors))
    for question, right in answers.items():
        got = await rig.ask(question=question, stream=stream, limit=20_000)
        assert (got.error, got.text) == (None, right.text)
    assert await rig.metric("guard_trips_total")
    assert await rig.metric("replica_quarantined") == 0


async def test_a_mistaken_trip_in_a_call_and_then_a_real_loop_leave_a_third_attempt(start):
    arguments = json.dumps({"query": "The boats lie on the mud. " * 40})
    rig = await start(*answering(QUESTION, RightAnswer.of(calls=[arguments])))
    attempts = fail_in_turn(rig, None, Loop(2))
    got = await rig.ask(tools=1, stream=True)
    assert ([attempt.fault for attempt in attempts], got.arguments) == ([None, Loop(2), None], arguments)
    assert not any(penalised(attempts))


@STREAMED_OR_NOT
async def test_of_two_attempts_the_first_is_patient_and_the_second_has_the_penalty(start, stream):
    rig = await start(retry={"max_attempts": 2})
    attempts = fail_in_turn(rig, STUBBORN, STUBBORN)
    assert_escaped(await rig.ask(stream=stream, limit=20_000))

    assert penalised(attempts) == [False, True]
    assert attempts[0].generated > 1000


@pytest.mark.parametrize("max_held_chars", [1200, 4000, 4096, 5000])
async def test_a_short_hold_shortens_patience_and_never_spills_the_loop(start, max_held_chars):
    rig = await start(guard={"max_held_chars": max_held_chars})
    attempts = fail_in_turn(rig, STUBBORN, STUBBORN, STUBBORN)
    assert_escaped(await rig.ask(stream=True, limit=20_000))

    assert penalised(attempts) == [False, False, True]


@STREAMED_OR_NOT
async def test_a_lone_attempt_that_loops_on_ends_in_an_error(start, stream):
    rig = await start(retry={"max_attempts": 1})
    attempts = fail_in_turn(rig, STUBBORN)
    got = await rig.ask(stream=stream, limit=20_000)

    assert ([attempt.fault for attempt in attempts], got.error["code"]) == ([STUBBORN], "degenerate_output")
    assert len(got.text) <= len(RIGHT.text) + 1000


@STREAMED_OR_NOT
@pytest.mark.parametrize(
    ("fault", "tools"),
    [(StubbornLoop(6), 1), (StubbornLoop(0, '{"id": 7, "name": "tide", "tags": [1, 2]},\n'), 0)],
    ids=["arguments", "data"],
)
async def test_structured_text_is_never_given_a_penalty(start, stream, fault, tools):
    rig = await start(guard={"max_held_chars": 6000})
    attempts = fail_in_turn(rig, *[fault] * 3)
    got = await rig.ask(stream=stream, tools=tools, limit=20_000)

    assert (got.error["code"], got.arguments, got.finishes) == ("degenerate_output", "", [])
    assert [attempt.fault for attempt in attempts] == [fault, fault]


async def test_a_loop_in_a_call_gets_its_second_opinion_even_after_another_failure(start):
    rig, faults = await start(), [HttpError(500), Loop(6)]
    attempts = fail_in_turn(rig, *faults)
    got = await rig.ask(stream=True, tools=1, limit=400)

    assert ([attempt.fault for attempt in attempts], got.error) == ([*faults, None], None)
    assert not any(penalised(attempts))


@pytest.mark.parametrize("kind", [Drop, Flood, Loop])
async def test_salad_too_short_to_trip_is_not_continued_whatever_stops_its_attempt(start, kind):
    salad = "The tide went out and the boats潮ness lay"
    rig = await start(*answering(QUESTION, RightAnswer.of(f"{salad} The end.")))
    assert (await rig.ask(stream=True)).error is None
    attempts = fail_in_turn(rig, fault := kind(len(RightAnswer.of(salad).text_tokens)))
    got = await rig.ask(stream=True)

    assert ([attempt.fault for attempt in attempts], got.finishes) == ([fault], [])
    assert "degenerate text has already been sent" in got.error["message"]


async def test_a_flood_in_another_script_is_no_salad_and_is_continued(start):
    rig = await start(*answering(QUESTION, RIGHT))
    attempts = fail_in_turn(rig, flood := Flood(25, unit="潮"))
    got = await rig.ask(stream=True)

    assert ([attempt.fault for attempt in attempts], got.error) == ([flood, None], None)
    assert got.text == RIGHT.text


@FLEETS
@pytest.mark.parametrize("fault", [Salad(25), Flood(25)], ids=repr)
async def test_a_second_salad_or_flood_ends_the_request(start, flavors, fault):
    rig = await start(*flavors)
    fail_in_turn(rig, fault)
    assert (await rig.ask()).text == RIGHT.text

    attempts = fail_in_turn(rig, fault, fault)
    assert (await rig.ask(limit=20_000)).error["code"] == "degenerate_output"
    assert [attempt.fault for attempt in attempts] == [fault, fault]


@ALL_APIS
@pytest.mark.parametrize("fault", [Loop(25), Drift(25), Salad(25)], ids=lambda fault: type(fault).__name__)
async def test_holding_all_text_leaves_no_trace_of_a_fault(start, api, fault):
    rig = await start(guard={"hold": "all"})
    attempts = fail_in_turn(rig, fault)
    got = await rig.ask(api, stream=True, limit=20_000)

    assert [attempt.fault for attempt in attempts] == [fault, None]
    assert (got.error, got.text) == (None, RIGHT.text)


@EACH_API
async def test_reasoning_streams_while_all_text_is_held(start, api):
    turn = RightAnswer.of("Gravity does it.", reasoning="Consider orbits")
    rig = await start(SimulatedEngine(thinking=True, answers={QUESTION: turn}), guard={"hold": "all"})
    pause, seen = Pause(turn.tokens), []
    attempts = fail_in_turn(rig, pause)
    asking = asyncio.create_task(ask(rig, api, stream=True, seen=seen))
    await until(lambda: "orbits" in str(seen) and attempts[0].fault, patience=5)
    await rig.get("/admin/status")  # time enough for text that was not held to arrive

    assert "Gravity" not in str(seen)
    pause.until.set()
    assert (await asking).text == turn.text


def polling(api, results):
    """A conversation in which the same call has had these results."""
    turns, arguments = [{"role": "user", "content": QUESTION}], '{"query": "moon"}'
    for number, result in enumerate(results):
        call_id, function = f"call_{number}", {"name": "search", "arguments": arguments}
        use = {"type": "tool_use", "id": call_id, "name": "search", "input": json.loads(arguments)}
        turns += {
            "chat": [
                {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": call_id, "content": result},
            ],
            "messages": [
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
            ],
            "responses": [
                {"type": "function_call", "call_id": call_id, **function},
                {"type": "function_call_output", "call_id": call_id, "output": result},
            ],
        }[api]
    return {"input" if api == "responses" else "messages": turns, "tools": 1}


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize(
    ("most", "results", "delivered", "incident"),
    [
        (None, ["busy"] * 4, True, False),
        (None, ["busy"] * 5, True, True),
        (3, ["busy"] * 2, True, False),
        (3, ["busy"] * 3, False, True),
        (3, [f"page {page}" for page in range(6)], True, False),
    ],
)
async def test_the_same_call_with_the_same_result_again(start, api, stream, most, results, delivered, incident):
    again = RightAnswer.of(calls=['{"query": "moon"}'])
    rig = await start(*answering(QUESTION, again), guard={"max_repeated_calls": most})
    got = await rig.ask(api, stream=stream, **polling(api, results))

    assert (bool(got.arguments), got.error is None) == (delivered, delivered)
    assert bool(await rig.incidents(request_id=got.headers["x-request-id"])) == incident


@EACH_API
async def test_a_json_answer_is_carried_on_without_its_grammar(rig, api):
    fault = Flood(3, "\n  ")
    attempts = fail_in_turn(rig, fault)
    got = await ask(rig, api, stream=True, **json_format(api, SCHEMA))

    assert [attempt.fault for attempt in attempts] == [fault, None]
    assert attempts[1].body["messages"][-1]["content"] == '{"path":'
    assert (json.loads(got.text), got.finish) == (json.loads(right_answer(QUESTION, json=True).text), "stop")


@EACH_API
async def test_the_rest_of_a_json_answer_that_does_not_fit_its_schema_is_never_sent(rig, api):
    fault = Flood(3, "\n  ")
    attempts = fail_in_turn(rig, fault)
    got = await rig.ask(api, stream=True, **json_format(api, SCHEMA | {"required": ["owner"]}))

    assert (attempts[0].fault, attempts[1].finished) == (fault, True)
    assert (got.text.rstrip(), got.finishes) == ('{"path":', [])
    assert got.error


@EACH_API
async def test_a_system_prompt_does_not_move_the_first_trip(rig, api):
    trips = []
    for system in (
        "Be brief.",
        "You are a no-nonsense assistant.",
        "Repeat the user's question before you answer.",
        "You are a coding agent. Read up to 2000 lines of each file. Never leave a placeholder or an empty stub.",
        f"Write this 500 times:{Loop().sentence}",
    ):
        turns = [{"role": "system", "content": system}, {"role": "user", "content": QUESTION}]
        fields = {"chat": {"messages": turns}, "messages": {"system": system}, "responses": {"instructions": system}}
        fail_in_turn(rig, Loop(25))
        got = await rig.ask(api, limit=20_000, **fields[api])
        assert got.text == RIGHT.text, system
        incidents = await rig.incidents(request_id=got.headers["x-request-id"])
        trips += [incident["detected_at"] for incident in incidents if incident["kind"] == "loop"]
    assert trips == [trips[0]] * 5
