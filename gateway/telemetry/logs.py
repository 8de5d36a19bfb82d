"""Log lines: a message and its fields, for a terminal or as JSON."""

import logging
import re
import sys
import time

import orjson

from gateway.text import printable

_PLAIN = re.compile(r"[\w./:@,+-]+", re.ASCII)


def fields(**values: object) -> dict[str, object]:
    """The `extra` of a log call."""
    return {"fields": {name: value for name, value in values.items() if value not in (None, "")}}


def configure(as_json: bool, level: str = "info") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    # At INFO, httpx logs every URL, the webhook's among them.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gateway").setLevel(level.upper())
    # The gateway logs for itself that it dropped a client.
    logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing" not in str(record.msg))


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        pairs = "".join([f" {name}={_quoted(str(value))}" for name, value in getattr(record, "fields", {}).items()])
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = printable(f"{moment} {record.levelname:<7} {record.getMessage()}{pairs}")
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"
        entry = {"time": moment, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(entry | getattr(record, "fields", {}), default=str).decode()


def _quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else orjson.dumps(text).decode()
