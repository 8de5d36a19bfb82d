"""The status page: one document, which loads nothing but the admin routes' JSON."""

import re
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

MODULES = ("dom", "parts", "store", "actions", "summary", "incidents", "models", "usage", "main")
"""Each imports only from those before it. They are served joined, so no two may use the same top-level name."""

_IMPORT = re.compile(r"^import [^;]*;\n", re.MULTILINE)


def page() -> tuple[str, dict[str, str]]:
    """The page, and the headers that let only its own script and style apply."""
    html, style = _read("page.html"), _read("page.css")
    script = "\n".join(_IMPORT.sub("", _read(f"{name}.js")) for name in MODULES)
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    return html, {"content-security-policy": policy, "x-content-type-options": "nosniff", "cache-control": "no-cache"}


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
