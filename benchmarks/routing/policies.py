"""The gateway's own policy, run on its real code, and the two that it is compared with."""

from benchmarks.routing import scenario
from benchmarks.routing.world import Engine, Request, World
from gateway.balance import affinity
from gateway.balance.pick import Work, choose
from gateway.engines import Gauges
from gateway.fleet.load import Load


class Policy:
    def __init__(self, world: World) -> None:
        self.world = world

    def arrived(self, request: Request) -> None:
        pass

    def choose(self, request: Request, free: list[Engine]) -> Engine:
        raise NotImplementedError

    def finished(self, request: Request, engine: Engine) -> None:
        pass

    def probe(self) -> None:
        pass


class RoundRobin(Policy):
    """Passes over a replica that it knows to be full."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._ring = list(world.engines)

    def choose(self, request: Request, free: list[Engine]) -> Engine:
        index = next(index for index, engine in enumerate(self._ring) if engine in free)
        self._ring = self._ring[index + 1 :] + self._ring[: index + 1]
        return self._ring[-1]


class FewestInFlight(RoundRobin):
    def choose(self, request: Request, free: list[Engine]) -> Engine:
        fewest = min(engine.in_flight for engine in free)
        return super().choose(request, [engine for engine in free if engine.in_flight == fewest])


class Gateway(Policy):
    """Starts knowing no speed, and learns only what a gateway could see, with noise."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._table: dict[int, str] = {}
        self._loads = {engine.name: Load() for engine in world.engines}
        for engine in world.engines:
            self._loads[engine.name].configure(engine.box.slots if world.capped else None, 1)
            self._loads[engine.name].begin_trial(0)

    def arrived(self, request: Request) -> None:
        marks = affinity.marks_of("model", request.turns)
        match = affinity.deepest(marks, [self._table.get(mark.row) for mark in marks])
        work = Work.of(request.turns, None, match, match and self._loads[match.backend])
        request.notes.update(marks=marks, match=match, work=work)

    def choose(self, request: Request, free: list[Engine]) -> Engine:
        notes, now = request.notes, self.world.now
        engines = {self._loads[engine.name]: engine for engine in free}
        load = choose(engines, notes["work"], now)
        load.take_turn(engines)
        notes["others"] = load.total
        load.add(1)
        self._table.update(affinity.rows_after(notes["marks"], notes["match"], engines[load].name, now))
        return engines[load]

    def finished(self, request: Request, engine: Engine) -> None:
        load, now = self._loads[engine.name], self.world.now
        others = (request.notes["others"] + load.total - 1) / 2
        uncached = request.notes["work"].uncached_on(load)
        noise = self.world.random.lognormvariate(0, scenario.MEASUREMENT_NOISE)
        load.succeeded()
        if request.conversation.streamed:
            load.measure_pace(noise * (now - request.first_token) / request.answer_tokens, others)
            load.measure_prefill(noise * (request.first_token - request.sent), uncached)
        else:
            load.measure_whole(noise * (now - request.sent), uncached, request.answer_tokens, others)
        load.add(-1)

    def probe(self) -> None:
        for engine in self.world.engines:
            self._loads[engine.name].read_gauges(Gauges(engine.running, len(engine.waiting)))
