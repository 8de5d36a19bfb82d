"""What the commands print with."""

from collections.abc import Iterable, Sequence

from gateway.text import printable


class Problem(Exception):
    """Ends a command with a message, and no traceback."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [heading, *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
