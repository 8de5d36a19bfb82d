"""A request that goes up as a multipart form: text fields, and one file that passes untouched."""

import secrets
from typing import NamedTuple
from urllib.parse import quote

import orjson

from gateway.json import Json


class Upload(NamedTuple):
    file_name: bytes
    content_type: str
    content: bytes


def pack_form(fields: Json, upload: Upload) -> tuple[bytes, bytes]:
    """The content type and the bytes. A list stands for a field that is repeated."""
    boundary = secrets.token_hex(16)
    opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = [
        f'{opening}"{name}"\r\n\r\n{value if isinstance(value, str) else orjson.dumps(value).decode()}\r\n'
        for name, values in fields.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    # Quoted, so that nothing which the client chose can end a header.
    file_name, kind = quote(upload.file_name, safe=" "), quote(upload.content_type, safe="/+;=, ")
    head.append(f'{opening}"file"; filename="{file_name}"\r\nContent-Type: {kind}\r\n\r\n')
    pieces = "".join(head).encode(), upload.content, f"\r\n--{boundary}--\r\n".encode()
    return f"multipart/form-data; boundary={boundary}".encode(), b"".join(pieces)
