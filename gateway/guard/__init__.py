"""Judges a model's output as it streams: text in, verdict out, no I/O.

A `Guard` watches one attempt. Each channel of each choice is a *track*, which *detectors* inspect at fixed character
offsets, so the verdict does not depend on how the text was cut into deltas. A detector's *finding* grows until it
*trips*. Meanwhile the *hold* keeps the suspect text from the client, and releases it if the finding goes away.
"""

from gateway.guard.guard import Guard
from gateway.guard.inputs import Channel, Delta, End, Rules
from gateway.guard.prompt import Prompt
from gateway.guard.verdict import Kind, Trip

__all__ = ["Channel", "Delta", "End", "Guard", "Kind", "Prompt", "Rules", "Trip"]
