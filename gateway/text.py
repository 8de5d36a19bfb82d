"""Text from clients, models and backends, made safe to show."""


def printable(text: str) -> str:
    """Escapes whatever could drive a terminal or forge a line of a log."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
