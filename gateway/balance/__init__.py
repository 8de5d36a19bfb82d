"""Which replica takes an attempt, and when: the choice, cache affinity and the queue."""

from gateway.balance.balancer import Balancer
from gateway.balance.dispatch import Lease
from gateway.balance.routing import PastAttempt, Routing

__all__ = ["Balancer", "Lease", "PastAttempt", "Routing"]
