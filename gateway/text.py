"""Text from clients, models and backends."""

CHARS_PER_TOKEN = 4
"""For estimates, where no engine has counted."""


def printable(text: str) -> str:
    """Escapes whatever could drive a terminal or forge a line of a log."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def span(seconds: float) -> str:
    """A length of time, as short as a person would say it."""
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
