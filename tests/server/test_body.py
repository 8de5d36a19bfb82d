"""Bad input gets a quick, clear refusal, and large or exact input gets through."""

import asyncio
import json
import threading
from random import Random

import pytest

from gateway.server import restricted
from gateway.simulator import Pause, SimulatedEngine
from tests.harness import PATHS, PATIENCE_SECONDS, clients_requests, request_body, until
from tests.server.kit import BODIES, arbitrary_json, connected, mutated, refusal, strike, struck

CHAT = PATHS["chat"]
MEGABYTE = 2**20
TWO_KEYS = {"keys": {"ann": "secret-of-ann", "bob": "secret-of-bob"}}
WORDS = (
    "messages input prompt system instructions role content text type format tools tool_choice functions function"
    " tool_calls n best_of echo logprobs include max_tokens max_completion_tokens max_output_tokens temperature stop"
    " stream stream_options include_usage continuous_usage_stats thinking response_format output_config lora_path"
    " previous_response_id background continue_final_message add_generation_prompt ignore_eos rid request_id"
    " user assistant auto none sim"
)
FIELDS = WORDS.split()


def nested(depth):
    return b'{"model": "sim", "messages": %b%b}' % (b"[" * depth, b"]" * depth)


async def test_bodies_that_make_no_sense_get_400_in_the_routes_own_shape(rig):
    bodies = [
        *(b"", b" ", b"{", b'{"model": "sim"} x', b'{"model": "caf\xe9"}', '{"model": "sim"}'.encode("utf-16")),
        *(b"[]", b'"sim"', b"null", b"7", b"{}", b'{"model": null}', b'{"model": 7}', b'{"model": ["sim"]}'),
        *(b'{"model": ""}', b'{"model": "sim", "stream": "yes"}', b'{"model": "sim", "stream_options": 1}'),
        *(b'{"model": "sim", "n": NaN}', b'{"model": "sim", "lora_path": ["a"]}', b"\x1f\x8b\x08\x00"),
        *(nested(300), nested(1000), nested(90_000)),
    ]
    for path in BODIES:
        for body in bodies:
            assert refusal(await rig.send("POST", path, data=body), path) == (400, "invalid_request"), body[:50]
    assert not clients_requests(rig.a) + clients_requests(rig.b)
    assert not [incident for incident in await rig.incidents() if incident.get("request_id")]
    assert not await rig.metric("attempts_total")
    await rig.at_rest()


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_arbitrary_json_never_causes_a_500(start, flavor):
    # With few tokens to an answer, and no retries: what the simulator makes of nonsense is not the subject.
    rig = await start(SimulatedEngine(flavor, max_model_len=40), retry={"max_attempts": 1})
    random, statuses = Random(flavor), set()
    for path, sound in BODIES.items():
        for _ in range(100 if path in PATHS.values() else 25):
            body = sound | {"stream": random.random() < 0.5}
            body |= {random.choice(FIELDS): arbitrary_json(random, FIELDS) for _ in range(random.randrange(3))}
            body = mutated(random, body, FIELDS) if random.random() < 0.5 else body
            got = await rig.send("POST", path, json=body)
            assert got.status != 500, (path, body)
            assert not got.error or got.error["code"] != "internal_error", (path, body)
            statuses.add(got.status)
    assert statuses >= {200, 400}
    await rig.at_rest()


async def test_a_declared_length_over_the_limit_is_refused_before_the_body_is_sent(rig):
    for path in (CHAT, PATHS["messages"]):
        for length in (64 * MEGABYTE + 1, 2**62):
            async with connected(rig) as socket:
                socket.begin(path, f"content-length: {length}", "expect: 100-continue")
                got = await socket.response()
            assert refusal(got, path) == (413, "request_too_large")
            assert "limits.max_body_mb" in got.error["message"]


async def test_the_limit_is_exact_and_holds_for_a_body_of_undeclared_length(start):
    rig = await start("vllm", limits={"max_body_mb": 1})

    async def in_chunks(body):
        for offset in range(0, len(body), 65_536):
            yield body[offset : offset + 65_536]

    for size, status in [(MEGABYTE, 200), (MEGABYTE + 1, 413), (8 * MEGABYTE, 413)]:
        body = json.dumps(BODIES[CHAT]).encode().ljust(size)
        assert (await rig.send("POST", CHAT, data=in_chunks(body))).status == status
        assert (
            await rig.send("POST", CHAT, data=in_chunks(body), headers={"content-length": str(size)})
        ).status == status
    await rig.at_rest()


async def test_all_bodies_together_are_bounded_until_their_answers_end(start):
    rig = await start("vllm", limits={"max_buffered_mb": 1})
    padding = "x" * (MEGABYTE * 2 // 3)
    strike(rig.a, pause := Pause(at=1))
    first = asyncio.create_task(rig.ask(padding=padding))
    await until(lambda: struck(rig.a))
    got = await rig.ask(padding=padding)
    assert (refusal(got), got.headers["retry-after"]) == ((503, "gateway_overloaded"), "2")
    assert (await rig.ask()).status == 200
    pause.until.set()
    assert (await first).status == (await rig.ask(padding=padding)).status == 200
    assert refusal(await rig.ask(padding=padding * 2)) == (413, "request_too_large")
    await rig.at_rest()


async def test_a_body_that_trickles_in_is_timed_out(start):
    rig = await start("vllm", timeouts={"stall": 0.2})
    async with connected(rig) as socket:
        socket.begin(CHAT, "content-length: 100000")
        answer = asyncio.create_task(socket.response())
        await until(lambda: answer.done() or (socket.write(b" ") if rig.service.replies else None))
        assert (refusal(await answer), (await answer).headers["connection"]) == ((408, "request_timeout"), "close")
    await rig.at_rest()


async def test_a_large_image_a_64_bit_seed_and_unknown_fields_arrive_exact(start):
    rig = await start("vllm")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * (20 * MEGABYTE // 3)}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "What is\u2028this? 🌊"}, image]}]
    for seed, extra in [(2**63 - 1, {"messages": messages}), (-(2**63), {}), (2**64 - 1, {})]:
        body = request_body(seed=seed, vllm_xargs={"deep": [{"ratio": 0.1}]}, limit=3) | extra
        assert (await rig.send("POST", CHAT, json=body)).status == 200
        arrived = clients_requests(rig.a)[-1].body
        assert [key for key in body if arrived[key] != body[key]] == []
        assert type(arrived["seed"]) is int


async def test_a_key_that_leaves_uploads_unfinished_is_the_only_one_refused(start, stack):
    rig = await start("vllm", auth=TWO_KEYS, limits={"max_buffered_mb": 1})
    size, refusals = MEGABYTE // 16, []
    for _ in range(16):
        socket, before = await stack.enter_async_context(connected(rig)), rig.service.budget.used
        socket.begin(CHAT, "x-api-key: secret-of-ann", f"content-length: {size}")
        socket.write(b" " * (size - 1))
        answer = asyncio.create_task(socket.response())
        stack.callback(answer.cancel)
        await until(lambda: answer.done() or rig.service.budget.used == before + size - 1)  # noqa: B023
        refusals += [refusal(answer.result())] if answer.done() else []
    assert refusals == [(429, "rate_limited")] * 8
    assert (await rig.ask(padding="x" * size, limit=1, headers={"x-api-key": "secret-of-bob"})).status == 200


async def test_a_key_has_one_thread_and_the_bodies_that_it_abandons_are_never_read(start, monkeypatch):
    rig, read, go_on = await start("vllm", auth=TWO_KEYS), [], threading.Event()

    def check(body, media):
        read.append(body["user"])
        assert body["user"] == "bob" or go_on.wait(PATIENCE_SECONDS)

    def ask(name):
        return rig.ask(padding="x" * 200_000, user=name, limit=1, headers={"x-api-key": f"secret-of-{name}"})

    monkeypatch.setattr(restricted, "check", check)
    abandoned = [asyncio.create_task(ask("ann")) for _ in range(40)]
    await until(lambda: read and rig.service.budget.used > 40 * 200_000)
    assert (await ask("bob")).status == 200
    for task in abandoned:
        task.cancel()
    await rig.at_rest()
    go_on.set()
    assert (await ask("ann")).status == 200
    assert read == ["ann", "bob", "ann"]
    assert [record.body["user"] for record in clients_requests(rig.a)] == ["bob", "ann"]
