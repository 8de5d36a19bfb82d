"""Whether the text that a client has can be built upon."""

import pytest

from gateway.answer.events import CONTENT, Delta, Event
from gateway.answer.resume import Continue, Impossible
from gateway.answer.transcript import Transcript
from gateway.apis import APIS
from tests.answer.kit import read
from tests.harness import PATHS

REFRAIN = " And the sea came in, and the sea went out again." * 50 + " The end."


@pytest.mark.parametrize(
    ("later", "way"),
    [(" Then we all went home.", Continue), (" The boats lie on the mud." * 50, Impossible)],
    ids=["sound text", "a loop"],
)
def test_a_repetition_that_was_meant_does_not_vouch_for_later_text(later, way):
    transcript = Transcript(read(APIS[PATHS["chat"]], stream=True))
    transcript.show(Event((Delta(0, CONTENT, REFRAIN),)))
    transcript.meant_chars = len(REFRAIN)
    transcript.show(Event((Delta(0, CONTENT, later),)))
    transcript.abandon(None)
    assert isinstance(transcript.resume(), way)
