import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from gateway.simulator import Flood
from tests.harness import clients_requests, config_for

REFERENCE = Path(__file__).parents[2] / "docs" / "metrics.md"
NAMED_BY_THE_OPERATOR = {"backend", "model", "engine", "key", "le"}


async def families(rig):
    parsed = text_string_to_metric_families(await rig.metrics_page())
    return {
        f"{family.name}_total" if family.type == "counter" else family.name: family
        for family in parsed
        if family.name.startswith("gateway_")
    }


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


async def test_the_reference_has_every_metric_label_and_value_and_no_other(rig):
    text = REFERENCE.read_text()
    rows = re.findall(r"^- `(gateway_\w+)(?:\{(.*?)\})?`, (\w+)", text, re.MULTILINE)
    documented = {name: (kind, set(re.findall(r"\w+", labels))) for name, labels, kind in rows}
    documented_values = {
        (name, label): quoted(" ".join(re.findall(r"^- ([^:]+):", values, re.MULTILINE)))
        for label, name, values in re.findall(r"^### `(\w+)` of `(\w+)`\n([^#]*)", text, re.MULTILINE)
    }
    documented_values["gateway_key_requests_total", "outcome"] = documented_values["gateway_requests_total", "outcome"]
    exported, exported_values = {}, {}
    for name, family in (await families(rig)).items():
        exported[name] = family.type, {label for sample in family.samples for label in sample.labels} - {"le"}
        for label in exported[name][1] - NAMED_BY_THE_OPERATOR:
            exported_values[name, label] = {sample.labels[label] for sample in family.samples}
    assert documented == exported
    assert documented_values == exported_values


async def test_series_start_at_zero_traffic_adds_none_and_they_go_with_their_backend(rig):
    def series(found):
        return {(sample.name, *sample.labels.items()) for family in found.values() for sample in family.samples}

    before = await families(rig)
    for name, family in before.items():
        if family.type != "gauge":
            assert {sample.value for sample in family.samples} == {0}, name
        if "backend" in (family.samples[0].labels if family.samples else ()):
            assert {sample.labels["backend"] for sample in family.samples} == {"a", "b"}, name
        if family.type == "histogram" and "per_output_token" not in name:
            assert any(600 < float(sample.labels.get("le", 0)) < float("inf") for sample in family.samples), name

    rig.a.fail(Flood())
    await rig.ask()
    await rig.ask(model="a client's own words")
    assert await rig.metric("requests_total", model="unknown", outcome="client_error") == 1
    assert series(await families(rig)) == series(before)

    await rig.gateway.reload(lambda: config_for({"b": rig.b}))
    assert 'backend="a"' not in await rig.metrics_page()


async def test_a_rescue_is_counted_once_in_each_place(rig):
    rig.a.fail(Flood(at=20))
    assert (await rig.ask(stream=True)).error is None
    await rig.at_rest()
    for name, labels, value in (
        ("requests_total", {}, 1),
        ("requests_total", {"model": "sim", "route": "/v1/chat/completions", "outcome": "rescued"}, 1),
        ("attempts_total", {}, 2),
        ("attempts_total", {"backend": "a", "outcome": "flood"}, 1),
        ("attempts_total", {"backend": "b", "outcome": "ok"}, 1),
        ("guard_trips_total", {"backend": "a", "kind": "flood"}, 1),
        ("rescues_total", {"method": "continue", "outcome": "ok"}, 1),
        ("completion_tokens_total", {"backend": "b"}, clients_requests(rig.b)[0].generated),
        ("time_to_first_token_seconds_count", {}, 2),
        ("attempt_duration_seconds_count", {}, 2),
        ("backend_state", {"backend": "b", "engine": "sglang", "state": "healthy"}, 1),
    ):
        assert await rig.metric(name, **labels) == value, (name, labels)
    assert await rig.metric("completion_tokens_total") - await rig.metric("discarded_tokens_total") == 60
    assert await rig.metric("prompt_tokens_total", backend="b") > 0
