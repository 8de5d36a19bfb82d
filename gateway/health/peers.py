"""What the other gateways say of a backend."""

from typing import NamedTuple

from gateway.fleet import Backend
from gateway.json import dig
from gateway.state import State


class Seen(NamedTuple):
    reached: float = 0
    """When any of them last had an answer to a probe."""
    used: float = 0
    clients: int = 0


def own_view(backend: Backend) -> list[float]:
    """For this gateway's report."""
    return [*Seen(backend.last_reached, backend.last_used, backend.clients)]


async def seen(state: State, backend: Backend) -> Seen:
    views = [view for report in await state.reports() if (view := dig(report, "backends", backend.name))]
    return Seen(*map(max, zip(*views, strict=True)))
