"""Whether each replica is sound, and what to do if it is not."""

from gateway.health.blame import Blame
from gateway.health.supervisor import Supervisor

__all__ = ["Blame", "Supervisor"]
