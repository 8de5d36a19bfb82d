"""Turns that end normally, but with a call or an ending that is wrong."""

import json

import pytest

from gateway.simulator import Finish, HttpError, Replace, RightAnswer, SimulatedEngine, Slip, calls, says, thinks
from tests.harness import QUESTION, fail_in_turn, json_format, tool
from tests.sdks import EACH_API, STREAMED_OR_NOT, ask

ARGUMENTS = {"path": "2024", "lines": [4, 12], "limit": 80}
FIELDS = {"path": {"type": "string"}, "lines": {"type": "array"}, "limit": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["path"]}
WORDS = "Next I will open the notes:"
MARKUP = '<tool_call>\n{"name": "read", "arguments": {"path": "a"}}\n</tool_call>'
CALL = [("read", ARGUMENTS)]
FORCED = {"chat": "required", "responses": "required", "messages": {"type": "any"}}
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


@pytest.fixture
async def rig(start):
    turn = RightAnswer.of(WORDS, calls=[json.dumps(ARGUMENTS)])
    return await start(SimulatedEngine(answers={QUESTION: turn}))


async def turn(rig, api, stream, *faults, strict=False, **fields):
    attempts = fail_in_turn(rig, *faults)
    tools = [tool(api, "read", SCHEMA, **({"strict": True} if strict else {})), tool(api, "other")]
    got = await ask(rig, api, stream=stream, tools=tools, **fields)
    assert attempts[0].fault == faults[0]
    return got, attempts


async def mends(rig):
    return [incident["mend"] for incident in await rig.incidents() if incident["kind"] == "mended"]


@EACH_API
@STREAMED_OR_NOT
async def test_a_call_that_does_not_fit_is_asked_for_again_strictly_and_whole(rig, api, stream):
    got, (first, second) = await turn(rig, api, stream, Slip(0, "no_arguments"), limit=4000)
    assert (got.text, got.calls) == (WORDS, CALL)
    assert [each["function"].get("strict") for each in second.body["tools"]] == [True, None]
    assert not second.body.get("stream")
    assert second.body["messages"] == first.body["messages"]
    assert (second.body.get("max_tokens") or second.body["max_completion_tokens"]) == 2 * first.generated + 1024


@STREAMED_OR_NOT
async def test_a_misfit_that_stays_is_delivered_unless_its_tool_is_strict(rig, stream):
    always = [Slip(0, "no_arguments")] * 3
    got, attempts = await turn(rig, "chat", stream, *always)
    assert (got.text, got.calls, len(attempts)) == (WORDS, [("read", {})], 2)
    assert await rig.metric("requests_total", outcome="doubtful") == 1

    attempts = fail_in_turn(rig, *always)
    got = await rig.ask(stream=stream, tools=[tool("chat", "read", SCHEMA, strict=True)])
    assert (got.error["code"], got.arguments, len(attempts)) == ("backend_failed", "", 3)


async def test_an_engine_that_refuses_strict_is_asked_without_at_no_cost(rig):
    await rig.reload(retry={"max_attempts": 2})
    got, attempts = await turn(
        rig, "chat", True, Slip(0, "no_arguments"), HttpError(400, "The schema does not compile.")
    )
    assert (got.calls, len(attempts)) == (CALL, 3)
    assert "strict" not in attempts[2].body["tools"][0]["function"]


async def test_a_retry_that_runs_into_the_gateways_own_limit_is_not_the_clients_length(rig):
    rambles = Replace(0, says(RightAnswer.of(" ".join(f"step {number * 7919 % 10007}." for number in range(900))).text))
    got, attempts = await turn(rig, "chat", True, Slip(0, "lost_brace"), rambles, limit=8000)
    assert (got.text, got.calls, got.finish, len(attempts)) == (WORDS, CALL, "tool_calls", 3)


@EACH_API
@STREAMED_OR_NOT
async def test_values_sent_as_strings_get_their_types(rig, api, stream):
    got, attempts = await turn(rig, api, stream, Slip(0, "values_as_strings"))
    assert (got.text, got.calls, len(attempts)) == (WORDS, CALL, 1)
    assert await mends(rig) == ["retyped_value"]
    assert await rig.metric("mends_total", model="sim", kind="retyped_value") == 1


@EACH_API
@STREAMED_OR_NOT
async def test_a_call_with_no_arguments_at_all_gets_an_empty_object(rig, api, stream):
    got, attempts = await turn(rig, api, stream, Replace(0, calls("", name="other")))
    assert (got.calls, len(attempts), await mends(rig)) == ([("other", {})], 1, ["empty_arguments"])


async def test_a_call_that_was_cut_before_its_arguments_does_not_look_whole(rig):
    fail_in_turn(rig, Replace(0, calls("", name="other"), finish="length"))
    got = await rig.ask(tools=[tool("chat", "other")])
    assert (got.arguments, got.finishes) == ("", ["length"])


@EACH_API
async def test_a_parser_that_loses_the_last_brace_of_every_stream(rig, api):
    got, attempts = await turn(rig, api, True, *[Slip(0, "lost_brace")] * 3)
    assert (got.text, got.calls, len(attempts)) == (WORDS, CALL, 2)


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize("arguments", ["[1]", '"x"'])
async def test_arguments_that_are_no_object_are_broken(rig, api, stream, arguments):
    fail_in_turn(rig, *[Replace(0, calls(arguments, name="other"))] * 3)
    got = await rig.ask(api, stream=stream, tools=[tool(api, "other")])
    assert "not a JSON object" in got.error["message"]


@EACH_API
@STREAMED_OR_NOT
async def test_two_calls_with_one_id_each_get_their_own(rig, api, stream):
    twins = Replace(0, calls('{"a": 1}', name="other", id="one") + calls('{"a": 2}', name="other", id="one"))
    got, _ = await turn(rig, api, stream, twins)  # The reader asserts that the ids differ.
    assert (got.calls, await mends(rig)) == ([("other", {"a": 1}), ("other", {"a": 2})], ["call_id"])


async def test_an_id_of_an_earlier_turn_is_not_given_again(rig):
    earlier = {"id": "call_0", "type": "function", "function": {"name": "other", "arguments": "{}"}}
    history = [
        {"role": "assistant", "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": "call_0", "content": "."},
    ]
    fail_in_turn(rig, Replace(0, calls("{}", name="other", id="call_0")))
    got = await rig.ask(tools=[tool("chat", "other")], messages=[{"role": "user", "content": QUESTION}, *history])
    assert got.body["choices"][0]["message"]["tool_calls"][0]["id"] not in ("", "call_0")


@STREAMED_OR_NOT
async def test_calls_past_the_one_allowed_are_left_out(rig, stream):
    both = Replace(0, calls('{"a": 1}', name="other") + calls('{"a": 2}', name="other"))
    got, _ = await turn(rig, "chat", stream, both, parallel_tool_calls=False)
    assert (got.calls, await mends(rig)) == ([("other", {"a": 1})], ["extra_calls"])


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize(
    "fault", [Slip(0, "markup"), Slip(0, "no_call"), Replace(0, says(WORDS) + calls("{}", name="ls"))]
)
async def test_markup_a_lost_call_or_an_unknown_tool_gives_the_words_once_and_the_call(rig, api, stream, fault):
    got, attempts = await turn(rig, api, stream, fault)
    assert (got.text.rstrip(), got.calls, len(attempts)) == (WORDS, CALL, 2)
    assert [incident["kind"] for incident in await rig.incidents()].count("doubtful") == 1


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize(
    "output",
    [
        says(f"{WORDS[:-1]} {MARKUP}"),
        says(f"{WORDS}\n{MARKUP}\nI will wait for it."),
        says(f"{WORDS}\n{MARKUP}") + calls('{"path": "b"}', name="read"),
    ],
    ids=["in mid-sentence", "before more words", "beside a call"],
)
async def test_markup_is_never_shown_wherever_it_stands(rig, api, stream, output):
    got, attempts = await turn(rig, api, stream, Replace(0, output))
    assert (got.text.rstrip(": \n"), got.calls, len(attempts)) == (WORDS[:-1], CALL, 2)


@EACH_API
@pytest.mark.parametrize("bad_call", [calls("{}", name="read"), says(MARKUP)], ids=["misfit", "markup"])
async def test_an_example_of_markup_before_a_bad_call_is_not_cut(start, api, bad_call):
    words = f"The parser expects this:\n```\n{MARKUP}\n```\nSo I will read it."
    rig = await start(SimulatedEngine(answers={QUESTION: RightAnswer.of(words, calls=[json.dumps(ARGUMENTS)])}))
    got, attempts = await turn(rig, api, True, Replace(0, says(words) + bad_call))
    assert (got.text, got.calls, len(attempts)) == (words, CALL, 2)


@pytest.mark.parametrize(
    ("words", "tools", "doubted"),
    [
        ("First I will read the notes,", True, True),
        ("我先看一下笔记，", True, True),
        ("The build fails. I will look at the", True, True),
        ("The build fails. I will look at the", False, False),
        ("Fix the flaky build", True, False),
        ("The author is Dr. Smith of Yale", True, False),
        ("I could not find it :(", True, False),
        ("It is done. See docs/notes.md", True, False),
        ("Changes:\n- It builds. The tests pass too", True, False),
    ],
)
async def test_an_agents_turn_that_stops_in_mid_sentence_is_asked_to_go_on(start, words, tools, doubted):
    whole = RightAnswer.of(words + " and then report.", calls=[json.dumps(ARGUMENTS)] * tools)
    rig = await start(SimulatedEngine(answers={QUESTION: whole}))
    attempts = fail_in_turn(rig, cut := Replace(0, says(words)))
    got = await ask(rig, "chat", stream=True, tools=int(tools))
    assert [attempt.fault for attempt in attempts] == [cut] + [None] * doubted
    assert (got.text, len(got.calls)) == ((whole.text, 1) if doubted else (words, 0))


@STREAMED_OR_NOT
async def test_a_model_that_leaves_out_its_last_full_stop_is_not_failing(start, stream):
    rig = await start(SimulatedEngine(answers={QUESTION: RightAnswer.of(words := "Done. All tests pass")}))
    for _ in range(3):
        got, attempts = await turn(rig, "chat", stream, None)
        assert (got.text, got.finish, len(attempts)) == (words, "stop", 2)
    assert (await rig.get("/admin/status"))["problems"] == []


async def test_a_doubtful_turn_is_delivered_if_no_engine_will_carry_it_on(start):
    rig = await start(SimulatedEngine(answers={QUESTION: RightAnswer.of(words := "Please paste it here:")}))
    attempts = fail_in_turn(rig, None, *[anew := Replace(0, thinks("Let me think."))] * 2)
    got = await ask(rig, "chat", stream=True, tools=1)
    assert ([attempt.fault for attempt in attempts], got.text, got.finish) == ([None, anew, anew], words, "stop")


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize("words", ["Please paste it here:", "The turn ends with `"])
async def test_words_that_always_stop_so_are_delivered_once(start, api, stream, words):
    rig = await start(SimulatedEngine(answers={QUESTION: RightAnswer.of(words)}))
    got, attempts = await turn(rig, api, stream, None)
    assert (got.text, got.finish, len(attempts)) == (words, "stop", 2)


@EACH_API
@STREAMED_OR_NOT
async def test_prose_where_a_call_was_forced_is_never_shown(rig, api, stream):
    got, _ = await turn(rig, api, stream, Replace(0, says("I would rather not.")), tool_choice=FORCED[api])
    assert (got.text, got.calls) == (WORDS, CALL)


@EACH_API
@STREAMED_OR_NOT
async def test_a_call_that_is_reported_and_never_sent_is_an_error(rig, api, stream):
    attempts = fail_in_turn(rig, *[Finish(0, "tool_calls")] * 3)
    got = await rig.ask(api, stream=stream, tools=1)
    assert (got.status, len(attempts)) == (502, 3)


@STREAMED_OR_NOT
async def test_markup_where_no_call_is_allowed_is_retried_without_the_tools(start, stream):
    rig = await start(SimulatedEngine(answers={QUESTION: RightAnswer.of("The moon pulls.")}))
    got, attempts = await turn(rig, "chat", stream, Replace(0, says("<tool_call>{}</tool_call>")), tool_choice="none")
    assert got.text == "The moon pulls."
    assert attempts[1].body.keys().isdisjoint({"tools", "tool_choice"})


@EACH_API
@STREAMED_OR_NOT
async def test_a_second_end_of_thinking_is_taken_out(start, api, stream):
    rig = await start("vllm")
    fail_in_turn(rig, Replace(0, thinks("Hm.") + says("\n\n</think>\n\nThe moon pulls.")))
    got = await ask(rig, api, stream=stream)
    assert (got.reasoning, got.text, await mends(rig)) == ("Hm.", "The moon pulls.", ["thinking_marker"])


@pytest.mark.parametrize(
    ("output", "reasoning", "text"),
    [
        (thinks("Hm.") + says(" And so.</think>Yes."), "Hm. And so.", "Yes."),
        (thinks("Hm.") + says("It writes `</think>` there."), "Hm.", "It writes `</think>` there."),
        (says("It writes </think> there."), "", "It writes </think> there."),
    ],
    ids=["what precedes it is reasoning", "in code", "no thought"],
)
async def test_what_an_end_of_thinking_means(rig, output, reasoning, text):
    fail_in_turn(rig, Replace(0, output))
    got = await ask(rig, "chat", stream=False)
    assert (got.reasoning, got.text) == (reasoning, text)


@EACH_API
@STREAMED_OR_NOT
async def test_an_answer_about_the_markers_is_whole_and_a_second_thought_is_reasoning(rig, api, stream):
    about = '{"path": "Put it between <think> and </think> tags."}'
    fail_in_turn(
        rig, Replace(0, thinks("Hm.") + says(about)), Replace(0, thinks("Hm.") + says("<think>So.</think>Yes."))
    )
    got = await ask(rig, api, stream=stream)
    assert (got.reasoning, got.text, await mends(rig)) == ("Hm.", about, [])
    got = await ask(rig, api, stream=stream)
    assert (got.reasoning, got.text, await mends(rig)) == ("Hm.So.", "Yes.", ["thinking_marker"])


@EACH_API
async def test_json_that_does_not_fit_is_asked_for_again_or_is_an_error_once_shown(start, api):
    rig, misfit = await start("vllm"), Replace(0, says('{"file": "notes.txt", "why": "It has all the tide tables."}'))
    fail_in_turn(rig, misfit)
    assert "path" in json.loads((await rig.ask(api, **json_format(api, PATH))).text)

    fail_in_turn(rig, misfit, misfit, misfit)
    got = await rig.ask(api, stream=True, **json_format(api, PATH))
    assert (got.text[:7], bool(got.error), got.finishes) == ('{"file"', True, [])


@STREAMED_OR_NOT
async def test_json_that_the_token_limit_cuts_ends_as_length(start, stream):
    rig = await start("vllm")
    assert (await rig.ask(stream=stream, limit=5, **json_format("chat", PATH))).finishes == ["length"]
