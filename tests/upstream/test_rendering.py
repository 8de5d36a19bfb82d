"""What is learned of a chat template by rendering prompts, and what then goes up."""

import pytest

from gateway.apis import CHAT
from gateway.simulator import TEMPLATES, Drop, SimulatedEngine, Template, right_answer
from tests.answer.kit import read
from tests.harness import QUESTION, clients_requests, fail_in_turn, until

RIGHT = right_answer(QUESTION, thinking=True)
IN_THE_TEXT = Drop(RIGHT.tokens - 5)


def thinker(flavor, name, **settings):
    return SimulatedEngine(flavor, thinking=True, template=TEMPLATES[name], **settings)


def template_of(rig, backend="a", model="sim"):
    return rig.backend(backend).replicas[model].target.template


def renderings(engine):
    return sum(record.asks_for_template for record in engine.probes)


@pytest.mark.parametrize(
    ("flavor", "name", "continues", "closes"),
    [
        ("vllm", "qwen3", True, True),
        ("vllm", "qwen3.5", True, True),
        ("vllm", "gemma4", True, True),
        ("vllm", "deepseek-r1", True, False),
        ("vllm", "deepseek-v3.2", True, False),
        ("vllm", "deepseek-v4", False, False),
        ("vllm", "qwen4", False, False),
        *[("sglang", name, True, True) for name in TEMPLATES],
    ],
)
async def test_what_is_learned_is_what_the_engine_does(start, flavor, name, continues, closes):
    rig = await start(thinker(flavor, name))
    template = template_of(rig)
    assert (template.continues, template.closes_thought(read(CHAT))) == (continues, closes)

    question = [{"role": "user", "content": QUESTION}]
    turns = [*question, template.prefill("Enough.", "", {"messages": question})]
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    got = await rig.ask(messages=turns, stream=True, **flags)
    assert ((got.reasoning, got.text) == ("", RIGHT.text)) is closes


@pytest.mark.parametrize("name", ["deepseek-v4", "qwen4"])
async def test_a_cut_answer_is_never_given_to_an_engine_that_would_not_continue_it(start, name):
    rig = await start(thinker("vllm", name))
    attempts = fail_in_turn(rig, IN_THE_TEXT)
    got = await rig.ask(stream=True)

    assert (got.finishes, [attempt.fault for attempt in attempts]) == ([], [IN_THE_TEXT])
    assert "No replica can continue" in got.error["message"]


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "deepseek-v4", "gemma4", "mistral"])
async def test_sglang_gets_the_models_own_markers_and_no_opener_twice(start, name):
    rig, template = await start(thinker("sglang", name)), TEMPLATES[name]
    attempts = fail_in_turn(rig, IN_THE_TEXT)
    got = await rig.ask(stream=True)

    assert (got.error, got.reasoning, got.text) == (None, RIGHT.reasoning, RIGHT.text)
    prompt = template.render(attempts[1].body, vllm=False, thinking=True)
    assert prompt.startswith(f"<user>{QUESTION}<assistant>{template.opener}{RIGHT.reasoning}{template.closer}")


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_where_the_engine_cannot_render_the_table_decides(start, flavor):
    rig = await start(thinker(flavor, "qwen3", missing_routes=["/tokenize"]))
    attempts = fail_in_turn(rig, IN_THE_TEXT)

    assert (await rig.ask(stream=True)).text == RIGHT.text
    assert len(attempts) == 2
    assert not template_of(rig).closes_thought(read(CHAT))


async def test_no_thought_is_closed_where_a_grammar_would_then_never_bind(start):
    rig = await start(thinker("vllm", "qwen3"), thinker("sglang", "qwen3"))
    forced = read(CHAT, tool_choice="required")
    assert [template_of(rig, name).closes_thought(forced) for name in "ab"] == [True, False]


async def test_it_is_learned_once_and_again_when_the_engine_returns(start):
    rig = await start(thinker("vllm", "qwen3", adapters=["pirate"]), health={"interval": 0.02})
    asked, probed = renderings(rig.a), len(rig.a.probes)
    await until(lambda: len(rig.a.probes) > probed + 10)
    assert renderings(rig.a) == asked > 0
    assert template_of(rig, model="pirate").ends_thoughts

    await rig.a.stop()
    await until(lambda: rig.backend("a").failures)
    rig.a.template = TEMPLATES["deepseek-v4"]
    await rig.a.start()
    await until(lambda: not template_of(rig).continues)


@pytest.mark.parametrize("api", ["messages", "chat"])
async def test_a_clients_prefill_goes_to_a_replica_that_continues_it_or_is_refused(start, api):
    rig = await start(thinker("vllm", "deepseek-v4"), thinker("vllm", "qwen3"))
    begun = "".join(RIGHT.text_tokens[:5])
    fields = {"messages": [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": begun}]}
    fields |= {"stream": True, "continue_final_message": True, "add_generation_prompt": False}
    assert begun + (await rig.ask(api, **fields)).text == RIGHT.text
    assert not clients_requests(rig.a)

    alone = await start(thinker("vllm", "deepseek-v4"))
    got = await alone.ask(api, **fields)
    assert (got.status, "prefill" in got.error["message"], clients_requests(alone.a)) == (400, True, [])


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
@pytest.mark.parametrize("stream", [False, True])
async def test_what_follows_a_prefill_on_messages_is_text_and_not_reasoning(start, flavor, stream):
    rig = await start(thinker(flavor, "qwen3.5"))
    begun = "".join(RIGHT.text_tokens[:5])
    turns = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": begun}]
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    got = await rig.ask("messages", messages=turns, stream=stream, **flags)
    assert (got.reasoning, begun + got.text) == ("", RIGHT.text)


async def test_the_line_breaks_beside_a_marker_are_written_once(start):
    spaced = Template("<think>\n", "\n</think>\n\n")
    rig = await start(SimulatedEngine("sglang", thinking=True, template=spaced))
    prefill = template_of(rig).prefill("\nHm.\n", "\n\nTides", {"messages": []})
    assert prefill["content"] == "<think>\nHm.\n</think>\n\nTides"
