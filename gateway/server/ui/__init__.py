"""The status page, which loads nothing but its own modules and the admin routes' JSON.

All its addresses are relative, so that it works under a proxy's path prefix.
"""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

_FOLDER = Path(__file__).parent
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    # After an upgrade, a browser must not mix the modules of two releases.
    "cache-control": "no-cache",
}


class _Modules(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(_HEADERS)
        return response


def add_page(app: FastAPI) -> None:
    @app.get("/ui")
    async def page() -> Response:
        return FileResponse(_FOLDER / "page.html", headers=_HEADERS)

    @app.get("/ui/")
    async def page_with_slash() -> Response:
        return RedirectResponse("../ui")

    app.mount("/ui", _Modules(directory=_FOLDER / "static"))
