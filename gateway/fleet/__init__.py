"""The backends and replicas that exist, and their state. It decides nothing."""

from gateway.fleet.backend import Backend
from gateway.fleet.replica import Replica
from gateway.fleet.roster import Roster

__all__ = ["Backend", "Replica", "Roster"]
