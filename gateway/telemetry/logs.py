"""Log lines: a message and its fields, for a terminal or as JSON."""

import json
import logging
import re
import sys
import time

from gateway.text import printable

_PLAIN = re.compile(r"[\w./:@,+-]+", re.ASCII)


def fields(**values: object) -> dict[str, object]:
    """The `extra` of a log call."""
    return {"fields": {name: value for name, value in values.items() if value not in (None, "")}}


def configure(as_json: bool, level: str = "info") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # no format uses them
    # At INFO, httpx logs every URL, the webhook's among them.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gateway").setLevel(level.upper())
    logging.getLogger("uvicorn.error").addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    """The gateway logs a dropped client itself. It has no WebSocket on purpose, and Codex tries one in each session."""
    said = str(record.msg)
    return not any(words in said for words in ("without completing", "upgrade request", "WebSocket library"))


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        pairs = "".join([f" {name}={_quoted(str(value))}" for name, value in getattr(record, "fields", {}).items()])
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = printable(f"{moment} {record.levelname:<7} {record.getMessage()}{pairs}")
        if not record.exc_info:
            return line
        # Indented, so that no line of an exception's message can pass for an entry.
        return "\n    ".join([line, *map(printable, self.formatException(record.exc_info).split("\n"))])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"
        entry = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        # Unlike orjson, this escapes all that is not ASCII, so no reader finds a line break or bad UTF-8 in an entry.
        return json.dumps(entry | getattr(record, "fields", {}), default=str)


def _quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else json.dumps(text, ensure_ascii=False)
