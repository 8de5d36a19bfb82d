"""Engines and clients in virtual time, so that a result depends on its seed and not on the machine."""

import heapq
import statistics
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from itertools import accumulate, count
from random import Random

from benchmarks.routing import scenario
from benchmarks.routing.scenario import Box, Conversation

PROBE_SECONDS = 5


@dataclass(eq=False)
class Request:
    conversation: Conversation
    index: int
    turns: list[str]
    arrived: float
    previous: "Engine | None"
    """Where its conversation's last turn went."""
    sent: float = 0
    first_token: float = 0
    notes: dict = field(default_factory=dict)
    """For the policy's use."""

    @property
    def answer_tokens(self) -> int:
        return self.conversation.turns[self.index].answer_tokens


@dataclass
class Outcome:
    seconds: list[float] = field(default_factory=list)
    could_stay: int = 0
    """Later turns whose previous replica had a free slot."""
    stayed: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0

    @property
    def p95(self) -> float:
        return statistics.quantiles(self.seconds, n=20)[-1]


class Engine:
    """Decodes its running requests at one shared pace, queues the rest, and keeps the prefixes used most lately."""

    def __init__(self, world: "World", name: str, box: Box) -> None:
        self.name, self.box = name, box
        self.running = 0
        self.waiting: deque[Request] = deque()
        self._world = world
        self._decoding: list[tuple[float, int, Request]] = []
        self._progress = self._since = self._speed = 0.0
        self._plan = 0
        self._cache: OrderedDict[int, int] = OrderedDict()
        self._cached_tokens = 0

    @property
    def in_flight(self) -> int:
        return self.running + len(self.waiting)

    def submit(self, request: Request) -> None:
        self.waiting.append(request)
        self._advance()

    def _advance(self, plan: int | None = None, prefilled: Request | None = None) -> None:
        if plan not in (None, self._plan):
            return
        world, box = self._world, self.box
        self._progress += (world.now - self._since) * self._speed
        self._since = world.now
        if prefilled:
            prefilled.first_token = world.now
            heapq.heappush(self._decoding, (self._progress + prefilled.answer_tokens, next(world.order), prefilled))
        if plan is not None:
            self.running -= 1
            world.at(world.now, world.finished, heapq.heappop(self._decoding)[2], self)
        while self.waiting and self.running < box.slots:
            self.running += 1
            request = self.waiting.popleft()
            world.at(world.now + self._read(request) / box.prefill_tokens_per_second, self._advance, None, request)
        self._speed = box.tokens_per_second / (1 + box.batch_slowdown * max(self.running - 1, 0))
        self._plan += 1
        if self._decoding:
            world.at(world.now + max(self._decoding[0][0] - self._progress, 0) / self._speed, self._advance, self._plan)

    def _read(self, request: Request) -> int:
        """How many tokens of the prompt are not cached."""
        sizes = [len(turn) // scenario.CHARS_PER_TOKEN for turn in request.turns]
        keys = list(accumulate(request.turns, lambda key, turn: hash((key, turn)), initial=0))[1:]
        known = next((index for index, key in enumerate(keys) if key not in self._cache), len(keys))
        for key, size in zip(reversed(keys), reversed(sizes), strict=True):
            self._cached_tokens += size - self._cache.pop(key, 0)
            self._cache[key] = size
        while self._cached_tokens > self.box.slots * scenario.CACHED_TOKENS_PER_SLOT:
            self._cached_tokens -= self._cache.popitem(last=False)[1]
        self._world.outcome.prompt_tokens += sum(sizes)
        self._world.outcome.cached_tokens += sum(sizes[:known])
        return sum(sizes[known:])


class World:
    """If `capped`, every policy knows each engine's slots and requests wait in the gateway, else in the engines."""

    def __init__(self, fleet: tuple[Box, ...], capped: bool, policy: type, seed: int) -> None:
        self.now = 0.0
        self.order = count()
        self.outcome = Outcome()
        self.capped = capped
        self.random = Random(seed)
        self.engines = [Engine(self, str(index), box) for index, box in enumerate(fleet)]
        self._policy = policy(self)
        self._events: list = []
        self._line: deque[Request] = deque()

    def at(self, when: float, action, *arguments) -> None:
        heapq.heappush(self._events, (when, next(self.order), action, arguments))

    def replay(self, conversations: list[Conversation]) -> Outcome:
        for each in conversations:
            self.at(each.start, self._arrive, Request(each, 0, [each.system, each.turns[0].question], each.start, None))
        self.at(0, self._probe)
        while self._events:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return self.outcome

    def finished(self, request: Request, engine: Engine) -> None:
        self.outcome.seconds.append(self.now - request.arrived)
        self._policy.finished(request, engine)
        conversation, index = request.conversation, request.index + 1
        if index < len(conversation.turns):
            answer = "a" * request.answer_tokens * scenario.CHARS_PER_TOKEN
            turns = [*request.turns, answer, conversation.turns[index].question]
            when = self.now + conversation.turns[request.index].thinking_seconds
            self.at(when, self._arrive, Request(conversation, index, turns, when, engine))
        self._dispatch()

    def _arrive(self, request: Request) -> None:
        self._policy.arrived(request)
        self._line.append(request)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._line:
            free = [engine for engine in self.engines if not self.capped or engine.in_flight < engine.box.slots]
            if not free:
                return
            request = self._line.popleft()
            request.sent = self.now
            engine = self._policy.choose(request, free)
            if (previous := request.previous) and previous.in_flight < previous.box.slots:
                self.outcome.could_stay += 1
                self.outcome.stayed += engine is previous
            engine.submit(request)

    def _probe(self) -> None:
        self._policy.probe()
        if self._events:
            self.at(self.now + PROBE_SECONDS, self._probe)
