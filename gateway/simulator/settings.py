"""What kind of engine to be. Every setting may be changed while the engine runs."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from gateway.simulator.answers import RightAnswer

Flavor = Literal["vllm", "sglang"]

VERSIONS: dict[Flavor, str] = {"vllm": "0.32.0", "sglang": "0.5.23"}

Defect = Literal["refuses_live_request_id"]
_MENDED_IN: dict[tuple[Flavor, Defect], tuple[int, ...]] = {("vllm", "refuses_live_request_id"): (0, 14)}


@dataclass(eq=False)
class Settings:
    flavor: Flavor = "vllm"
    models: Sequence[str] = ("sim",)
    _: KW_ONLY
    host: str = "127.0.0.1"
    port: int = 0  # 0: any free port, which is then kept
    version: str | None = None  # None: the flavor's own in VERSIONS. An older one has its `Defect`s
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
    embedding_only: bool = False  # refuses to generate; SGLang's /model_info says so
    missing_routes: Collection[str] = ()
    adapters: Sequence[str] = ()
    ignores_disconnect: bool = False  # decodes on until /abort_request, as some SGLang builds do
    asleep: bool = False  # probes answer; generation waits
    weights_discarded: bool = False  # as by a sleep at level 2: once awake it writes salad, until they are reloaded
    dev_mode: bool = False  # gives vLLM its routes to flush, sleep and wake
    hung: bool = False  # everything waits
    health_status: int = 200

    @property
    def reported_version(self) -> str:
        return self.version or VERSIONS[self.flavor]

    def has(self, defect: Defect) -> bool:
        if self.version is None:
            return False
        return tuple(map(int, re.findall(r"\d+", self.version))) < _MENDED_IN.get((self.flavor, defect), ())
