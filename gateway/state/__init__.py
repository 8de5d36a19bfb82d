"""What gateways must agree on, behind one interface: kept in this process, or shared through Redis."""

from gateway.config import Config, ConfigError
from gateway.state.local import Slot, State
from gateway.state.rates import Use
from gateway.state.texts import Address
from gateway.store import Store


def state_for(config: Config, store: Store | None = None) -> State:
    if config.redis.url is None:
        return State(store)
    try:
        from redis.exceptions import RedisError

        from gateway.state.shared import SharedState
    except ModuleNotFoundError:
        raise ConfigError("redis.url: needs the redis extra; install llm-gateway[redis], or remove the key") from None
    try:
        return SharedState(config.redis.url.get_secret_value(), store)
    except (TypeError, ValueError, RedisError):  # their messages may quote the password
        raise ConfigError(
            "redis.url: has an option after ? that the redis library refuses; in a password, write ? as %3F"
        ) from None


__all__ = ["Address", "Slot", "State", "Use", "state_for"]
