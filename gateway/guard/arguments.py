"""Tells when a tool call's streamed arguments have become a JSON document."""

import json
import re
import zlib

# Longer arguments are not kept for parsing, and count as whole once their brackets close.
MAX_PARSED_CHARS = 1_000_000

_SYNTAX = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class Arguments:
    """Follows strings and brackets, so that the parser runs once and not after every delta."""

    __slots__ = ("_depth", "_escaping", "_in_string", "_kept", "_parses", "checksum", "closed")

    def __init__(self) -> None:
        self.closed = False
        self.checksum = 0
        self._kept = bytearray()
        self._depth = 0
        self._in_string = False
        self._escaping = False
        self._parses: bool | None = None

    def add(self, text: str) -> None:
        if self.closed:
            if text.strip():
                self._parses = False
            return
        encoded = text.encode(errors="replace")
        self.checksum = zlib.crc32(encoded, self.checksum)
        if len(self._kept) <= MAX_PARSED_CHARS:
            self._kept += encoded
        start, self._escaping = int(self._escaping), False
        for mark in _SYNTAX.findall(text, start):
            if mark == '"':
                self._in_string = not self._in_string
            elif mark[0] == "\\":
                self._escaping = len(mark) == 1
            elif not self._in_string:
                self._depth += 1 if mark in "{[" else -1
                self.closed = self._depth <= 0
        if self.closed:
            self._parses = self.whole()
            self._kept.clear()

    def whole(self) -> bool:
        if self._parses is not None:
            return self._parses
        if len(self._kept) > MAX_PARSED_CHARS:
            return self.closed
        try:
            json.loads(self._kept.decode().strip() or "{}")
        except (ValueError, RecursionError):
            return False
        return True
