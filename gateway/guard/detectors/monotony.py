"""Text that has long had nothing new in it, whatever its sentences look like.

Sound prose may say a thing two or three times, but seldom more. So each block is sampled for passages that have come
more often of late: the score grows while most samples have, and falls when they have not. Listings and drawings
repeat by nature and cannot raise it.
"""

from gateway.guard.detectors.base import Detector
from gateway.guard.gibberish import is_notation
from gateway.guard.texture import density, is_listing
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window

# The score that trips, in characters, and what each thing that the request counts adds to it.
_LIMIT = 1200
_CHARS_IN_AN_ITEM = 200
_ONE_FOR_EACH_SLACK = 4
_HOLD_FROM = 0.6

_SAMPLES = 4
_SAMPLE_CHARS = 24
_REACH = 8192
_WORN_COPIES = 4
# With this share of its samples worn, a block leaves the score as it is.
_NEUTRAL_SHARE = 0.4
_LISTING_CHARS = 640


class Monotony(Detector):
    stride = 256

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._score = 0.0
        self._onset = 0

    def inspect(self) -> Finding | None:
        block = self.window.text[-self.stride :]
        weight = (self._worn_share(block) - _NEUTRAL_SHARE) / (1 - _NEUTRAL_SHARE)
        if weight > 0 and self._repeats_by_nature(block):
            weight = 0
        if not self._score:
            self._onset = self.window.end - len(block)
        self._score = max(0, self._score + weight * len(block) * density(block))
        if self._score < _LIMIT * _HOLD_FROM or (progress := self._score / self._limit()) < _HOLD_FROM:
            return None
        return Finding(Kind.DRIFT, self._onset, progress, weight > 0, block, "the same phrases again and again")

    def _worn_share(self, block: str) -> float:
        window, size = self.window, _SAMPLE_CHARS // density(block)
        worn = 0
        for taken, end in enumerate(range(len(block), size, -self.stride // _SAMPLES), 1):
            worn += window.text.count(block[end - size : end], -_REACH) >= _WORN_COPIES
            # Most blocks are new, and are dismissed after two searches.
            if taken == 2 and not (worn or self._score):
                return 0
        # A template that is being filled in brings a new word each time round, and drift does not.
        return 0 if not worn or window.new_words(block, window.end - len(block)) else worn / _SAMPLES

    def _repeats_by_nature(self, block: str) -> bool:
        """Exact repeats are left to their own detectors, which know how many copies the request allows."""
        window = self.window
        return (
            window.repeats_exactly(2 * self.stride)
            or is_notation(block)
            or is_listing(window.text[-_LISTING_CHARS:])
            or window.prompt.count(block[-_SAMPLE_CHARS:]) >= _WORN_COPIES
        )

    def _limit(self) -> float:
        asks = self.window.prompt.asks
        slack = _ONE_FOR_EACH_SLACK if asks.one_for_each or asks.filler else self.window.slack()
        return _LIMIT * slack + _CHARS_IN_AN_ITEM * max(asks.items, asks.copies)
