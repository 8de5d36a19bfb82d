"""The detectors. To add one, write a `Detector` and list it here. Of two that trip at once, the earlier wins."""

from gateway.guard.detectors.base import Detector
from gateway.guard.detectors.drift import Drift
from gateway.guard.detectors.flood import Flood
from gateway.guard.detectors.loop import Loop
from gateway.guard.detectors.monotony import Monotony
from gateway.guard.detectors.salad import Salad

DETECTORS: tuple[type[Detector], ...] = (Flood, Loop, Salad, Drift, Monotony)

__all__ = ["DETECTORS", "Detector"]
