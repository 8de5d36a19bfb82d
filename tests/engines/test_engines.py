"""What differs between engines, against what real ones sent."""

import json
from pathlib import Path

import pytest

from gateway.apis import CHAT
from gateway.engines import ENGINES, GENERIC, Card, Gauges, detect, read_cards
from tests.answer.kit import read

CAPTURES = Path(__file__).parents[1] / "captures"
BASE, ADAPTER = Card("base", "", None, None, {}), Card("pirate", "", None, "base", {})
VLLM, SGLANG = ENGINES["vllm"], ENGINES["sglang"]


def captured(folder, name):
    return (CAPTURES / folder / f"{name}.http").read_text().partition("\n\n")[2]


def prepared(engine, card=BASE, path="/v1/completions", **fields):
    body = {"model": "public", "prompt": "Hello", **fields}
    return engine.prepare(body, path, card, engine.assumed_version, streamed=bool(fields.get("stream")))


@pytest.mark.parametrize(("folder", "engine"), [("vllm-0.32.0", VLLM), ("sglang-0.5.23", SGLANG)])
def test_real_cards_name_their_engine_and_context(folder, engine):
    cards = read_cards(json.loads(captured(folder, "get_v1_models")))
    assert [(card.name, card.context, card.parent) for card in cards] == [("smol", 2048, None)]
    assert detect(cards) is engine


def test_odd_cards_are_skipped_and_an_adapter_has_its_parents_context():
    odd = [7, {"id": 7}, {"id": ""}, {"id": "x" * 600}, {"id": "own", "parent": "own", "max_model_len": True}]
    cards = read_cards({"data": [*odd, {"id": "lora", "parent": "base"}, {"id": "base", "max_model_len": 99}]})
    assert [(card.name, card.context, card.parent) for card in cards] == [
        ("own", None, None),
        ("lora", 99, "base"),
        ("base", 99, None),
    ]
    assert detect(cards) is GENERIC


def test_real_gauges_are_read():
    page = captured("vllm-0.32.0", "get_metrics")
    assert VLLM.gauges(page) == Gauges(0, 0, 0, asleep=False, progress=(1513, 646, 0, 0))
    assert VLLM.gauges(page.replace("} 1.0", "} 0.0")).asleep
    assert VLLM.gauges(page.replace("} 0.0", "} 0.5"))[:3] == (0.5, 0.5, 0.5)
    assert SGLANG.gauges(captured("sglang-0.5.23", "get_metrics").replace("} 0.0", "} 0.5"))[:3] == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("engine", "series", "running"),
    [
        (VLLM, {'engine="0"': 3, 'engine="1"': "4e+00 1700000000"}, 7),
        (SGLANG, {'tp_rank="0"': 3, 'tp_rank="1"': 4}, 4),
        (SGLANG, {f'dp_rank="{dp}",pp_rank="{pp}"': 3 + dp for dp in (0, 1) for pp in (0, 1)}, 7),
        (SGLANG, {'dp_rank="0",priority=""': 5, 'dp_rank="0",priority="1"': 2, 'dp_rank="1",priority=""': 1}, 6),
    ],
)
def test_each_data_parallel_rank_counts_once(engine, series, running):
    name = {VLLM: "vllm:num_requests_running", SGLANG: "sglang:num_running_reqs"}[engine]
    assert (
        engine.gauges("".join(f"{name}{{{labels}}} {value}\n" for labels, value in series.items())).running == running
    )


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "1e999", "9" * 400, "many"], ids=lambda value: value[:5])
def test_a_gauge_that_is_no_count_is_ignored(value):
    assert VLLM.gauges(f"vllm:num_requests_running {value}\n") == Gauges()


def test_only_the_name_and_streaming_change():
    own = {"stream": True, "stream_options": {"own": 1}, "unknown": [1], "rid": "1"}
    usage = {"own": 1, "include_usage": True}
    assert prepared(GENERIC, **own) == own | {"model": "base", "prompt": "Hello", "stream_options": usage}


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/embeddings"])
def test_sglang_never_gets_a_clients_rid(path):
    assert len({"1", *(prepared(SGLANG, path=path, rid="1")["rid"] for _ in range(2))}) == 3


@pytest.mark.parametrize(
    ("engine", "card", "model"), [(VLLM, ADAPTER, "pirate"), (SGLANG, ADAPTER, "base:pirate"), (SGLANG, BASE, "base")]
)
def test_an_adapter_is_selected_by_the_model_alone(engine, card, model):
    body = prepared(engine, card, lora_path="pirate")
    assert (body["model"], "lora_path" in body) == (model, False)


def test_only_engines_that_are_known_to_continue_are_asked_to():
    continuing = [name for name, engine in ENGINES.items() if engine.assumed_template(BASE).continues]
    assert continuing == ["vllm", "sglang", "llm-scaler"]
    assert not VLLM.assumed_template(Card("alias", "vllm", None, None, {"root": "openai/gpt-oss-20b"})).continues


def test_what_a_stream_would_lose_goes_up_as_it_came():
    assert VLLM.streams_alike(read(CHAT), (0, 32, 0))
    assert not VLLM.streams_alike(read(CHAT, logprobs=True), (0, 32, 0))
    assert not VLLM.streams_alike(read(CHAT), (0, 14, 0))
