"""The recent text of a track, as detectors see it."""

from dataclasses import dataclass

from gateway.guard.inputs import Channel
from gateway.guard.prompt import Prompt

# A loop is found only if one copy fits. The longest seen in real output has 19,000 characters.
WINDOW_CHARS = 20_480


@dataclass(slots=True)
class Window:
    prompt: Prompt
    channel: Channel
    short_answer: bool
    text: str
    end: int
    """The offset in the track at which `text` ends."""
    cut: bool = False
    """The answer was cut off here, and this is the last inspection."""

    def extend(self, text: str) -> None:
        self.text += text
        self.end += len(text)
        if len(self.text) > WINDOW_CHARS + 1024:
            self.text = self.text[-WINDOW_CHARS:]
