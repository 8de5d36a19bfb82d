"""A thought that will not end: when it is closed, and what of it is kept."""

import math
import re
from dataclasses import dataclass

from gateway.request import Request

HANDOVER = "\n\nThat is enough thinking. I will give my answer now, from what I have so far."
"""The last words of a closed thought. The client never sees them."""
SMALLEST_LIMIT = 2048
ANSWERS_SHARE = 8
"""One part in so many of the token limit is kept for the answer."""

_LAST_WORD = re.compile(r"\s\S{0,32}\Z")


def thought_limit(request: Request, token_limit: int | None) -> int | None:
    """The count of tokens, over all attempts, at which a thought that is still going on is closed."""
    limits = [request.thinking_budget]
    if request.closes_thoughts and token_limit and token_limit >= SMALLEST_LIMIT:
        limits.append(token_limit - token_limit // ANSWERS_SHARE)
    return min(filter(None, limits), default=None)


@dataclass(slots=True)
class Thought:
    """The sound reasoning of a request's attempts."""

    earlier: str = ""
    """What the client has of the attempts before the latest."""
    latest: str = ""
    """The client may lack the end of it."""
    tokens: int = 0
    """Up to the end of `latest`."""
    closing: bool = False
    refused: bool = False
    """An engine was given the closed thought, and refused it or thought again."""

    def keep(self, written: str, sound_chars: int | None, tokens: range, limit: int | None) -> None:
        """An attempt has failed after it had `written` this, in these of the answer's `tokens`."""
        end = len(written) if sound_chars is None else min(sound_chars, len(written))
        if limit and tokens and tokens.stop > limit:
            end = min(end, len(written) * max(limit - tokens.start, 0) // len(tokens))
        if end < len(written) and (word := _LAST_WORD.search(written, max(end - 33, 0), end + 1)):
            end = len(written[: word.start()].rstrip())
        self.latest, self.tokens = written[:end], tokens.start + math.ceil(len(tokens) * end / (len(written) or 1))

    def start_anew(self, shown_chars: int) -> None:
        """The next attempt thinks for itself. Only what the client has of the latest still counts."""
        self.earlier, self.latest = self.earlier + self.latest[:shown_chars], ""

    @property
    def closed(self) -> str:
        return (self.earlier + self.latest).rstrip() + HANDOVER
