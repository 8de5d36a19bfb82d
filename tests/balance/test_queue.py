"""The order of the queue."""

from dataclasses import dataclass

from gateway.balance.queue import FairQueue, slots_for


@dataclass(frozen=True)
class Waiter:
    name: str
    model: str = "m"
    urgent: bool = False
    background: bool = False

    @property
    def party(self):
        return self.name[0]


def queue_of(*waiters):
    queue = FairQueue()
    for waiter in waiters:
        queue.join(Waiter(waiter) if isinstance(waiter, str) else waiter)
    return queue


def serve(queue, count=100):
    served = []
    while queue and len(served) < count:
        served.append(queue.heads()[0])
        queue.leave(served[-1], served=True)
    return [waiter.name for waiter in served]


def test_urgent_ones_go_first_then_parties_take_turns_each_in_its_own_order():
    queue = queue_of("a1", Waiter("a2", "other"), "a3", "a4", "b1", "b2", "c1", Waiter("a5", urgent=True))
    assert queue.depth == {"m": 7, "other": 1}
    assert serve(queue) == ["a5", "a1", "b1", "c1", "a2", "b2", "a3", "a4"]
    assert (queue.depth, queue.heads()) == ({}, [])


def test_parties_that_keep_coming_back_do_not_starve_one_with_a_backlog():
    queue, served = queue_of("a1", "a2", "a3", "b0", "c0"), []
    for number in range(1, 8):
        served += serve(queue, 1)
        if not served[-1].startswith("a"):
            queue.join(Waiter(f"{served[-1][0]}{number}"))
    assert [name[0] for name in served] == list("abcabca")


def test_leaving_gives_up_a_place_but_not_the_partys_turn():
    queue = queue_of("a1", "a2", "b1")
    queue.leave(Waiter("a1"))
    queue.leave(Waiter("a1"))
    assert queue.depth == {"m": 2}
    assert serve(queue) == ["a2", "b1"]


def test_each_models_first_request_is_offered_a_slot():
    assert [head.name for head in queue_of("a1", "a2", Waiter("a3", "other")).heads()] == ["a1", "a3"]


def test_background_requests_come_after_all_others():
    batch = [Waiter("z1", background=True), Waiter("z2", urgent=True, background=True)]
    assert serve(queue_of(*batch, "a1", "a2", "b1")) == ["a1", "b1", "a2", "z2", "z1"]


def test_background_work_leaves_a_quarter_of_the_slots_and_at_least_one_of_two():
    assert [slots_for(cap, background=True) for cap in (1, 2, 3, 4, 8, 32)] == [1, 1, 2, 3, 6, 24]


def test_the_newest_request_of_the_party_with_most_waiting_is_the_first_to_go():
    queue = queue_of("a1", "a2", "b1", *(Waiter(f"b{number}", "other") for number in range(5)))
    assert queue.most_dispensable("m") == Waiter("a2")
    assert queue.most_dispensable("m", spared={Waiter("a2")}) == Waiter("a1")
    assert queue_of("a1", "b1").most_dispensable("m") == Waiter("b1")
    assert queue_of(batch := Waiter("z1", background=True), "a1").most_dispensable("m") == batch
    assert queue_of(Waiter("a1", urgent=True)).most_dispensable("m") is None
