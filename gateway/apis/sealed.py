"""Text that a client carries for the model without showing it: a hidden thought, or a compacted history.

It is encoded and not encrypted, so any gateway can read it, also after a restart. The client could have asked to see
the text, and could send any text in its place, so there is nothing for a key to protect.
"""

from base64 import b64decode, b64encode
from contextlib import suppress

# Clients keep sealed text in their saved conversations, so every later release must open this format.
_MARK = b"llm-gateway:1:"


def seal(text: str) -> str:
    return b64encode(_MARK + text.encode()).decode()


def unseal(sealed: object) -> str | None:
    """None for anything else, such as another vendor's ciphertext."""
    with suppress(ValueError):
        if isinstance(sealed, str) and (raw := b64decode(sealed)).startswith(_MARK):
            return raw[len(_MARK) :].decode()
    return None
