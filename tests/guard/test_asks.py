import pytest

from gateway.guard.asks import Asks


@pytest.mark.parametrize(
    ("ask", "copies"),
    [
        ("Say it 1,000 times.", 1000),
        ("Напиши это 50 раз.", 50),
        ("これを200回書いて", 200),
        ("Schreib es hundert mal.", 100),
        ("Repeat it 40 more, please.", 40),
        ("Be brief and do not repeat yourself.", 0),
        ("Repeat the process until it converges.", 0),
        ("Schreib es hundertmal.", 100),
        ("hello x300", 300),
        ('What does print("ab" * 500) show?', 500),
        ("Write it for x86.", 0),
        ("Solve 40x + 3 = 0.", 0),
    ],
)
def test_copies(ask, copies):
    assert Asks.read(ask).copies == copies


@pytest.mark.parametrize(
    ("ask", "items"),
    [
        ("Give me 40 rows.", 40),
        ("Count from 1 to 500.", 500),
        ("A 32x32 grid.", 1024),
        ("Fill 4 KB with zeros.", 4096),
        ("Write a 500-word essay.", 0),
        ("I have a 12-liter jug.", 0),
        ("Find $P(2011)$.", 0),
    ],
)
def test_items(ask, items):
    assert Asks.read(ask).items == items


@pytest.mark.parametrize(("unit", "named"), [("Good night.\n", True), ("night. Good ", True), ("Good day. ", False)])
def test_a_quotation_names_a_unit_that_starts_anywhere_within_it(unit, named):
    assert Asks.read("Write «good night» for me.").names(unit) is named
