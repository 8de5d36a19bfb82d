"""What real engines sent for chat and completions, replayed through a gateway."""

import json
from pathlib import Path

import httpx
import pytest

from tests.harness import Got

CAPTURES = Path(__file__).parents[1] / "captures"
ENGINES = {"vllm": CAPTURES / "vllm-0.32.0", "sglang": CAPTURES / "sglang-0.5.23"}
SOUND = ("chat*", "completion*", "json_schema*", "reasoning.*", "reasoning_stream*", "tool_strict*", "unknown_field*")


class Replay:
    def __init__(self, folder):
        self.folder = folder
        self.case = None
        self.asked = []

    def cases(self, *patterns):
        paths = {path for pattern in patterns for path in self.folder.glob(pattern)}
        return sorted(path.stem for path in paths if path.suffix == ".http")

    def request(self, case):
        return json.loads((self.folder / f"{case}.request.json").read_bytes())

    def captured(self, case):
        head, _, body = (self.folder / f"{case}.http").read_bytes().replace(b"\r\n", b"\n").partition(b"\n\n")
        status, *lines = head.decode().split("\n")
        headers = dict(line.lower().split(": ", 1) for line in lines)
        return int(status.split()[1]), {"content-type": headers.get("content-type", "")}, body

    def handle(self, request):
        if request.url.path == "/v1/models":
            status, headers, body = self.captured("get_v1_models")
        elif request.url.path.endswith("completions") and not request.headers["x-request-id"].startswith("canary"):
            self.asked.append(json.loads(request.content))
            status, headers, body = self.captured(self.case)
        else:
            status, headers, body = 404, {}, b""
        return httpx.Response(status, headers=headers, content=body)

    async def play(self, case, body=None):
        """The engine answers with `case`. The client sends `body`, or that case's own request."""
        self.case, body = case, body or self.request(case)
        path = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
        return await self.rig.send("POST", path, json=body | {"model": "smol"})


@pytest.fixture(params=ENGINES)
async def replay(request, start):
    replay = Replay(ENGINES[request.param])
    settings = {"models": {"smol": {"reasoning_field": "as_sent"}}, "retry": {"max_attempts": 1}}
    replay.rig = await start(request.param, transport=httpx.MockTransport(replay.handle), **settings)
    return replay


def essence(value):
    """Without what differs between runs, the ids that only one request of a pair asked for, and nulls."""
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    ignored = ("id", "created", "usage", "metadata", "system_fingerprint")
    kept = {key: item for key, item in value.items() if key not in ignored and not key.endswith("token_ids")}
    return {key: essence(item) for key, item in kept.items() if item not in (None, [], "")}


def said(got):
    """Each choice's text, and every other field that a chunk had. The gateway may cut the text in other places."""
    texts, rest = {}, []
    for event in got.events:
        for choice in event.get("choices", ()):
            for holder in (choice, choice.get("delta") or {}):
                for key in holder.keys() & {"text", "content", "reasoning", "reasoning_content"}:
                    texts[choice["index"], key] = texts.get((choice["index"], key), "") + (holder.pop(key) or "")
                for call in holder.get("tool_calls") or ():
                    call.pop("type", None)
                    place = choice["index"], call["index"] if "index" in call else call["id"]
                    texts[place] = texts.get(place, "") + (call["function"].pop("arguments", None) or "")
                holder["tool_calls"] = [call for call in holder.get("tool_calls") or () if call["function"].get("name")]
        rest += [
            each for each in essence(event.get("choices", [])) if any(each[key] for key in each.keys() - {"index"})
        ]
    return {key: text for key, text in texts.items() if text}, rest, got.usage, got.events[0]["id"]


async def test_sound_answers_arrive_as_they_were_sent(replay):
    cases = replay.cases(*SOUND)
    assert len(cases) > 30
    for case in cases:
        own, got = Got.read(*replay.captured(case)), await replay.play(case)
        assert got.status == own.status, case
        if own.status == 200:
            assert said(got) == said(own), case


async def test_a_reassembled_stream_equals_the_engines_own_unstreamed_answer(replay):
    compared = []
    for case in replay.cases(*SOUND):
        if not (replay.folder / f"{case}_stream.http").exists() or replay.captured(case)[0] != 200:
            continue
        streamed = replay.request(f"{case}_stream")
        got = await replay.play(f"{case}_stream", {key: streamed[key] for key in streamed if "stream" not in key})
        # Two sampled runs on SGLang differ despite their seed.
        if replay.asked[-1].get("stream") and not ("sglang" in replay.folder.name and case.endswith("n2")):
            assert essence(got.body) == essence(json.loads(replay.captured(case)[2])), case
            compared.append(case)
    assert {"chat", "chat_stop", "chat_unicode", "completion_batch", "reasoning", "json_schema"} <= set(compared)


async def test_what_a_stream_would_change_goes_up_as_it_came(replay):
    for case in ("chat_logprobs", "chat_token_ids", "completion_echo", "completion_logprobs", "tool_strict_required"):
        await replay.play(case)
        assert {key: value for key, value in replay.asked[-1].items() if key != "rid"} == replay.request(case)


async def test_a_clients_mistake_keeps_its_status_and_message(replay):
    for case in replay.cases("err_bad_schema*", "err_bad_top_p*", "err_context_chat*", "err_context_completion*"):
        own, got = Got.read(*replay.captured(case)), await replay.play(case)
        assert (got.status, got.error["message"]) == (400, (own.error or own.body)["message"]), case
    assert await replay.rig.metric("canaries_total") == 0


async def test_real_floods_and_deaths_end_in_errors(replay):
    # SGLang's NaN captures are of 20 hidden tokens at most, which is too few to tell from a sound answer.
    floods = replay.cases("broken_nan-bang_greedy*", "broken_nan-bang_sampled*", "broken_nan-bang_logprobs.http")
    for case in [*floods, *replay.cases("kill_*SIGKILL_stream*")]:
        got = await replay.play(case, None if case in floods else {"messages": [], "stream": True})
        assert got.status in (200, 502), case
        assert got.error, case
        assert "!!" not in got.text
        assert not got.finishes
    assert len(replay.asked) >= 2
