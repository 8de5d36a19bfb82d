"""What a new file may do to who comes in. A reload never opens a gateway, and never keeps a key that was taken out."""

import secrets
from collections.abc import Iterator, Set
from typing import Any

from pydantic import SecretStr

from gateway.config.schema import Auth, digest_of


def would_open(old: Auth, new: Auth) -> bool:
    """A file that was saved cut short is valid, and has no keys."""
    opens_chat = bool(old.keys) and not new.keys
    opens_admin = bool(old.admin_key) and not (new.admin_key or new.keys)
    return (opens_chat or opens_admin) and not new.open


def listed_digests(document: dict[str, Any]) -> frozenset[str]:
    """The keys that a file lists, which may have mistakes anywhere.

    Any text under `auth` counts, as a secret and as a digest, so that a misspelt word locks nobody out. The word
    may be `auth` itself. A backend's key does not count, since it is often also a client's.
    """
    scope = document.get("auth", {heading: value for heading, value in document.items() if heading != "backends"})
    texts = [text.strip() for text in _texts(scope)]
    return frozenset([*map(digest_of, texts), *map(str.lower, texts)])


def without_unlisted(auth: Auth, listed: Set[str]) -> Auth:
    """A key that stops gets a secret that nobody knows. Were it removed, the last one would leave the door open."""
    fields = auth.model_dump()
    fields["keys"] = {
        name: key.model_dump() | ({} if key.digest in listed else {"key": _unknown_secret(), "sha256": None})
        for name, key in auth.keys.items()
    }
    for name in ("admin_key", "metrics_key"):
        if fields[name] and digest_of(fields[name].get_secret_value()) not in listed:
            fields[name] = _unknown_secret()
    return Auth.model_validate(fields)


def _unknown_secret() -> SecretStr:
    return SecretStr(secrets.token_hex())


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
