"""Refusals that would repeat in every turn."""

import json

import pytest

from gateway.simulator import TEMPLATES, Drop, HttpError, SimulatedEngine, Template, right_answer
from gateway.upstream.rewrites import IMAGE_LEFT_OUT
from tests.harness import PATHS, QUESTION, clients_requests, fail_in_turn, request_body, until

RIGHT = right_answer(QUESTION).text
ASKED = {"role": "user", "content": QUESTION}
QWEN_EFFORTS = ("xhigh", "medium", "low")
ONE_ATTEMPT = {"retry": {"max_attempts": 1}}


def said(role, content):
    return {"role": role, "content": content}


def called(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": "Done."}]


def images(*numbers):
    return [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number}"}} for number in numbers]


def generations(engine):
    return [record for record in clients_requests(engine) if record.path in PATHS.values()]


def words(count):
    return " word" * count


CASES = {
    "effort": ({"efforts": QWEN_EFFORTS}, {"reasoning_effort": "high"}),
    "system_turn": (
        {"system_first": True},
        {"messages": [said("user", "Hi."), *called("{}"), said("system", "Hurry.")]},
    ),
    "earlier_call": ({"parses_arguments": True}, {"messages": [said("user", "Hi."), *called('{"path": "a')]}),
    "surrogate": ({"parses_arguments": True}, {"messages": [said("user", "Hi."), *called('{"a": "\\ud83d"}')]}),
    "images": ({"most_images": 1}, {"messages": [said("user", images(1, 2)), said("assistant", "Two.")]}),
    "token_limit": ({}, {"limit": 32_000, "messages": [said("user", words(6000)), said("assistant", "Yes.")]}),
}


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize(("flavor", "version", "stream"), [("vllm", "0.21.0", False), ("sglang", None, True)])
async def test_a_mend_is_free_blames_nobody_is_remembered_and_is_on_record(start, kind, flavor, version, stream):
    rules, fields = CASES[kind]
    rig = await start(SimulatedEngine(flavor, version=version, template=Template(**rules, status=500)), **ONE_ATTEMPT)
    first = [*fields.get("messages", ()), said("assistant", "Go on."), ASKED]
    for turns in (first, [*first, said("assistant", RIGHT), ASKED]):
        assert (await rig.ask(stream=stream, **fields | {"messages": turns})).text == RIGHT

    refused, mended, next_turn = generations(rig.a)
    assert (refused.generated, mended.finished, next_turn.finished) == (0, True, True)
    assert next_turn.body["messages"][:-2] == mended.body["messages"]
    assert await rig.metric("mends_total", kind=kind) == await rig.metric("requests_total", outcome="ok") == 2
    incidents = [incident for incident in await rig.incidents() if incident["request_id"]]
    assert {(incident["kind"], incident["mend"]) for incident in incidents} == {("mended", kind)}


async def test_a_mended_request_stays_with_its_replica_whatever_else_could_take_it(start):
    strict = Template(efforts=QWEN_EFFORTS, system_first=True, parses_arguments=True)
    engines = SimulatedEngine(template=strict), SimulatedEngine(template=strict), SimulatedEngine(models=["other"])
    rig = await start(*engines, models={"sim": {"fallbacks": ["other"]}})
    turns = [ASKED, *called("{"), said("system", "Hurry."), ASKED]

    assert (await rig.ask(messages=turns, reasoning_effort="high")).status == 200
    assert [len(generations(engine)) for engine in engines] == [4, 0, 0]


@pytest.mark.parametrize(
    ("settings", "asked", "sent"),
    [
        ({"template": Template(efforts=QWEN_EFFORTS)}, "high", "xhigh"),
        ({"template": Template(efforts=QWEN_EFFORTS)}, "minimal", "low"),
        ({"template": Template(efforts=()), "owned_by": "library"}, "high", None),
        ({"version": "0.14.0"}, "max", "high"),
        ({"version": "0.14.0", "template": Template(efforts=QWEN_EFFORTS)}, "xhigh", "medium"),
    ],
)
async def test_an_effort_becomes_the_nearest_that_the_engine_names(start, settings, asked, sent):
    rig = await start(SimulatedEngine(**settings))
    for _ in range(2):
        assert (await rig.ask("responses", reasoning={"effort": asked})).text == RIGHT
        assert generations(rig.a)[-1].body.get("reasoning_effort") == sent


@pytest.mark.parametrize(
    ("refusal", "sent"),
    [
        ('invalid reasoning value: \'xhigh\' (must be "high", "medium", "low", or "none")', "high"),
        ("reasoning_effort='xhigh' is not supported by Harmony. Supported values are: high, medium, low.", "high"),
        ("Invalid reasoning effort: xhigh, expected one of ['low', 'max']", "max"),
        ("Harmony does not support reasoning effort xhigh", None),
    ],
)
async def test_other_engines_words_for_an_effort(start, refusal, sent):
    rig = await start("vllm")
    attempts = fail_in_turn(rig, HttpError(400, refusal))
    assert (await rig.ask(reasoning_effort="xhigh")).text == RIGHT
    assert attempts[1].body.get("reasoning_effort") == sent


async def test_a_client_that_wants_no_thought_gets_none_under_another_effort(start):
    rig = await start(SimulatedEngine(thinking=True, version="0.14.0", template=TEMPLATES["deepseek-v3.2"]))
    got = await rig.ask(reasoning_effort="none")
    assert (got.reasoning, got.text, generations(rig.a)[-1].body["reasoning_effort"]) == ("", RIGHT, "low")


async def test_an_effort_with_no_plain_meaning_is_the_clients_mistake(start):
    rig = await start(SimulatedEngine(template=Template(efforts=QWEN_EFFORTS)))
    assert (await rig.ask(reasoning_effort="banana")).status == 400
    assert len(generations(rig.a)) == 1


async def test_later_system_turns_become_user_turns_in_their_own_place(start):
    rig = await start(SimulatedEngine(template=TEMPLATES["qwen3.5"]))
    turns = [said("developer", "Be brief."), said("system", "Be kind."), said("user", "Hi."), said("assistant", "Yes?")]
    assert (await rig.ask(messages=[*turns, said("developer", "Hurry."), ASKED])).status == 200
    assert generations(rig.a)[-1].body["messages"] == [
        said("system", "Be brief.\n\nBe kind."),
        *turns[2:],
        said("user", f"[Developer message]\nHurry.\n\n{QUESTION}"),
    ]


@pytest.mark.parametrize(
    ("arguments", "read_as"),
    [
        ('{"path": "a', {"invalid_arguments": '{"path": "a'}),
        ('{"a": 1}{"a": 2}', {"invalid_arguments": '{"a": 1}{"a": 2}'}),
        ("", {}),
        (r'{"a": "\ud83d \ude00 \ud83d\ude00 \\ud83d"}', {"a": "\ufffd \ufffd \U0001f600 \\ud83d"}),
    ],
)
async def test_an_earlier_call_keeps_its_text(start, arguments, read_as):
    rig = await start(SimulatedEngine(template=Template(parses_arguments=True)))
    sound = called('{"kept":  1}')
    assert (await rig.ask(messages=[ASKED, *sound, *called(arguments)])).status == 200
    sent = generations(rig.a)[-1].body["messages"]
    assert (sent[1:3], json.loads(sent[3]["tool_calls"][0]["function"]["arguments"])) == (sound, read_as)


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
async def test_half_a_surrogate_pair_in_the_body(start, api):
    rig = await start("vllm")
    body = json.dumps(request_body(api, "Cut \ud83d, \ude00\ud83d\U0001f600 and \\ud83d"))
    assert (await rig.send("POST", PATHS[api], data=body, headers={"content-type": "application/json"})).status == 200
    assert generations(rig.a)[0].body["messages"][0]["content"] == "Cut \ufffd, \ufffd\ufffd\U0001f600 and \\ud83d"
    assert await rig.metric("mends_total", kind="surrogate") == 1


@pytest.mark.parametrize(
    ("turns", "kept"),
    [
        ([said("user", images(1, 2)), said("assistant", "Two."), said("user", images(3, 4))], images(2, 3, 4)),
        ([ASKED, *called("{}"), said("user", images(1, 2, 3, 4))], images(2, 3, 4)),
        ([said("user", images(1)), said("assistant", "One."), said("user", images(2, 3, 4, 5))], None),
        ([said("user", images(1, 2, 3, 4)), said("assistant", "I see"), said("system", "Go on.")], None),
    ],
    ids=["earlier", "from a tool", "just asked about", "before a system turn"],
)
async def test_the_oldest_images_are_left_out_but_never_those_of_the_question(start, turns, kept):
    rig = await start(SimulatedEngine(template=Template(most_images=3)))
    got = await rig.ask(messages=turns)
    sent = generations(rig.a)[-1].body["messages"]
    parts = [part for turn in sent if isinstance(turn.get("content"), list) for part in turn["content"]]
    if kept:
        assert (got.status, parts) == (200, [{"type": "text", "text": IMAGE_LEFT_OUT}, *kept])
    else:
        assert (got.status, got.error["message"][:9], sent) == (400, "At most 3", turns)


async def test_an_error_that_quotes_the_request_teaches_nothing(start):
    rig, claim = await start("vllm"), "At most 0 image(s) may be provided in one prompt."
    attempts = fail_in_turn(rig, HttpError(400, f"Bad value: {claim}"))
    turns = [said("user", images(1)), said("assistant", claim), ASKED]
    assert [(await rig.ask(messages=turns)).status for _ in range(2)] == [400, 200]
    assert [attempt.body["messages"] for attempt in attempts] == [turns, turns]


async def test_a_refusal_that_outlasts_its_mend_reaches_the_client(start):
    rig = await start("vllm")
    rig.a.fail(HttpError(400, "System message must be at the beginning."), times=None)
    got = await rig.ask(messages=[ASKED, said("system", "Hurry.")])
    assert (got.status, got.error["message"]) == (400, "System message must be at the beginning.")
    assert len(generations(rig.a)) == 2


ENGINES_THAT_REFUSE_LIMITS = pytest.mark.parametrize(
    ("flavor", "version"), [("vllm", "0.14.0"), ("vllm", "0.21.0"), ("sglang", None)]
)


@ENGINES_THAT_REFUSE_LIMITS
@pytest.mark.parametrize(("api", "limit"), [("messages", 32_000), ("completions", 32_000), ("responses", 64_000)])
async def test_a_limit_past_the_context_becomes_the_room_that_is_left(start, flavor, version, api, limit):
    rig = await start(SimulatedEngine(flavor, version=version))
    assert (await rig.ask(api, words(6000), limit=limit)).status == 200
    sent = generations(rig.a)[-1].body
    assert 0 <= 32_768 - 6000 - (sent.get("max_tokens") or sent["max_completion_tokens"]) < 10


@ENGINES_THAT_REFUSE_LIMITS
@pytest.mark.parametrize("prompt", [3500, 5000])
@pytest.mark.parametrize("missing", [(), ["/tokenize"]], ids=["counted", "not counted"])
async def test_a_prompt_that_leaves_too_little_room_overflows(start, flavor, version, prompt, missing):
    rig = await start(SimulatedEngine(flavor, version=version, max_model_len=4096, missing_routes=missing))
    got = await rig.ask(question=words(prompt), limit=4000)
    assert (got.status, "context length" in got.error["message"]) == (400, True)
    assert not any(record.generated for record in generations(rig.a))


async def test_with_no_count_at_least_half_of_the_room_is_found(start):
    rig = await start(SimulatedEngine(version="0.21.0", missing_routes=["/tokenize"]))
    assert (await rig.ask(question=words(28_000), limit=32_000)).status == 200
    assert 4768 / 2 <= generations(rig.a)[-1].body["max_tokens"] <= 4768


async def test_a_larger_context_comes_before_a_lower_limit(start):
    rig = await start(SimulatedEngine("sglang"), SimulatedEngine("sglang", max_model_len=65_536))
    assert (await rig.ask(question=words(6000), limit=32_000)).status == 200
    assert [[each.body["max_tokens"] for each in generations(engine)] for engine in (rig.a, rig.b)] == [[32_000]] * 2


async def test_a_cut_answer_goes_on_under_the_lower_limit(start):
    rig = await start(SimulatedEngine("sglang", max_model_len=2000))
    question = "Why, in 3000 tokens?"
    rig.a.fail(Drop(200))
    got = await rig.ask(question=question, stream=True, limit=4000, stream_options={"include_usage": True})

    assert [record.fault for record in generations(rig.a)][:2] == [None, Drop(200)]
    assert (got.error, got.finishes) == (None, ["length"])
    assert right_answer(question).text.startswith(got.text)
    assert 0 <= 2000 - got.usage["total_tokens"] < 10


async def test_an_engine_that_returns_is_not_held_to_what_it_refused_before(start):
    rig = await start(SimulatedEngine(template=Template(efforts=QWEN_EFFORTS)), health={"interval": 0.02})
    await rig.ask(reasoning_effort="high")
    await rig.a.stop()
    await until(lambda: rig.backend("a").failures)
    rig.a.template = Template()
    await rig.a.start()
    await until(lambda: not rig.backend("a").failures)

    assert (await rig.ask(reasoning_effort="high")).status == 200
    assert [each.body["reasoning_effort"] for each in generations(rig.a)] == ["high", "xhigh", "high"]
