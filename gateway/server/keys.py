"""Who may come in. No I/O."""

from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import SecretStr

from gateway.config import ClientKey
from gateway.config.schema import Auth
from gateway.failure import Cause, Refusal
from gateway.server.headers import Incoming

# A proxy on this machine makes every caller look local.
_ADDED_BY_PROXIES = (b"forwarded", b"x-forwarded-for", b"x-real-ip")


def client_of(headers: Incoming, auth: Auth) -> tuple[str, ClientKey | None]:
    """The name and limits of the request's key, if keys are needed."""
    if not auth.keys:
        return "", None
    offered = _offered(headers)
    # Every key is compared, so the time taken says nothing about which one came close.
    found = [(name, client) for name, client in auth.keys.items() if _matches(offered, client.key)]
    if not found:
        advice = "is not valid" if offered else "is missing; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`"
        raise Refusal(Cause.INVALID_KEY, f"The API key {advice}.")
    return found[0]


def require_admin(headers: Incoming, auth: Auth, on_loopback: bool) -> None:
    if auth.admin_key:
        if not _matches(_offered(headers), auth.admin_key):
            raise Refusal(Cause.INVALID_KEY, "This route needs the admin key, as `Authorization: Bearer KEY`.")
    elif auth.keys or not on_loopback:
        raise Refusal(Cause.INVALID_KEY, "Admin routes are closed. Set auth.admin_key in the config to open them.")
    elif not _from_own_origin(headers) or any(name in headers for name in _ADDED_BY_PROXIES):
        raise Refusal(Cause.FORBIDDEN, "Without auth.admin_key, admin is only for this machine and the gateway's page.")


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address((host or "").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def _offered(headers: Incoming) -> list[bytes]:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    keys = (token.strip() if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
    return [sha256(key).digest() for key in keys if key]


def _matches(offered: list[bytes], secret: SecretStr) -> bool:
    """Digests are compared, because they all have one length."""
    wanted = sha256(secret.get_secret_value().encode()).digest()
    return sum(compare_digest(digest, wanted) for digest in offered) > 0


def _from_own_origin(headers: Incoming) -> bool:
    """Any page in the operator's browser can reach loopback, if need be under a name of its own that points there."""
    host = headers.get(b"host", b"").decode("latin-1")
    try:
        named_loopback = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False
    origin = headers.get(b"origin", b"").decode("latin-1")
    site = headers.get(b"sec-fetch-site", b"none")
    return named_loopback and origin in ("", f"http://{host}", f"https://{host}") and site in (b"none", b"same-origin")
