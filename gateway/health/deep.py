"""The deep canary's prompt: the gateway's own words, as many as a request had when it failed. No I/O."""

import random

from gateway.health.copy_test import COMMON_WORDS

REST_SECONDS = 180
"""How long after a deep canary that did not convict there is no other, since each costs a long prefill."""
MAX_TOKENS = 2**20

# Each word and each full stop is one token in most vocabularies.
_SENTENCES = (
    "The {} is near the {} .",
    "We saw a {} by the {} .",
    "A {} was left under the {} .",
    "They took the {} to the old {} .",
)


def notes(tokens: int) -> str:
    """Different each time, and in sentences, since a sound model may answer a heap of words in kind."""
    words: list[str] = []
    while len(words) < min(tokens, MAX_TOKENS):
        words += random.choice(_SENTENCES).format(*random.choices(COMMON_WORDS, k=2)).split()
    return " ".join(words).replace(" .", ".")
