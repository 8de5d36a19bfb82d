"""Opt-in: real agents in front of simulated engines. See docs/architecture.md.

LLM_GATEWAY_AGENTS names the `node_modules/.bin` of a folder that has these, last run at these versions on Node 22:
@anthropic-ai/claude-code 2.1.358, @openai/codex 0.177.3, opencode-ai 1.18.33, @qwen-code/qwen-code 0.24.4,
@mariozechner/pi-coding-agent 0.73.1, ai 7.1.5 and @ai-sdk/openai 4.0.133.
"""

import asyncio
import json
import os
from dataclasses import dataclass

import pytest

from gateway.simulator import Finish, Flood, HttpError, Loop, Pause, RightAnswer, SimulatedEngine
from tests.agents.agents import KEY, ClaudeCode, Codex, Opencode, Pi, QwenCode, VercelAi
from tests.harness import is_canary, until

COMMANDS = ["echo first call is whole >> one.txt", "echo second call is whole >> two.txt"]
FILES = {"one.txt": "first call is whole\n", "two.txt": "second call is whole\n"}
THOUGHT = "Two small files are wanted, so two commands will do."
REPORT = RightAnswer.of("Both marker files are written.", reasoning=THOUGHT)
PLACES = ("start", "reasoning", "text", "call1", "call2")
FAULTS = {"flood": Flood, "loop": Loop, "stop": lambda at: Finish(at, "stop")}

pytestmark = [
    pytest.mark.skipif(not os.environ.get("LLM_GATEWAY_AGENTS"), reason="LLM_GATEWAY_AGENTS is not set"),
    pytest.mark.timeout(900),
]
EACH_AGENT = pytest.mark.parametrize("kind", [ClaudeCode, Codex, Opencode, QwenCode, Pi, VercelAi])
CLAUDE_CODE_AND_CODEX = pytest.mark.parametrize("kind", [ClaudeCode, Codex])


@dataclass(frozen=True)
class ShellTurn(RightAnswer):
    tool: str = ""

    @classmethod
    def of_agent(cls, kind):
        calls = [json.dumps({kind.command_key: command}) for command in COMMANDS]
        turn = RightAnswer.of("I will write two marker files, in turn.", reasoning=THOUGHT, calls=calls)
        return cls(**vars(turn), tool=kind.shell_tool)

    def in_order(self):
        tokens = super().in_order()
        return [token._replace(opens=token.opens and token.opens._replace(name=self.tool)) for token in tokens]

    def token_at(self, place):
        parts = [(), self.reasoning_tokens, self.text_tokens, self.argument_tokens, *self.later_calls]
        *before, part = parts[: PLACES.index(place) + 1]
        return sum(map(len, before)) + len(part) // 2


class Model(dict):
    """Stands in for the engines' `answers`: the calls until their results are in, and then a report."""

    def __init__(self, kind):
        self.turn, self.faults, self.attempts = ShellTurn.of_agent(kind), [], []
        self._next = REPORT

    def get(self, question):
        return self._next

    def see(self, record):
        works = bool(record.body and record.body.get("tools")) and not is_canary(record)
        self.attempts += [record] * works
        self._next = self.turn if works and "one.txt" not in json.dumps(record.body) else REPORT

    def fault_for(self, body):
        return self.faults.pop(0) if self.faults and any(body is each.body for each in self.attempts) else None


@pytest.fixture
def set_up(start, kind, tmp_path):
    async def set_up(idle_seconds=None, **sections):
        model = Model(kind)
        engines = [
            SimulatedEngine(flavor, ["qwen"], thinking=True, answers=model, max_model_len=131072)
            for flavor in ("vllm", "sglang")
        ]
        for engine in engines:
            engine.on_request, engine.fault_for = model.see, model.fault_for
        auth = {"keys": {"agent": {"key": KEY}}}
        rig = await start(*engines, auth=auth, **sections)
        return model, kind(tmp_path, rig.url, idle_seconds)

    return set_up


@EACH_AGENT
@pytest.mark.parametrize(
    ("fault", "place"),
    # This stop falls after a plain word of the turn's only sentence, where it looks like any other finish.
    [(fault, place) for fault in FAULTS for place in PLACES if (fault, place) != ("stop", "text")],
)
async def test_the_agent_runs_each_command_once_and_sees_no_error(set_up, fault, place):
    model, agent = await set_up()
    model.faults.append(FAULTS[fault](model.turn.token_at(place)))
    run = await agent.run()

    assert model.attempts[0].fault
    assert (run.status, run.errors, run.answer, agent.files()) == (0, [], REPORT.text, FILES)
    assert len(model.attempts) == 3


@CLAUDE_CODE_AND_CODEX
async def test_a_turn_may_be_held_for_longer_than_the_agents_idle_timer(set_up):
    model, agent = await set_up(idle_seconds=10, timeouts={"heartbeat": 1})
    model.faults.append(pause := Pause(model.turn.token_at("call2")))
    running = asyncio.create_task(agent.run())
    await until(lambda: model.attempts and model.attempts[0].fault, patience=60)
    await asyncio.sleep(16)  # the agent's clock is what is being tested, and Claude Code's goes no lower than 10 s
    pause.until.set()
    run = await running

    assert (run.status, run.errors, run.answer, agent.files()) == (0, [], REPORT.text, FILES)
    assert len(model.attempts) == 2


@CLAUDE_CODE_AND_CODEX
async def test_an_overflow_makes_the_agent_compact_its_history(set_up, kind):
    model, agent = await set_up()
    await agent.run()
    said = "The input (140000 tokens) is longer than the model's context length (131072 tokens)."
    model.faults.append(HttpError(400, said))
    run = await agent.run("Say what you did.", resume=True)
    if kind is Codex:  # it ends this turn, and compacts before the next
        assert "context window" in run.errors[0]["message"]
        run = await agent.run("Say what you did.", resume=True)

    assert not model.faults
    assert run.status == 0
    assert any("compact" in path.read_text() for path in agent.home.rglob("*.jsonl"))
