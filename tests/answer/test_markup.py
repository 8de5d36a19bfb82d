import pytest

from gateway.answer.markup import MarkupWatch, end_of_thought, ends_in_markup

MARKERS = (
    "<tool_call> <tool_calls> <function=open> <function_calls> <minimax:tool_call> <seed:tool_call> <TOOLCALL> "
    "<|tool_call> <|tool_calls_section_begin|> <｜tool▁calls▁begin｜> <｜DSML｜function_calls> <｜DSML｜tool_calls> "
    "<|python_tag|> [TOOL_CALLS] </think> </seed:think> [/THINK] ◁/think▷"
)


@pytest.mark.parametrize("marker", MARKERS.split())
@pytest.mark.parametrize("before", ["", " ", "\n  "])
def test_a_marker_waits_from_its_first_character(before, marker):
    watch = MarkupWatch("Reading it.", calls=True, thought=True)
    assert not watch.add(before)
    assert all([watch.add(character) for character in marker + "\nmore\n"])  # noqa: C419 - each must be added


def test_a_mention_and_a_tag_that_only_begins_alike_do_not_wait():
    watch = MarkupWatch("", calls=True, thought=True)
    pieces = ("Write ", "<tool_call>", " or `", "</think>", "`\n<t", "able>")
    assert [watch.add(text) for text in pieces] == [False, False, False, False, True, False]


@pytest.mark.parametrize(
    ("text", "span"),
    [("a</think>b", (1, 9)), ("`</think>`", None), ("```\n</think>\n```", None), ("```\n</think>", None)],
)
def test_a_thought_does_not_end_inside_code(text, span):
    assert end_of_thought(text) == span


@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ("So:\n<tool_call>\n{}\n</tool_call>\n", True),
        ("So:\n[TOOL_CALLS]search{}", True),
        ("Qwen writes\n<tool_call>\n{}\n</tool_call>\nfor a call.", False),
        ("It starts with <tool_call>.", False),
    ],
)
def test_only_markup_at_the_end_counts(text, ends):
    assert ends_in_markup(text) is ends
