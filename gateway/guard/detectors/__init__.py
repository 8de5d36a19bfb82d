"""The detectors. To add one, write a `Detector` and list it here; where two trip at once, the earlier names the kind."""

from gateway.guard.detectors.base import Detector
from gateway.guard.detectors.flood import Flood
from gateway.guard.detectors.loop import Loop

DETECTORS: tuple[type[Detector], ...] = (Flood, Loop)

__all__ = ["DETECTORS", "Detector"]
