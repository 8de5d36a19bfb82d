"""What the client has, and may have next. No I/O."""

from gateway.answer.answer import Answer

__all__ = ["Answer"]
