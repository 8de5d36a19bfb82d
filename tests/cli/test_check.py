import asyncio
import json
import re

import pytest

from gateway.cli import main
from gateway.simulator import Damage, Flood, Loop, NullVectors, SimulatedEngine
from tests.harness import until


@pytest.fixture
def engine(stack):
    return lambda *arguments, **settings: stack.enter_async_context(SimulatedEngine(*arguments, **settings))


@pytest.fixture
def check(tmp_path, capsys):
    async def check(config, *options):
        path = tmp_path / "gateway.yaml"
        path.write_text(json.dumps(config))
        code = await asyncio.to_thread(main, ["check", "--config", str(path), *options])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return check


def has_line(text, pattern):
    return re.search(f"^{pattern}$", text, re.MULTILINE)


async def test_a_sound_fleet_passes(engine, check):
    arc = await engine("vllm", ["/llm/q"], api_key="engine-secret", tokens_per_second=300, adapters=["tuned"])
    spark = await engine("sglang", ["qwen"], max_model_len=50_000)
    base = await engine("vllm", ["base"], chat_template=False)
    vectors = await engine("vllm", ["vectors"], embedding_only=True)
    backends = {name: {"url": each.url} for name, each in {"spark": spark, "base": base, "vectors": vectors}.items()}
    backends["arc"] = {"url": arc.url, "api_key": "engine-secret", "engine": "llm-scaler"}
    code, text = await check({"backends": backends, "models": {"qwen": {"served_as": ["/llm/q"]}}})
    assert code == 0, text
    assert has_line(text, r"arc +yes +accepted +llm-scaler +0.32.0 +/llm/q +32768 +[\d-]+ +passed")
    assert has_line(text, r"spark +yes +none +sglang +0.5.23 +qwen +50000 .* passed")
    assert has_line(text, "base .* passed")
    assert has_line(text, "vectors .* passed")
    assert has_line(text, "arc .* tuned .* skipped")
    assert text.endswith("All checks passed.\n")
    assert "engine-secret" not in text


async def test_the_usual_mistakes_are_named_with_their_fix(engine, check):
    engines = {
        "floods": await engine("vllm", ["Qwen3.6"]),
        "flaky": await engine("vllm"),
        "locked": await engine("sglang", api_key="right"),
        "other": await engine("vllm", missing_routes=["/v1/models"]),
        "asleep": await engine("vllm", asleep=True),
        "closed": await engine("vllm"),
    }
    engines["floods"].fail(Flood(), times=None)
    engines["flaky"].fail(Flood())
    await engines["closed"].stop()
    backends = {name: {"url": each.url, "api_key": "wrong"} for name, each in engines.items()}
    code, text = await check({"backends": backends, "models": {"q": {"served_as": ["qwen3.6"], "fallbacks": ["sin"]}}})
    assert code == 1
    for problem in (
        r"Qwen3.6 on floods failed 2 of 2 canaries: it degenerated \(flood.*; restart its engine",
        r"sim on flaky failed 1 of 2 canaries.*",
        r"locked at \S+ refused the gateway's key \(status 401\); check its api_key",
        r"other at \S+ did not list its models \(status 404\); check the URL and its port",
        r"asleep is asleep; wake it",
        r"closed at \S+ refused the connection; check the host and port.*",
        r"models.q.served_as: no backend that answered serves qwen3.6; did you mean Qwen3.6\?",
        r"models.q.fallbacks: there is no model sin; did you mean sim\?",
    ):
        assert has_line(text, f"FAIL  {problem}"), text
    assert text.count("FAIL") == 8


async def test_a_failed_copy_test_is_shown_and_leaves_the_exit_code_alone(engine, check):
    sound, damaged = await engine("vllm"), await engine("vllm")
    damaged.fail(Damage(kind="shuffled"), times=None)
    code, text = await check({"backends": {"sound": {"url": sound.url}, "damaged": {"url": damaged.url}}})
    assert code == 0
    assert has_line(text, "Copy test: sim on sound passed")
    assert has_line(text, r"Copy test: sim on damaged failed twice: it copied only \d of 12 words.*")


async def test_a_loop_is_inconclusive_and_null_vectors_fail(engine, check):
    loops, nulls = await engine("vllm"), await engine("vllm", ["e5"], embedding_only=True)
    loops.fail(Loop(), times=None)
    nulls.fail(NullVectors(), times=None)
    code, text = await check({"backends": {"loops": {"url": loops.url}}})
    assert (code, "All checks passed" in text) == (0, False)
    assert has_line(text, r"INCONCLUSIVE  sim on loops degenerated \(loop.*")
    code, text = await check({"backends": {"nulls": {"url": nulls.url}}})
    assert code == 1
    assert has_line(text, "FAIL  e5 on nulls failed 2 of 2 canaries: it sent a vector of nulls.*")


async def test_cures_that_could_not_work_are_named(engine, check):
    plain, ready = await engine("vllm"), await engine("vllm", dev_mode=True)
    backends = {
        "plain": {"url": plain.url, "restart": ["dokcer", "restart", "vllm"], "sleep_after": 60},
        "ready": {"url": ready.url, "restart": ["sleep", 1], "sleep_after": 60},
    }
    code, text = await check({"backends": backends})
    assert (code, text.count("FAIL")) == (1, 2)
    assert has_line(text, "FAIL  backends.plain.restart: there is no program dokcer .*")
    assert has_line(text, "FAIL  plain has wake or sleep_after, but cannot sleep; .*VLLM_SERVER_DEV_MODE.*")
    code, text = await check({"backends": backends}, "--offline")
    assert (code, "no program dokcer" in text) == (0, True)
    code, text = await check({"backends": {"a": {"url": plain.url, "restart": "docker restart vllm"}}})
    assert (code, "must be a list of words" in text) == (2, True)


async def test_backends_are_checked_side_by_side(engine, check):
    hung, sound = await engine("vllm", hung=True), await engine("vllm")
    config = {"backends": {"hung": {"url": hung.url}, "sound": {"url": sound.url}}, "timeouts": {"connect": 100}}
    checking = asyncio.create_task(check(config))
    try:
        await until(lambda: sound.requests)
    finally:
        hung.hung = False
    assert (await checking)[0] == 0


async def test_offline_only_validates(engine, check):
    quiet = await engine("vllm")
    backends = {"a": {"url": quiet.url}}
    assert await check({"backends": backends}, "--offline") == (0, "The config is valid.\n")
    code, text = await check({"backends": backends, "gaurd": {}})
    assert code == 2
    assert "gaurd" in text
    assert not quiet.probes
