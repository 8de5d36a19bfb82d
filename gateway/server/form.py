"""From a multipart body's bytes to its text fields and its one file."""

import asyncio
import re
import sys
from collections.abc import AsyncGenerator

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.request import Upload
from gateway.server.headers import Incoming

MAX_PARTS = 256
SLICE_BYTES = 2**15

_FIELD_NAME = re.compile(r"[\w.\[\]-]{1,200}", re.ASCII)
_FLAG = TypeAdapter(bool)
_NOT_WHOLE = "The body is not a whole multipart form with the declared boundary."


class _StrictParser(MultiPartParser):
    """Starlette would spill a file to disk, take a form that is cut short, and read other encodings as Latin-1."""

    spool_max_size = sys.maxsize
    ended = False

    def on_part_begin(self) -> None:
        if len(self.items) == MAX_PARTS:
            raise Refusal(Cause.TOO_LARGE, f"The form has more than {MAX_PARTS} fields.")
        self._pieces: list[memoryview] = []
        super().on_part_begin()

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._pieces.append(memoryview(data)[start:end])
        super().on_part_data(data, start, end)

    def on_part_end(self) -> None:
        super().on_part_end()
        name, value = self.items[-1]
        if not _FIELD_NAME.fullmatch(name):
            raise Refusal(Cause.INVALID_REQUEST, "A field's name may hold only letters, digits and _ . - [ ].")
        if isinstance(value, str) and value.encode() != b"".join(self._pieces):
            raise Refusal(Cause.INVALID_REQUEST, f"`{name}` must be UTF-8 text, or have a file name.", name)

    def on_end(self) -> None:
        self.ended = True


async def parse_form(raw: bytes | bytearray, headers: Incoming) -> tuple[Json, Upload]:
    content_type = headers.get(b"content-type", b"")
    if not content_type.lower().startswith(b"multipart/form-data"):
        raise Refusal(Cause.INVALID_REQUEST, "The body must be multipart/form-data, with `file` and `model`.")
    parser = _StrictParser(Headers(raw=[(b"content-type", content_type)]), _slices(raw))
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise Refusal(Cause.INVALID_REQUEST, f"{_NOT_WHOLE} {error.message}") from None
    try:
        if not parser.ended:
            raise Refusal(Cause.INVALID_REQUEST, _NOT_WHOLE)
        upload = await _upload(form)
        return _body(form), upload
    finally:
        await form.close()


async def _slices(raw: bytes | bytearray) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(raw), SLICE_BYTES):
        yield bytes(raw[start : start + SLICE_BYTES])
        await asyncio.sleep(0)


async def _upload(form: FormData) -> Upload:
    files = [(name, value) for name, value in form.multi_items() if isinstance(value, UploadFile)]
    if [name for name, _ in files] != ["file"]:
        raise Refusal(Cause.INVALID_REQUEST, "The form must have one file, in the field `file`.", "file")
    file = files[0][1]
    return Upload(file.filename or "", file.content_type or "application/octet-stream", await file.read())


def _body(form: FormData) -> Json:
    """A field that is repeated becomes a list."""
    texts = {name: [value for value in form.getlist(name) if isinstance(value, str)] for name in form}
    body: Json = {name: each[0] if len(each) == 1 else each for name, each in texts.items() if each}
    if not body.get("model") or not isinstance(body["model"], str):
        raise Refusal(Cause.INVALID_REQUEST, "`model` must be a model's name; GET /v1/models lists them.", "model")
    try:
        body |= {"stream": _FLAG.validate_python(body["stream"])} if "stream" in body else {}
    except ValidationError:
        raise Refusal(Cause.INVALID_REQUEST, "`stream` must be true or false.", "stream") from None
    return body
