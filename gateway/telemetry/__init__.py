"""Metrics, incidents, usage, traces, captures, the webhook and logs."""

from gateway.telemetry.recorder import Change, Telemetry
from gateway.telemetry.trace import AttemptReport, Grounds, Place, Trace

__all__ = ["AttemptReport", "Change", "Grounds", "Place", "Telemetry", "Trace"]
