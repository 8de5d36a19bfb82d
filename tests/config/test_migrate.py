"""The example files of each release, as its users copied them."""

import re
from pathlib import Path

import pytest

from gateway import load_config

RELEASED = sorted((Path(__file__).parent / "released").glob("*/*.yaml"))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_released_example_loads(path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", path.read_text()):
        monkeypatch.setenv(name, f"a-long-secret-for-{name}")
    assert load_config(path).backends


@pytest.mark.parametrize(
    ("model", "defaults"),
    [
        ("{default_max_tokens: 7}", {"max_tokens": 7}),
        ('{default_max_tokens: "${LIMIT:-7}", defaults: {top_k: 2}}', {"max_tokens": 7, "top_k": 2}),
        ("{default_max_tokens: 7, defaults: {max_output_tokens: 9}}", {"max_output_tokens": 9}),
        ("{default_max_tokens: null}", {}),
    ],
)
def test_an_old_key_keeps_its_effect_and_the_log_says_what_to_write(tmp_path, caplog, model, defaults):
    path = tmp_path / "old.yaml"
    path.write_text(f'backends: {{a: {{url: "http://a:1", upstream_api: native}}}}\nmodels: {{m: {model}}}')
    assert load_config(path).models["m"].defaults == defaults
    assert "backends.a.upstream_api is ignored" in caplog.text
    assert "models.m.default_max_tokens is now `defaults: {max_tokens: N}`" in caplog.text
