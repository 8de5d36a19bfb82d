"""From a multipart body's bytes to its text fields and its one file."""

import asyncio
import io
import re
import sys
from typing import cast

from pydantic import TypeAdapter, ValidationError
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.request import Upload
from gateway.server.headers import Incoming

MAX_PARTS = 256
SLICE_BYTES = 2**15

_FIELD_NAME = re.compile(rb"[\w.\[\]-]{1,200}")
_FLAG = TypeAdapter(bool)


async def parse_form(raw: bytes | bytearray, headers: Incoming) -> tuple[Json, Upload]:
    fields, files = await _parts(raw, headers.get(b"content-type"))
    if [file.field_name for file in files] != [b"file"]:
        raise Refusal(Cause.INVALID_REQUEST, "The form must have one file, in the field `file`.", "file")
    body = _body(fields)
    if not body.get("model") or not isinstance(body["model"], str):
        raise Refusal(Cause.INVALID_REQUEST, "`model` must be a model's name; GET /v1/models lists them.", "model")
    try:
        body |= {"stream": _FLAG.validate_python(body["stream"])} if "stream" in body else {}
    except ValidationError:
        raise Refusal(Cause.INVALID_REQUEST, "`stream` must be true or false.", "stream") from None
    file = files[0]
    content = cast(io.BytesIO, file.file_object).getvalue()
    return body, Upload(
        (file.file_name or b"").decode(errors="replace"), file.content_type or "application/octet-stream", content
    )


async def _parts(raw: bytes | bytearray, content_type: bytes | None) -> tuple[list[Field], list[File]]:
    kind, options = parse_options_header(content_type)
    if kind != b"multipart/form-data" or not options.get(b"boundary"):
        raise Refusal(Cause.INVALID_REQUEST, "The body must be multipart/form-data, with `file` and `model`.")
    fields: list[Field] = []
    files: list[File] = []
    ended = asyncio.Event()
    try:
        in_memory = {"MAX_MEMORY_FILE_SIZE": sys.maxsize}
        parser = FormParser(
            kind.decode(), fields.append, files.append, ended.set, options[b"boundary"], config=in_memory
        )
        for start in range(0, len(raw), SLICE_BYTES):
            parser.write(bytes(raw[start : start + SLICE_BYTES]))
            if len(fields) + len(files) > MAX_PARTS:
                raise Refusal(Cause.TOO_LARGE, f"The form has more than {MAX_PARTS} fields.")
            await asyncio.sleep(0)
    except FormParserError:
        ended.clear()
    if not ended.is_set():
        raise Refusal(Cause.INVALID_REQUEST, "The body is not a whole multipart form with the declared boundary.")
    return fields, files


def _body(fields: list[Field]) -> Json:
    """A field that is repeated becomes a list."""
    values: dict[str, list[str]] = {}
    for field in fields:
        if not field.field_name or not _FIELD_NAME.fullmatch(field.field_name):
            raise Refusal(Cause.INVALID_REQUEST, "A field's name may hold only letters, digits and _ . - [ ].")
        name = field.field_name.decode()
        try:
            values.setdefault(name, []).append((field.value or b"").decode())
        except UnicodeDecodeError:
            raise Refusal(Cause.INVALID_REQUEST, f"`{name}` must be UTF-8 text, or have a file name.", name) from None
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}
