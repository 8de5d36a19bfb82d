import pytest

from gateway.answer.markup import MarkupWatch, calls_as_text, ends_in_markup, thought_markers

MARKERS = (
    "<tool_call> <tool_calls> <function=open> <function_calls> <minimax:tool_call> <seed:tool_call> <TOOLCALL> "
    "<|tool_call> <|tool_calls_section_begin|> <｜tool▁calls▁begin｜> <｜DSML｜function_calls> <｜DSML｜tool_calls> "
    "<|python_tag|> [TOOL_CALLS] </think> </seed:think> [/THINK] ◁/think▷ <think> <|channel|>"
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
    assert [watch.add(text) for text in pieces] == [False, True, False, False, True, False]


@pytest.mark.parametrize("call", ["<tool_call>\n{", "<tool_call>read", "[TOOL_CALLS] [", '<invoke name="read">'])
def test_a_call_waits_though_no_sentence_ended_before_it(call):
    watch = MarkupWatch("I will read it ", calls=True, thought=False)
    assert all([watch.add(character) for character in call + " more"])  # noqa: C419 - each must be added


@pytest.mark.parametrize(
    "text",
    [
        "`</think>`",
        "Use `` </think> `` here.",
        "```\n</think>\n```",
        "```\n</think>",
        "So:\n~~~\na</think>b\n~~~",
        "So:\n\n    a</think>b\n\nDone.",
        "text.split('</think>')",
        'It is "</think>", you see.',
        '{"a": "say \\"b\\"</think>C"}',
        "The tag </think> ends it.",
        "It ends with </think>.",
        "Write <think>Steps</think>Answer.",
        "写在<think>和</think>之间。",
    ],
)
def test_a_marker_that_is_meant_as_text_ends_no_thought(text):
    assert thought_markers(text) == []


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("a</think>b", [(1, 9)]),
        ("so 4 </think> It is 4.", [(5, 13)]),
        ('a 5" nail</think>"Yes."', [(9, 17)]),
        ('{"a": 1}</think>{"a": 2}', [(8, 16)]),
        ("a</think>b</think>c", [(1, 9), (10, 18)]),
        ("a `</think> b.</think>C", [(14, 22)]),
        ("\n<think>a</think>b", [(0, 8), (9, 17)]),
        ("a <think> or </think> b.</think>C", [(24, 32)]),
    ],
)
def test_the_markers_of_a_thought_that_went_on(text, spans):
    assert thought_markers(text) == spans


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        ('So:\n<tool_call>\n{"name": "read"}\n</tool_call>\nI will wait.', True),
        ("So:<|channel|>commentary to=functions.read", True),
        ('Qwen writes\n<tool_call>\n{"name": "weather"}\n</tool_call>\nfor a call.', False),
        ('So:\n```\n<tool_call>\n{"name": "read"}\n</tool_call>\n```', False),
        ("It puts <tool_call> before read.", False),
    ],
)
def test_markup_that_names_an_offered_tool_is_a_call_wherever_it_stands(text, is_call):
    assert calls_as_text(text, {"read"}) is is_call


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
