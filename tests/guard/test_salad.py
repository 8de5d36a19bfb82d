"""Whether text that was broken off can be built on."""

import pytest

from gateway.guard import Prompt, Turn, may_end_in_salad
from gateway.simulator import Salad
from tests.guard.shapes import fault_tokens, prose


@pytest.mark.parametrize("tokens", [16, 32, 64])
@pytest.mark.parametrize("sound", ["", prose(20), prose(400)], ids=["at the start", "early", "late"])
def test_salad_that_has_only_begun_is_found(sound, tokens):
    assert all(may_end_in_salad(sound + "".join(fault_tokens(Salad(seed), tokens)), Prompt()) for seed in range(30))


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Put it into Chinese.", "Here it is: 港口的API每小时公布一次潮汐时间，渔民可以用GPS查看"),
        ("Fix 用户id in the schema.", f"{prose(40)} I renamed 用户id to"),
        ("How wide is it?", f"{prose(40)} It is 2πr, and Δx is about 3 μm"),
        ("What is the word for tide?", f"{prose(40)} It is 潮 in Japanese, and прилив in"),
    ],
    ids=["the answer's own script", "the request's script", "a formula", "whole words"],
)
def test_sound_text_in_several_scripts_can_be_continued(prompt, text):
    assert not may_end_in_salad(text, Prompt([Turn("human", prompt)]))
