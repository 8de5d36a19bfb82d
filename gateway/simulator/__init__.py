"""Engines that speak as vLLM and SGLang do, know one right answer for each prompt, and fail on demand.

    async with SimulatedEngine("sglang") as engine:
        engine.fail(Flood(at=20))
        ...  # the next answer from engine.url is 20 tokens of right_answer(prompt).text, then "!" to the limit

`settings` says what an engine can be, `template` what its model refuses, `faults` how it can fail, and `copying`
how it answers the copy test.
Nothing here imports the rest of the gateway, so the two cannot share a bug.
"""

from gateway.simulator.answers import RightAnswer, right_answer
from gateway.simulator.copying import is_copy_test
from gateway.simulator.engine import SimulatedEngine
from gateway.simulator.faults import (
    BrokenFrame,
    Damage,
    Drift,
    Drop,
    EmptyDeltas,
    EndlessLine,
    ErrorEvent,
    Fault,
    Finish,
    Flood,
    HiddenTokens,
    HttpError,
    Loop,
    NullVectors,
    Pause,
    Replace,
    Salad,
    SilentEnd,
    Stall,
    StubbornLoop,
)
from gateway.simulator.record import Record
from gateway.simulator.settings import Flavor
from gateway.simulator.slips import SLIP_KINDS, EndlessThought, Slip
from gateway.simulator.switch import restart_command
from gateway.simulator.template import TEMPLATES, Template
from gateway.simulator.tokens import Token, calls, count_tokens, says, thinks

__all__ = [
    "SLIP_KINDS",
    "TEMPLATES",
    "BrokenFrame",
    "Damage",
    "Drift",
    "Drop",
    "EmptyDeltas",
    "EndlessLine",
    "EndlessThought",
    "ErrorEvent",
    "Fault",
    "Finish",
    "Flavor",
    "Flood",
    "HiddenTokens",
    "HttpError",
    "Loop",
    "NullVectors",
    "Pause",
    "Record",
    "Replace",
    "RightAnswer",
    "Salad",
    "SilentEnd",
    "SimulatedEngine",
    "Slip",
    "Stall",
    "StubbornLoop",
    "Template",
    "Token",
    "calls",
    "count_tokens",
    "is_copy_test",
    "restart_command",
    "right_answer",
    "says",
    "thinks",
]
