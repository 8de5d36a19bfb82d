"""The status page: one document, which loads nothing but the admin routes' JSON."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files


def page() -> tuple[str, dict[str, str]]:
    """The page, and the headers that let only its own script and style apply."""
    html, style, script = (
        files(__name__).joinpath(name).read_text(encoding="utf-8") for name in ("page.html", "page.css", "page.js")
    )
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    return html, {"content-security-policy": policy, "x-content-type-options": "nosniff", "cache-control": "no-cache"}


def _source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
