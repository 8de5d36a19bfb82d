"""One attempt on one replica.

A `Plan` says how the request goes up. An `Attempt` takes the engine's bytes and gives the client's, with no I/O, and
a `Transfer` connects it to a socket and keeps its clocks. Requests, canaries and `check` all go this way.
"""

from gateway.upstream.attempt import Attempt
from gateway.upstream.client import Client
from gateway.upstream.plan import Approach
from gateway.upstream.server import Server, Target
from gateway.upstream.transfer import Transfer

__all__ = ["Approach", "Attempt", "Client", "Server", "Target", "Transfer"]
