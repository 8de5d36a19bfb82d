import asyncio
import json
import re

from gateway.cli import main
from gateway.cli.status import KEY_VARIABLE
from gateway.simulator import Flood, Loop, SimulatedEngine
from tests.harness import until


async def status(capsys, *arguments):
    code = await asyncio.to_thread(main, ["status", *arguments])
    printed = capsys.readouterr()
    return code, printed.out + printed.err


async def test_it_shows_the_bad_replica_and_the_evidence(rig, capsys, monkeypatch):
    monkeypatch.setenv("http_proxy", rig.b.url)
    monkeypatch.setenv("no_proxy", "")
    assert (await status(capsys, "--url", f"{rig.url}/v1/"))[1].startswith("All is well.\n")
    rig.a.fail(Flood(at=5), times=None)
    await rig.ask(headers={"x-request-id": "flooded"})
    await until(lambda: rig.quarantined("a"))
    await rig.send("POST", "/admin/backends/a/drain")

    code, text = await status(capsys, "--url", rig.url.removeprefix("http://"))
    assert code == 0
    assert text.startswith("Needs attention: sim on a is quarantined.\n")
    assert re.search(r"^a +vllm 0.32.0 +sim +quarantined, draining +\d+s .*two canaries failed", text, re.MULTILINE)
    assert re.search(r"flood +a +sim +flooded +rescued +degenerated .*'!'$", text, re.MULTILINE)

    document = json.loads((await status(capsys, "--url", rig.url, "--json"))[1])
    assert document["backends"][0]["replicas"][0]["quarantined"]
    assert document["incidents"] == await rig.incidents()


async def test_a_models_name_and_output_cannot_drive_the_terminal(start, capsys):
    model = "m\x1b]0;title\x07"
    rig = await start(SimulatedEngine("vllm", [model]))
    rig.a.fail(Loop(sentence=" And\x1b[2J so it was said once again."))
    await rig.ask(model=model)
    _, text = await status(capsys, "--url", rig.url)
    assert r"m\x1b]0;title\x07" in text
    assert r"\x1b[2J" in text
    assert text.replace("\n", "").isprintable()


async def test_the_key_comes_from_the_environment_and_mistakes_are_named(start, capsys, monkeypatch):
    rig = await start("vllm", auth={"admin_key": "open-sesame-1234"})
    for key in ("", "wrong", "clé"):
        monkeypatch.setenv(KEY_VARIABLE, key)
        code, text = await status(capsys, "--url", rig.url)
        assert code == 1
        assert KEY_VARIABLE in text
    monkeypatch.setenv(KEY_VARIABLE, "open-sesame-1234\n")
    assert (await status(capsys, "--url", rig.url))[0] == 0
    assert await status(capsys, "--url", rig.a.url) == (1, "llm-gateway: what answers at --url is not llm-gateway\n")
    await rig.a.stop()
    code, text = await status(capsys, "--url", rig.a.url)
    assert code == 1
    assert "cannot reach the gateway" in text
