"""A model's aliases, defaults and token cap, on every API."""

import logging

import anthropic
import pytest

from gateway.simulator import Flood, SimulatedEngine, right_answer
from tests import sdks
from tests.harness import APIS, QUESTION, SDK_KEY, clients_requests
from tests.server.kit import refusal, struck

LIMIT_KEYS = ("max_tokens", "max_output_tokens", "max_completion_tokens")


def sent(engine):
    return clients_requests(engine)[-1]


def limits_sent(engine):
    return [value for key, value in sent(engine).body.items() if key in LIMIT_KEYS and value is not None]


@sdks.EACH_API
@sdks.STREAMED_OR_NOT
async def test_an_alias_is_answered_under_its_own_name_and_counted_under_the_models(start, api, stream):
    rig = await start(models={"sim": {"aliases": ["claude-haiku-*"]}})
    name = "claude-haiku-4-5"
    assert (await sdks.ask(rig, api, model=name, stream=stream)).text == right_answer(QUESTION).text
    assert sent(rig.a).body["model"] == "sim"

    for engine in (rig.a, rig.b):
        engine.fault_for = lambda body: None if struck(rig.a) or struck(rig.b) else Flood(at=30)
    got = await rig.ask(api, model=name, stream=stream)
    holders = [event.get("response") or event.get("message") or event for event in got.events]
    assert (got.text, {each["model"] for each in holders if "model" in each}) == (right_answer(QUESTION).text, {name})
    assert await rig.metric("requests_total", model="sim", outcome="rescued") == 1
    assert "haiku" not in await rig.metrics_page()


async def test_an_exact_name_wins_and_then_the_longest_pattern(start):
    aliases = {"any": ["*"], "big": ["claude-*", "opus[1m]*", "claude-haiku-x"], "small": ["claude-haiku-*", "g?t*"]}
    rig = await start(
        SimulatedEngine(models=[*aliases, "claude-haiku-served"]),
        models={name: {"aliases": each} for name, each in aliases.items()},
    )
    for name, model in {
        "claude-haiku-4": "small",
        "claude-haiku-x": "big",
        "claude-haiku-served": "claude-haiku-served",
        "claude-opus": "big",
        "opus[1m]": "big",
        "opus1": "any",
        "gpt": "any",
    }.items():
        await rig.ask(model=name, limit=1)
        assert sent(rig.a).body["model"] == model
    assert refusal(await rig.ask(model="x" * 513)) == (404, "model_not_found")
    assert (await rig.ask(model="big", lora_path="absent")).error["param"] == "lora_path"
    listed = [card.id async for card in rig.openai.models.list()]
    assert listed == ["any", "big", "small", "claude-haiku-served", "claude-haiku-x"]
    assert (await rig.openai.models.retrieve("claude-opus")).id == "claude-opus"


async def test_a_key_is_checked_against_the_model_that_an_alias_resolves_to(start):
    rig = await start(
        SimulatedEngine(models=["sim", "private"]),
        models={"sim": {"aliases": ["quick"]}, "private": {"aliases": ["best", "claude-*"]}},
        auth={"keys": {"guest": {"key": SDK_KEY, "models": ["sim", "best"]}}},
    )
    assert [card.id async for card in rig.openai.models.list()] == ["sim", "quick"]
    assert (await sdks.ask(rig, "messages", model="quick", stream=False)).text
    for name in ("best", "claude-opus"):
        with pytest.raises(anthropic.NotFoundError) as raised:
            await sdks.ask(rig, "messages", model=name, stream=False)
        assert "private" not in raised.value.message


async def test_the_log_says_which_name_was_unknown(rig, caplog):
    caplog.set_level(logging.INFO, "gateway")
    await rig.ask(model="claude-haiku-9")
    (line,) = [record.fields for record in caplog.records if record.message == "request"]
    assert (line["asked_for"], line["model"]) == ("claude-haiku-9", "unknown")


async def test_a_fallback_answers_under_its_own_name(start):
    spare = SimulatedEngine(models=["spare"])
    rig = await start("vllm", spare, models={"sim": {"aliases": ["quick"], "fallbacks": ["spare"]}})
    await rig.a.stop()
    assert (await rig.ask(model="quick")).body["model"] == "spare"


@pytest.mark.parametrize("api", APIS)
async def test_defaults_fill_in_what_the_client_left_out_and_reach_a_route_that_reads_them(start, api):
    kwargs = {"enable_thinking": False, "style": {"tone": "dry"}}
    models = {
        "quick": {"defaults": {"temperature": 0.7, "presence_penalty": 1.5, "chat_template_kwargs": kwargs}},
        "think": {"defaults": {"temperature": 0.6, "max_tokens": 9}},
    }
    rig = await start("vllm", "vllm", models={name: {"served_as": ["sim"]} | each for name, each in models.items()})
    asked = []
    rig.a.on_request = rig.b.on_request = lambda record: asked.append(record) if QUESTION in str(record.body) else None

    await rig.ask(api, model="quick", temperature=0, presence_penalty=None, chat_template_kwargs={"style": {"x": 1}})
    await rig.ask(api, model="quick")
    await rig.ask(api, model="think", limit=None)
    await rig.ask(api, model="sim")
    mixed, quick, think, plain = asked
    assert (mixed.body["temperature"], mixed.body["presence_penalty"]) == (0, 1.5)
    assert mixed.body["chat_template_kwargs"] == {"enable_thinking": False, "style": {"x": 1, "tone": "dry"}}
    assert quick.body.items() >= models["quick"]["defaults"].items()
    assert quick.path == ("/v1/completions" if api == "completions" else "/v1/chat/completions")
    assert (think.path, think.body["temperature"]) == (plain.path, 0.6)
    assert [think.body[key] for key in LIMIT_KEYS if key in think.body] == [9]
    assert "temperature" not in plain.body


async def test_a_clients_field_beats_a_default_that_has_chats_name_for_it(start):
    defaults = {"stop": ["END"], "reasoning_effort": "low"}
    rig = await start("vllm", models={"sim": {"defaults": defaults}})
    await rig.ask("messages", stop_sequences=["FIN"])
    assert (sent(rig.a).body["stop"], sent(rig.a).body["reasoning_effort"]) == (["FIN"], "low")
    await rig.ask("responses", reasoning={"effort": "high"}, store=False)
    assert (sent(rig.a).body["stop"], sent(rig.a).body["reasoning_effort"]) == (["END"], "high")


@pytest.mark.parametrize("api", APIS)
async def test_the_cap_lowers_a_larger_or_missing_limit(start, api):
    rig = await start("vllm", models={"sim": {"token_cap": 8}})
    for asked, given in [(32_000, 8), (None, 8), (5, 5), (-1, 8), ("9000", 8), (" 9000", 8), (1e300, 8)]:
        got = await rig.ask(api, limit=asked)
        assert (limits_sent(rig.a), got.text != "") == ([given], True)
        assert got.finishes[0] in ("length", "max_tokens", "incomplete")
    await rig.ask(api, limit=5, max_completion_tokens=9000)
    assert sorted(limits_sent(rig.a)) == [5, 8]


async def test_a_thinking_budget_above_the_cap_does_not_fail_the_request(start):
    rig = await start("vllm", models={"sim": {"token_cap": 4000}})
    for budget in (31_999, 2000):
        thinking = {"type": "enabled", "budget_tokens": budget}
        answer = await sdks.ask(rig, "messages", stream=True, limit=32_000, thinking=thinking)
        assert (answer.text, limits_sent(rig.a)) == (right_answer(QUESTION).text, [4000])
