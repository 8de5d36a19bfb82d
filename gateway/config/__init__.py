"""The config schema, and loading it."""

from gateway.config.load import ConfigError, load_config
from gateway.config.schema import BackendConfig, ClientKey, Config, GuardMode, Settings, Timeouts

__all__ = ["BackendConfig", "ClientKey", "Config", "ConfigError", "GuardMode", "Settings", "Timeouts", "load_config"]
