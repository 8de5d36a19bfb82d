"""Reasoning efforts, and what stands in for one that a model does not take."""

import re
from collections.abc import Mapping

from gateway.json import Json
from gateway.request import with_thinking

SCALE = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

StandIns = Mapping[str, str | None]
"""For each effort that was refused, the one to send instead, if any."""


def after_refusal(effort: object, said: str, known: StandIns) -> StandIns:
    """Takes the nearest effort that the engine named; of two that are as near, the higher."""
    if not isinstance(effort, str) or effort not in SCALE:
        return known
    named = set(re.findall(r"[a-z]+", said)).intersection(SCALE) - {effort, *known}
    place = SCALE.index(effort)
    nearest = min(named, key=lambda each: (abs(SCALE.index(each) - place), -SCALE.index(each)), default=None)
    others = {refused: nearest if instead == effort else instead for refused, instead in known.items()}
    return others | {effort: nearest}


def replaced(body: Json, stand_ins: StandIns) -> Json:
    effort = body.get("reasoning_effort")
    if not isinstance(effort, str) or effort not in stand_ins:
        return body
    others = {key: value for key, value in body.items() if key != "reasoning_effort"}
    if effort == "none":  # its stand-in, or the model's default, would otherwise switch thinking on
        others = with_thinking(others, False)
    return others | {"reasoning_effort": instead} if (instead := stand_ins[effort]) else others
