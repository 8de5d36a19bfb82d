import json

from gateway.simulator import Drop, Flood, HttpError, Loop, SimulatedEngine, right_answer
from gateway.state.local import MAX_ENTRIES
from gateway.telemetry import Change
from tests.harness import clients_requests, until

PRIVATE = "What did Zebulon's biopsy show?"


async def test_a_trip_has_the_facts_for_a_bug_report_and_never_the_prompt(start):
    rig = await start(SimulatedEngine("vllm", ["/llm/q"]), "sglang", models={"qwen": {"served_as": ["/llm/q", "sim"]}})
    rig.a.fail(Flood(at=20))
    got = await rig.ask(question=PRIVATE, model="qwen", stream=True)
    rescue, flood = await rig.incidents(request_id=got.headers["x-request-id"])
    facts = {"kind": "flood", "backend": "a", "engine": "vllm", "version": "0.32.0", "model": "qwen"}
    facts |= {"served_as": "/llm/q", "channel": "content", "choice": 0, "excerpt": "!", "outcome": "rescued"}
    assert facts.items() <= flood.items()
    sound = len("".join(right_answer(PRIVATE).text_tokens[:20]))
    assert sound <= flood["onset"] <= sound + 1 < flood["detected_at"]
    assert flood["tokens"] - flood["discarded_tokens"] == 60 - clients_requests(rig.b)[0].generated
    assert (rescue["kind"], rescue["backend"], rescue["outcome"]) == ("rescue", "b", "rescued")
    assert rescue["message"] == "carried on the answer after a failed"

    everything = await rig.incidents()
    assert "Zebulon" not in json.dumps(everything)
    assert {frozenset(incident) for incident in everything} == {frozenset(flood)}
    assert await rig.incidents(backend="a", model="qwen") == await rig.incidents(model="/llm/q") == [flood]
    assert await rig.incidents(backend="nobody") == await rig.incidents(limit=0) == []
    assert await rig.incidents(limit=1) == [rescue]


async def test_failed_attempts_are_listed_and_a_clients_mistakes_are_not(start):
    rig = await start(SimulatedEngine("vllm", max_model_len=4000), incidents={"excerpts": False})
    for fault, kind in ((HttpError(500, PRIVATE), "server_error"), (Drop(at=5), "lost"), (Loop(), "loop")):
        rig.a.fail(fault, when=lambda body: "user" in body)
        got = await rig.ask(user="someone")
        incident = (await rig.incidents(request_id=got.headers["x-request-id"]))[-1]
        assert (incident["kind"], incident["excerpt"]) == (kind, None)
    assert "Zebulon" not in json.dumps(await rig.incidents())

    rig.a.fail(HttpError(400), when=lambda body: "user" in body)
    for got in (await rig.ask(user="someone"), await rig.ask(question="word " * 9000)):
        assert got.status == 400
        assert await rig.incidents(request_id=got.headers["x-request-id"]) == []


async def test_an_observed_trip_says_so(start):
    rig = await start("vllm", guard={"mode": "observe"})
    rig.a.fail(Flood())
    await rig.ask(limit=200)
    (incident,) = await rig.incidents(model="sim")
    assert (incident["kind"], incident["outcome"], incident["discarded_tokens"]) == ("flood", "ok", 0)
    assert "only observed" in incident["message"]


async def test_every_change_of_state_is_listed_and_the_list_is_bounded(start):
    rig = await start("vllm", health={"interval": 0.02})
    backend = rig.backend("a")
    for action in ("drain", "resume"):
        await rig.send("POST", f"/admin/backends/a/{action}")
    rig.a.fail(Flood(), times=2, when=lambda body: "messages" in body)
    for _ in range(2):
        await rig.send("POST", "/admin/backends/a/check")
    for asleep in (True, False):
        rig.a.asleep = asleep
        await until(lambda: (backend.state == "asleep") is rig.a.asleep)
    await rig.a.stop()
    await until(lambda: backend.state == "down")
    await rig.a.start()
    await until(lambda: backend.state == "healthy")
    kinds = " ".join(incident["kind"] for incident in reversed(await rig.incidents()))
    assert kinds == "healthy draining resumed canary canary quarantined readmitted asleep awake down returned"

    for number in range(MAX_ENTRIES + 5):
        rig.service.telemetry.changed(Change.RESUMED, backend.place, str(number))
    incidents = await rig.incidents(limit=2 * MAX_ENTRIES)
    assert (len(incidents), incidents[-1]["message"]) == (MAX_ENTRIES, "5")
