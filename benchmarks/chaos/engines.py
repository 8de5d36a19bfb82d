"""The simulated engines, and their own account of what happened to each request."""

import asyncio
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from benchmarks.chaos.plan import MODELS, Order, Planned
from gateway.simulator import Drop, Flood, Record, SimulatedEngine, Stall
from tests.harness import until

FLEETS = {"several": ("vllm", "sglang", "old", "sound"), "one": ("alone",)}
"""The replicas that each model has."""
CURE_SECONDS = 120

# The old SGLang decodes on after its client has left, unless it is told to stop first.
_KINDS = {"plain-old": ("vllm", "0.14.0+xpu"), "thinker-old": ("sglang", "0.5.19"), "plain-alone": ("sglang", None)}
_STREAM_INTERVALS = {"vllm": 16, "sglang": 7, "old": 24, "sound": 32, "alone": 12}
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
    upsets: list[Planned]
    """The faults that have struck whole engines."""
    attempts: list[tuple[SimulatedEngine, Record]] = field(default_factory=list)
    killed: set[Record] = field(default_factory=set)
    saw_outage: bool = False
    """An engine of its model was down, so an attempt may have left no record."""

    def faults(self, failed: bool, unrecorded: int = 0) -> list[Planned]:
        """Those that struck. A kill may come too late to harm the last attempt, or one that had gone wrong."""
        planned = {id(each.fault): each for each in (*self.order.faults, *self.upsets)}
        struck = []
        for _, record in self.attempts:
            struck += [planned[id(record.fault)]] if record.fault else []
            needed_another = not record.fault and record is not self.attempts[-1][1]
            struck += [_KILL] * (record in self.killed and (failed or needed_another))
        return struck + [_KILL] * unrecorded


class _Engine(SimulatedEngine):
    """It says when it goes down, whether the run kills it or a gateway restarts it."""

    is_down = False
    on_stop = None

    async def start(self):
        await super().start()
        self.is_down = False

    async def stop(self):
        self.is_down = True
        self.on_stop()
        await super().stop()


class Engines:
    """Of several replicas, one never goes wrong."""

    def __init__(self, fleet):
        self.all = {}
        self._answers = {}
        self._histories = {}
        self._upsets = [_FLOOD]
        for model, thinking in MODELS.items():
            for role in FLEETS[fleet]:
                name = f"{model}-{role}"
                flavor, version = _KINDS.get(name, ("sglang" if role == "sglang" else "vllm", None))
                engine = self.all[name] = _Engine(
                    flavor,
                    [f"/served/{model}"],
                    version=version,
                    thinking=thinking,
                    answers=self._answers,
                    tokens_per_second=_TOKENS_PER_SECOND,
                    stream_interval=_STREAM_INTERVALS[role],
                )
                engine.on_request = partial(self._note, engine, role != "sound")
                engine.on_stop = partial(self._note_victims, engine, model)
        self.unreliable = [name for name in self.all if not name.endswith("sound")]
        self.never_stop = [name for name, engine in self.all.items() if engine.has("ignores_disconnect")]

    @contextmanager
    def expecting(self, order):
        """The request must have the id `order-NUMBER`."""
        outage = any(engine.is_down for name, engine in self.all.items() if name.startswith(order.model))
        self._answers[order.question] = order.right
        self._histories[order.number] = History(order, list(order.faults), self._upsets, saw_outage=outage)
        try:
            yield self._histories[order.number]
        finally:
            del self._answers[order.question], self._histories[order.number]

    async def kill(self, name):
        try:
            await self.all[name].stop()
            await asyncio.sleep(0.2)
        finally:
            await self.all[name].start()

    async def flood(self, name):
        """On everything, canaries included."""
        self.all[name].fail(_FLOOD.fault, times=None)
        try:
            await asyncio.sleep(0.5)
        finally:
            self.all[name].heal()

    async def go_bad(self, name):
        await self._fail_until_restarted(name, Planned("flood until restarted", Flood(at=3), until_restarted=True))

    async def hang(self, name):
        """It answers its probes, and generates nothing."""
        await self._fail_until_restarted(name, Planned("hang until restarted", Stall(), until_restarted=True))

    async def _fail_until_restarted(self, name, planned):
        engine, restarts = self.all[name], self.all[name].restarts
        self._upsets.append(planned)
        engine.fail(planned.fault, times=None, until="restarted")
        await until(lambda: engine.restarts > restarts and not engine.is_down, CURE_SECONDS)

    def _note(self, engine, unreliable, record):
        found = _ORDER_ID.match(record.headers.get("x-request-id", ""))
        if not (history := found and self._histories.get(int(found[1]))):
            return
        history.attempts.append((engine, record))
        if engine.is_down:  # it had read the request before its connections were cut
            history.killed.add(record)
        if unreliable and history.pending:
            planned, question = history.pending.pop(0), history.order.question
            continues = record.body.get("continue_final_message") or record.body.get("prompt", question) != question
            if not (continues and planned.needs_a_fresh_start):
                engine.fail(planned.fault, when=lambda body: body is record.body)

    def _note_victims(self, killed, model):
        # An answer that was finished may still have been lost on its way.
        for history in self._histories.values():
            history.saw_outage |= history.order.model == model
            history.killed.update(record for engine, record in history.attempts[-1:] if engine is killed)
