"""What kind of engine to be. Every setting may be changed while the engine runs."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from gateway.simulator.answers import RightAnswer
from gateway.simulator.template import Template

Flavor = Literal["vllm", "sglang"]

VERSIONS: dict[Flavor, str] = {"vllm": "0.32.0", "sglang": "0.5.23"}

Defect = Literal[
    "refuses_live_request_id",
    "takes_three_efforts",  # low, medium and high
    "refuses_long_limits",  # later versions cut a token limit to the room that is left
    "counts_to_the_limit",  # its refusal says "at least" so many tokens, one more than would fit
    "polls_streams",  # it notices only after a while that a stream's client has left
    "ignores_disconnect",  # it decodes on, and /abort_request works only while the connection is open
    "holds_requests_asleep",  # with its memory released, it holds requests and counts them nowhere
]
_NEVER = (math.inf,)
# Each has the first version with the defect, and the first without.
_DEFECTS: dict[tuple[Flavor, Defect], tuple[tuple[float, ...], tuple[float, ...]]] = {
    ("vllm", "refuses_live_request_id"): ((), (0, 14)),
    ("vllm", "takes_three_efforts"): ((), (0, 21)),
    ("vllm", "refuses_long_limits"): ((), (0, 32)),
    ("vllm", "counts_to_the_limit"): ((0, 21), _NEVER),
    ("sglang", "takes_three_efforts"): ((), (0, 5, 14)),
    ("sglang", "refuses_long_limits"): ((), _NEVER),
    ("sglang", "polls_streams"): ((), (1, 0)),
    ("sglang", "ignores_disconnect"): ((0, 5, 18), (0, 5, 20)),
    ("sglang", "holds_requests_asleep"): ((1, 0), _NEVER),
}
_STREAM_POLL_SECONDS, _WHOLE_POLL_SECONDS = 2, 4


@dataclass(eq=False)
class Settings:
    flavor: Flavor = "vllm"
    models: Sequence[str] = ("sim",)
    _: KW_ONLY
    host: str = "127.0.0.1"
    port: int = 0  # 0: any free port, which is then kept
    version: str | None = None  # None: the flavor's own in VERSIONS. Each has its `Defect`s
    owned_by: str | None = None  # None: the flavor. With `missing_routes`, another name passes for another server
    ranks: int = 1  # data-parallel ranks, among which the gauges share out the load
    api_key: str | None = None
    admin_key: str | None = None  # SGLang's /abort_request then takes no other
    max_model_len: int = 32768
    tokens_per_second: float | None = None  # None: one token for each turn of the event loop
    stream_interval: int = 1  # so many tokens go out in one write, which is far cheaper
    slots: int | None = None  # further requests wait inside the engine
    batch_slowdown: float = 0  # each extra running request slows all of them by this fraction
    prefill_tokens_per_second: float | None = None  # a cached prefix is free
    thinking: bool = False
    answers: Mapping[str, RightAnswer] = field(default_factory=dict)  # by question, in place of `right_answer`
    chat_template: bool = True
    template: Template = field(default_factory=Template)
    embedding_only: bool = False  # refuses to generate; SGLang's /model_info says so
    missing_routes: Collection[str] = ()
    adapters: Sequence[str] = ()
    asleep: bool = False  # probes answer; generation waits
    weights_discarded: bool = False  # as by a sleep at level 2: once awake it writes salad, until they are reloaded
    dev_mode: bool = False  # gives vLLM its routes to flush, sleep and wake
    hung: bool = False  # everything waits
    health_status: int = 200

    @property
    def reported_version(self) -> str:
        return self.version or VERSIONS[self.flavor]

    def has(self, defect: Defect) -> bool:
        first, mended_in = _DEFECTS.get((self.flavor, defect), ((), ()))
        return first <= tuple(map(int, re.findall(r"\d+", self.reported_version))) < mended_in

    def seconds_to_stop(self, *, streamed: bool) -> float:
        """How long it decodes on for a client that has left."""
        if self.has("ignores_disconnect"):
            return math.inf
        if streamed:
            return _STREAM_POLL_SECONDS if self.has("polls_streams") else 0
        return _WHOLE_POLL_SECONDS if self.flavor == "sglang" else 0
