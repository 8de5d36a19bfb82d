"""Who may come in, and who is trusted. No I/O."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import SecretStr

from gateway.config import ClientKey
from gateway.config.schema import Auth, digest_of
from gateway.failure import Cause, Refusal
from gateway.server.headers import Incoming

# A proxy on this machine makes every caller look local.
_ADDED_BY_PROXIES = (
    *(b"forwarded", b"via", b"x-forwarded-", b"x-original-", b"x-real-ip", b"x-client-ip", b"true-client-ip"),
    *(b"cdn-loop", b"cf-", b"tailscale-", b"x-envoy-"),
)


def client_of(headers: Incoming, auth: Auth) -> tuple[str, ClientKey | None]:
    """The name and limits of the request's key, if keys are needed."""
    if not auth.keys:
        return "", None
    offered = _offered(headers)
    if name := next(filter(None, map(auth.names_by_digest.get, offered)), None):
        return name, auth.keys[name]
    advice = "is not valid" if offered else "is missing; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`"
    raise Refusal(Cause.INVALID_KEY, f"The API key {advice}.")


def require_admin(headers: Incoming, auth: Auth, private: bool) -> None:
    """`private` is whether the gateway serves only its own machine."""
    if auth.admin_key:
        if not _offers(headers, auth.admin_key):
            raise Refusal(Cause.INVALID_KEY, "This route needs the admin key, as `Authorization: Bearer KEY`.")
    elif auth.keys or not private:
        raise Refusal(Cause.INVALID_KEY, "Admin routes are closed. Set auth.admin_key in the config to open them.")
    elif not (_is_from_own_origin(headers) and is_local_user(headers)):
        raise Refusal(Cause.FORBIDDEN, "Without auth.admin_key, admin is only for this machine and the gateway's page.")


def may_see_key_names(headers: Incoming, auth: Auth) -> bool:
    return not auth.keys or _offers(headers, auth.metrics_key) or _offers(headers, auth.admin_key)


def is_local_user(headers: Incoming) -> bool:
    """Whether a request that reached loopback shows no sign of having begun anywhere else."""
    is_proxied = any(name.startswith(_ADDED_BY_PROXIES) for name in headers)
    return has_loopback_host(headers) and not is_proxied and foreign_origin(headers) is None


def has_loopback_host(headers: Incoming) -> bool:
    """A web page can reach loopback under a name of its own that points there, and then read the answer."""
    return _is_on_loopback(f"//{_text(headers, b'host') or 'localhost'}")


def foreign_origin(headers: Incoming) -> str | None:
    """The web page that sent the request, unless this machine served it. Desktop apps have schemes of their own."""
    origin = _text(headers, b"origin")
    is_web = origin.lower().startswith(("http:", "https:")) or origin == "null"
    return origin if is_web and not _is_on_loopback(origin) else None


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address((host or "").removeprefix("::ffff:")).is_loopback
    except ValueError:
        # Browsers resolve every name under localhost to this machine.
        return f".{host}".removesuffix(".").endswith(".localhost")


def _is_on_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


def _is_from_own_origin(headers: Incoming) -> bool:
    host, site = _text(headers, b"host"), _text(headers, b"sec-fetch-site")
    return _text(headers, b"origin") in ("", f"http://{host}", f"https://{host}") and site in (
        "",
        "none",
        "same-origin",
    )


def _offered(headers: Incoming) -> list[str]:
    """Only digests are compared, so the time that a comparison takes says nothing about a key."""
    scheme, _, token = _text(headers, b"authorization").partition(" ")
    keys = (token.strip() if scheme.lower() == "bearer" else "", _text(headers, b"x-api-key"))
    return [digest_of(key) for key in keys if key]


def _offers(headers: Incoming, secret: SecretStr | None) -> bool:
    return secret is not None and digest_of(secret.get_secret_value()) in _offered(headers)


def _text(headers: Incoming, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1")
