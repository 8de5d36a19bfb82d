"""What every detector is."""

from abc import ABC, abstractmethod
from typing import ClassVar

from gateway.guard.verdict import Finding
from gateway.guard.window import Window


class Detector(ABC):
    """Watches one track, with bounded memory and bounded work for each inspection."""

    stride: ClassVar[int]
    """Characters between inspections: a multiple of the track's own stride."""

    def __init__(self, window: Window) -> None:
        self.window = window

    @abstractmethod
    def inspect(self) -> Finding | None:
        """What is suspect about the text that the window now ends with."""
