"""The HTTP edge: routes, keys, limits, admin and the status page."""

from gateway.server.routes import build_app, with_endpoints
from gateway.server.service import Reload, Service

__all__ = ["Reload", "Service", "build_app", "with_endpoints"]
