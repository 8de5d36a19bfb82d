import pytest

from gateway.answer.join import split_at_boundary, swallow
from gateway.failure import Refusal


@pytest.mark.parametrize(
    ("text", "mid_token", "parts"),
    [
        ("three fruits", False, ("three fruits", "")),
        ("three fruits:\n", False, ("three fruits:", "\n")),
        ("three f", True, ("three", " f")),
        ("three fruits. ", True, ("three fruits.", " ")),
        ("三つの果物", True, ("三つの果物", "")),
    ],
)
def test_the_prefix_ends_where_a_token_does(text, mid_token, parts):
    assert split_at_boundary(text, mid_token) == parts


@pytest.mark.parametrize(
    ("overlap", "text", "result"),
    [
        ("\n", "\n\n1.", ("", "\n1.")),
        ("\n\n", "\n", ("\n", "")),
        (" f", " fruits", ("", "ruits")),
        ("\n", " and", ("", "and")),
        (" ", "word", ("", "word")),
    ],
)
def test_what_the_client_has_is_not_sent_again(overlap, text, result):
    assert swallow(overlap, text) == result


def test_a_different_word_is_never_spliced_on():
    with pytest.raises(Refusal):
        swallow(" f", " apples")
