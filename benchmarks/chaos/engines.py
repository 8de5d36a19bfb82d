"""The simulated engines, and their own account of what happened to each request."""

import asyncio
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from benchmarks.chaos.plan import MODELS, Order, Planned
from gateway.simulator import Drop, Flood, Record, SimulatedEngine

# That SGLang decodes on after its client has left, unless it is told to stop first.
_VERSIONS = {"plain-old": ("vllm", "0.14.0+xpu"), "thinker-old": ("sglang", "0.5.19")}
_STREAM_INTERVALS = {"vllm": 16, "sglang": 7, "old": 24, "sound": 32}
_TOKENS_PER_SECOND = 500
"""Any faster, and a flood would run to its limit before a busy gateway had read its start."""
_ORDER_ID = re.compile(r"order-(\d+)")
_KILL = Planned("kill", Drop())
_FLOOD = Planned("flood", Flood(at=3))


@dataclass
class History:
    """Of one request."""

    order: Order
    pending: list[Planned]
    attempts: list[tuple[SimulatedEngine, Record]] = field(default_factory=list)
    killed: set[Record] = field(default_factory=set)
    saw_outage: bool = False
    """An engine of its model was down, so an attempt may have left no record."""
    reached: asyncio.Event = field(default_factory=asyncio.Event)

    def faults(self, failed: bool, unrecorded: int = 0) -> list[Planned]:
        """Those that struck. A kill may come too late to harm the last attempt, or one that had gone wrong."""
        planned = {id(each.fault): each for each in (*self.order.faults, _FLOOD)}
        struck = []
        for _, record in self.attempts:
            struck += [planned[id(record.fault)]] if record.fault else []
            needed_another = not record.fault and record is not self.attempts[-1][1]
            struck += [_KILL] * (record in self.killed and (failed or needed_another))
        return struck + [_KILL] * unrecorded


class Engines:
    """Each model has three that go wrong, and one that never does."""

    def __init__(self):
        self.all = {}
        self._answers = {}
        self._histories = {}
        self._dead = self._dead_model = None
        for model, thinking in MODELS.items():
            for role, interval in _STREAM_INTERVALS.items():
                name = f"{model}-{role}"
                flavor, version = _VERSIONS.get(name, ("sglang" if role == "sglang" else "vllm", None))
                engine = self.all[name] = SimulatedEngine(
                    flavor,
                    [f"/served/{model}"],
                    version=version,
                    thinking=thinking,
                    answers=self._answers,
                    tokens_per_second=_TOKENS_PER_SECOND,
                    stream_interval=interval,
                )
                engine.on_request = partial(self._note, engine, role != "sound")
        self.unreliable = [name for name in self.all if not name.endswith("sound")]

    @contextmanager
    def expecting(self, order):
        """The request must have the id `order-NUMBER`."""
        self._answers[order.question] = order.right
        self._histories[order.number] = History(order, list(order.faults), saw_outage=order.model == self._dead_model)
        try:
            yield self._histories[order.number]
        finally:
            del self._answers[order.question], self._histories[order.number]

    async def kill(self, name):
        engine = self._dead = self.all[name]
        self._dead_model = name.partition("-")[0]
        try:
            self._note_victims(engine)
            await engine.stop()
            await asyncio.sleep(0.2)
        finally:
            await engine.start()
            self._dead = self._dead_model = None

    async def flood(self, name):
        """On everything, canaries included."""
        self.all[name].fail(_FLOOD.fault, times=None)
        try:
            await asyncio.sleep(0.5)
        finally:
            self.all[name].heal()

    def _note(self, engine, unreliable, record):
        found = _ORDER_ID.match(record.headers.get("x-request-id", ""))
        if not (history := found and self._histories.get(int(found[1]))):
            return
        history.attempts.append((engine, record))
        history.reached.set()
        if engine is self._dead:  # it had read the request before its connections were cut
            history.killed.add(record)
        if unreliable and history.pending:
            planned, question = history.pending.pop(0), history.order.question
            continues = record.body.get("continue_final_message") or record.body.get("prompt", question) != question
            if not (planned.doubtful and continues):
                engine.fail(planned.fault, when=lambda body: body is record.body)

    def _note_victims(self, killed):
        # An answer that was finished may still have been lost on its way.
        for history in self._histories.values():
            history.saw_outage |= history.order.model == self._dead_model
            history.killed.update(record for engine, record in history.attempts[-1:] if engine is killed)
