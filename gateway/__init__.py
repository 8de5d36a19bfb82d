"""One OpenAI-compatible address in front of vLLM, SGLang and llm-scaler.

What this module exports is the Python API. Everything else in the package is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gateway.app import create_app
    from gateway.config import Config, ConfigError, load_config

__all__ = ["Config", "ConfigError", "create_app", "load_config"]


def __getattr__(name: str) -> object:
    """Imports on first use, so that `scan` and the simulator do not load the server."""
    if name not in __all__:
        raise AttributeError(f"module 'gateway' has no attribute {name!r}")
    return getattr(import_module("gateway.app" if name == "create_app" else "gateway.config"), name)
