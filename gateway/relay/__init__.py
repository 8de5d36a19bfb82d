"""One request's life: which attempt next, and when to give up."""

from gateway.relay.relay import Relay
from gateway.relay.request import Request

__all__ = ["Relay", "Request"]
