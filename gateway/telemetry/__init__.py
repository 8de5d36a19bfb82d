"""Metrics, incidents, captures, the webhook and logs."""

from gateway.telemetry.recorder import Change, Telemetry
from gateway.telemetry.trace import Place, Step, Trace

__all__ = ["Change", "Place", "Step", "Telemetry", "Trace"]
