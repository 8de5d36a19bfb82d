"""Each kind of fault at every token of an agent's turn: the SDK must rebuild the right answer."""

import asyncio
import random

from gateway.simulator import (
    SLIP_KINDS,
    BrokenFrame,
    Drop,
    EmptyDeltas,
    EndlessThought,
    ErrorEvent,
    Finish,
    Flood,
    HiddenTokens,
    Loop,
    Pause,
    RightAnswer,
    SilentEnd,
    SimulatedEngine,
    Slip,
    Stall,
    count_tokens,
)
from tests.harness import QUESTION, fail_in_turn, tool, until
from tests.sdks import EACH_API, STREAMED_OR_NOT, Answer, ask, shows_a_call

TURN = RightAnswer(
    reasoning_tokens=("Tides", " need", " sources"),
    text_tokens=("Reading", "\n", "both", ":"),
    argument_tokens=('{"query":', ' "moon"}'),
    later_calls=(('{"page":', " 2}"),),
)
CALLS = [("search", {"query": "moon"}), ("open_page", {"page": 2})]
RIGHT = Answer(TURN.reasoning, TURN.text, CALLS, "tool_calls", (count_tokens(QUESTION), TURN.tokens))
KINDS = (Flood, Loop, EmptyDeltas, HiddenTokens, Drop, ErrorEvent, SilentEnd, BrokenFrame, Finish)
SCHEMAS = {
    "search": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    "open_page": {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]},
}


def engines():
    return [SimulatedEngine(flavor, thinking=True, answers={QUESTION: TURN}) for flavor in ("vllm", "sglang")]


def assert_rescued(got, fault):
    """Only what a stream had already shown may be added: the first attempt's reasoning, and less than one copy."""
    loop = fault.sentence if isinstance(fault, Loop) else ""
    said = "".join(TURN.text_tokens[: max(fault.at - len(TURN.reasoning_tokens), 0)])

    assert got.reasoning.endswith(TURN.reasoning)
    abandoned = got.reasoning.removesuffix(TURN.reasoning)
    assert ("".join(TURN.reasoning_tokens[: fault.at]) + loop).startswith(abandoned.rstrip())

    repeated = got.text[len(said) :][: len(got.text) - len(TURN.text)]
    assert got.text == said + repeated + TURN.text.removeprefix(said)
    assert loop.startswith(repeated)

    assert (got.calls, got.finish, got.usage[0]) == (CALLS, "tool_calls", RIGHT.usage[0])
    assert TURN.tokens <= got.usage[1] <= TURN.tokens + count_tokens(abandoned) + count_tokens(repeated)


@EACH_API
@STREAMED_OR_NOT
async def test_a_fault_at_any_token_gives_the_whole_turn(start, api, stream):
    rig = await start(*engines())
    assert await ask(rig, api, stream=stream, tools=2) == RIGHT

    faults = [kind(at) for kind in KINDS for at in range(TURN.tokens + 1)]
    random.Random(f"{api} {stream}").shuffle(faults)  # so that each engine meets each kind
    for fault in faults:
        attempts = fail_in_turn(rig, fault)
        try:
            got = await ask(rig, api, stream=stream, tools=2, limit=600)
            assert [attempt.fault for attempt in attempts] == [fault, None]
            if stream:
                assert_rescued(got, fault)
            else:
                assert got == RIGHT
        except Exception as error:
            error.add_note(f"with {fault}")
            raise
    await rig.at_rest()


@EACH_API
@STREAMED_OR_NOT
async def test_a_slip_at_any_token_gives_the_whole_turn(start, api, stream):
    rig, tools = await start(*engines()), [tool(api, name, schema) for name, schema in SCHEMAS.items()]
    before_calls = len(TURN.reasoning_tokens) + len(TURN.text_tokens)
    # A turn that has one sound call may be meant, so a slip that removes calls must strike before the first.
    last = {"markup": before_calls, "no_call": before_calls, "finish_without_call": before_calls}
    last["second_marker"] = len(TURN.reasoning_tokens)
    for fault in (Slip(at, kind) for kind in SLIP_KINDS for at in range(last.get(kind, TURN.tokens - 2) + 1)):
        attempts = fail_in_turn(rig, fault)
        got = await ask(rig, api, stream=stream, tools=tools, limit=600)
        assert attempts[0].fault == fault
        assert (got.reasoning, got.text.rstrip(), got.calls) == (TURN.reasoning, TURN.text, CALLS), fault
        assert got.finish == "tool_calls"


@EACH_API
@STREAMED_OR_NOT
async def test_a_thought_that_is_endless_from_any_token_gives_the_whole_turn(start, api, stream):
    rig = await start(*engines())
    for fault in (EndlessThought(at, each) for each in (None, Loop.sentence) for at in range(3)):
        attempts = fail_in_turn(rig, fault, fault, fault)
        got = await ask(rig, api, stream=stream, tools=2, limit=2048)
        assert attempts[0].fault == fault
        assert (got.text, got.calls, got.finish) == (TURN.text, CALLS, "tool_calls"), fault
        assert got.usage[1] <= 2048


@EACH_API
async def test_reasoning_shown_before_a_stall_stays_and_the_next_attempts_follows(start, api):
    # With tools, every silence is allowed `first_token`.
    rig = await start(*engines(), timeouts={"stall": 0.5, "first_token": 0.5})
    attempts = fail_in_turn(rig, Stall(2))
    got = await ask(rig, api, stream=True, tools=2)

    assert attempts[0].fault == Stall(2)
    assert got.reasoning.startswith("Tides\n\n")
    assert len(got.reasoning) > len(TURN.reasoning)
    assert_rescued(got, Stall(2))


@EACH_API
async def test_no_part_of_a_call_is_shown_before_the_turn_ends(start, api):
    rig = await start(*engines(), timeouts={"heartbeat": 0.02})
    pause, seen = Pause(TURN.tokens), []
    attempts = fail_in_turn(rig, pause)
    asking = asyncio.create_task(ask(rig, api, stream=True, tools=2, seen=seen))
    await until(lambda: attempts and attempts[0].fault and "both" in str(seen))
    # A keep-alive shows that the gateway has nothing more to send.
    count = len(seen)
    await until(lambda: len(seen) > count + 5 or any(map(shows_a_call, seen)), patience=5)

    assert not any(map(shows_a_call, seen))
    pause.until.set()
    assert await asking == RIGHT
