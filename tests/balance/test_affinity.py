"""The index of prompt prefixes."""

from random import Random

import pytest

from gateway.balance import affinity


def text(seed, chars):
    return Random(seed).randbytes(chars // 2).hex()


class Index(dict):
    def find(self, turns, model="m"):
        marks = affinity.marks_of(model, turns)
        return affinity.deepest(marks, [self.get(mark.row) for mark in marks])

    def send(self, turns, backend):
        self.update(affinity.rows_after(affinity.marks_of("m", turns), self.find(turns), backend, now=1))


@pytest.mark.parametrize("opening", [10, 3000, 1_000_000])
def test_each_turn_finds_the_whole_of_the_last_however_long_the_conversation(opening):
    index, turns = Index(), [text(0, opening)]
    for turn in range(1, 12):
        index.send(turns, f"backend {turn}")
        sent = sum(map(len, turns))
        turns = [*turns, text(turn, 300), "Go on."]
        match = index.find(turns)
        assert (match.backend, match.mark.offset, match.is_shared) == (f"backend {turn}", sent, False)


@pytest.mark.parametrize("chars", [3000, 50_000, 1_000_000])
def test_most_of_a_prefix_is_found_when_no_message_end_is_shared(chars):
    index, document = Index(), text(0, chars)
    index.send([document + "What is it about?"], "a")
    assert chars / 2 < index.find([document + text(1, 2000)]).mark.offset <= chars + 17
    assert index.find([document[:777], "", document[777:], *["a tool's result"] * 20]).backend == "a"


def test_the_longest_prefix_wins_and_a_system_prompt_comes_to_count_as_shared():
    index, system = Index(), text(0, 2000)
    for name in "abcde":
        index.send([system, name * 50], name)
    assert index.find([system, "something new"]).is_shared
    match = index.find([system, "b" * 50, "an answer", "a question"])
    assert (match.backend, match.is_shared) == ("b", False)


def test_another_model_another_start_or_a_short_prompt_is_no_match():
    index, document = Index(), text(0, 200_000)
    index.send([document], "a")
    index.send(["Hello."], "a")
    assert index.find([document]).backend == "a"
    assert index.find([document], model="another") is None
    assert index.find(["x" + document[1:]]) is None
    assert [index.find(turns) for turns in (["Hello."], [], [""], ["", ""])] == [None] * 4


def test_the_index_is_bounded_and_holds_no_text(monkeypatch):
    monkeypatch.setattr(affinity, "ROWS", 64)
    index = Index()
    for seed in range(200):
        index.send([f"secret {seed} " * 100], "a")
    assert len(index) == 64
    assert not any("secret" in row or len(row) > 30 for row in index.values())
    assert index.find([text(0, 2000)]) is None


def test_little_of_a_huge_prompt_is_read():
    read = []

    class Watched(str):
        def __getitem__(self, span):
            read.append(piece := str.__getitem__(self, span))
            return piece

    marks = affinity.marks_of("m", [Watched("é" * 10_000_000)])
    assert len(marks) < 40
    assert affinity.FULLY_HASHED_CHARS < sum(map(len, read)) < 2 * affinity.FULLY_HASHED_CHARS
