"""Names, as clients see them."""

import openai
import pytest

from gateway.simulator import SimulatedEngine

PATH_NAME, HUB_NAME = "/llm/models/Qwen", "Qwen/Qwen"


@pytest.fixture
async def rig(start):
    return await start(
        SimulatedEngine("vllm", [PATH_NAME, "alias"], max_model_len=50_000),
        SimulatedEngine("sglang", [HUB_NAME], max_model_len=200_000),
        backends={"a": {"engine": "llm-scaler"}},
        models={"qwen": {"served_as": [PATH_NAME, "alias", HUB_NAME]}, "planned": {}},
    )


async def test_cards_are_merged_and_show_the_largest_context_on_offer(rig):
    cards = {card.id: getattr(card, "max_model_len", None) async for card in rig.openai.models.list()}
    assert cards == {"qwen": 200_000, "planned": None, PATH_NAME: 50_000, "alias": 50_000, HUB_NAME: 200_000}
    for name in cards:
        assert (await rig.openai.models.retrieve(name)).id == name
    with pytest.raises(openai.NotFoundError):
        await rig.openai.models.retrieve("nothing")
    await rig.send("POST", "/admin/backends/b/drain")
    assert (await rig.get("/v1/models/qwen"))["max_model_len"] == 50_000


async def test_a_public_name_spans_served_names_and_each_backend_counts_once(rig):
    assert [(await rig.ask(model="qwen", limit=1)).body["model"] for _ in range(4)] == ["qwen"] * 4
    assert [record.body["model"] for record in rig.a.requests] == [PATH_NAME] * 2
    assert [record.body["model"] for record in rig.b.requests] == [HUB_NAME] * 2
    assert (await rig.ask(model=HUB_NAME, limit=1)).body["model"] == HUB_NAME
    assert [each["engine"] for each in (await rig.get("/admin/status"))["backends"]] == ["llm-scaler", "sglang"]


async def test_an_unknown_name_reaches_no_engine_and_is_answered_with_the_known_ones(rig):
    got = await rig.ask(model="qwen3")
    assert (got.status, got.error["code"]) == (404, "model_not_found")
    assert all(name in got.error["message"] for name in ("qwen", PATH_NAME, HUB_NAME))
    assert (await rig.ask(model="planned")).status == 503
    assert [*rig.a.requests, *rig.b.requests] == []
