"""The order of the queue."""

from dataclasses import dataclass

from gateway.fleet.line import Line


@dataclass(frozen=True)
class Waiter:
    name: str
    model: str = "m"
    urgent: bool = False

    @property
    def party(self):
        return self.name[0]


def line_of(*waiters):
    line = Line()
    for waiter in waiters:
        line.join(Waiter(waiter) if isinstance(waiter, str) else waiter)
    return line


def serve(line, count=100):
    served = []
    while line and len(served) < count:
        served.append(line.heads()[0])
        line.leave(served[-1], served=True)
    return [waiter.name for waiter in served]


def test_urgent_ones_go_first_then_parties_take_turns_each_in_its_own_order():
    line = line_of("a1", Waiter("a2", "other"), "a3", "a4", "b1", "b2", "c1", Waiter("a5", urgent=True))
    assert line.depth == {"m": 7, "other": 1}
    assert serve(line) == ["a5", "a1", "b1", "c1", "a2", "b2", "a3", "a4"]
    assert (line.depth, line.heads()) == ({}, [])


def test_parties_that_keep_coming_back_do_not_starve_one_with_a_backlog():
    line, served = line_of("a1", "a2", "a3", "b0", "c0"), []
    for number in range(1, 8):
        served += serve(line, 1)
        if not served[-1].startswith("a"):
            line.join(Waiter(f"{served[-1][0]}{number}"))
    assert [name[0] for name in served] == list("abcabca")


def test_leaving_gives_up_a_place_but_not_the_partys_turn():
    line = line_of("a1", "a2", "b1")
    line.leave(Waiter("a1"))
    line.leave(Waiter("a1"))
    assert line.depth == {"m": 2}
    assert serve(line) == ["a2", "b1"]


def test_each_models_first_request_is_offered_a_slot():
    assert [head.name for head in line_of("a1", "a2", Waiter("a3", "other")).heads()] == ["a1", "a3"]
