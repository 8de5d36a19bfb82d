"""A request that the edge has admitted."""

from dataclasses import dataclass

from gateway.config import ClientKey, Config, GuardMode
from gateway.guard import Rules
from gateway.telemetry import Trace
from gateway.upstream.client import Headers
from gateway.wire import Answer


@dataclass(slots=True)
class Request:
    answer: Answer
    config: Config
    trace: Trace
    key: ClientKey | None
    mode: GuardMode
    headers: Headers
    """Those that go upstream."""
    query: str

    @property
    def models(self) -> list[str]:
        """The model that was asked for, then the fallbacks that this key may use."""
        call = self.answer.call
        fallbacks = () if call.dialect.uses_stored_state(call) else call.settings.model.fallbacks
        return [call.body["model"], *(name for name in fallbacks if self.key is None or self.key.allows(name))]

    @property
    def rules(self) -> Rules | None:
        call = self.answer.call
        if self.mode == "disabled" or not call.dialect.guarded:
            return None
        guard, enforcing = call.settings.guard, self.mode == "enforce" and not call.observe_only
        return Rules(enforcing, guard.max_held_chars, guard.hold_tool_calls, call.silence_expected)
