import pytest

from gateway.answer.markup import MARKERS, MarkupWatch, ends_in_markup


@pytest.mark.parametrize("marker", MARKERS)
def test_a_line_that_opens_with_a_marker_waits_from_its_first_character(marker):
    watch = MarkupWatch("Reading it.")
    assert not watch.add("\n  ")
    assert all([watch.add(character) for character in marker + "\nmore\n"])  # noqa: C419 - each must be added


def test_a_mention_and_a_line_that_only_begins_alike_do_not_wait():
    watch = MarkupWatch("")
    assert [watch.add(text) for text in ("Write ", "<tool_call>", "\n<t", "able>")] == [False, False, True, False]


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
