"""The POST routes that generate nothing: embeddings, ranking, audio and the tokenizer."""

import base64
import email
import math
import re
import struct
from collections.abc import Callable
from email.policy import HTTP
from typing import Any, cast

import orjson
from aiohttp import web

from gateway.simulator.answers import seed_of
from gateway.simulator.faults import Json
from gateway.simulator.refusals import Refusal, check_context, check_conversation, invalid
from gateway.simulator.reply import json_response
from gateway.simulator.settings import Settings
from gateway.simulator.tokens import count_tokens, decode, encode

AUDIO = {"/v1/audio/transcriptions": "transcription", "/v1/audio/translations": "translation"}

_DIMENSIONS = 8
_FLOAT32 = struct.Struct(f"<{_DIMENSIONS}f")


def embed(settings: Settings, body: Json, *, null: bool) -> web.Response:
    """`encoding_format` may be `float` or `base64`, and on vLLM also `bytes` or `bytes_only`."""
    texts = _texts(body["input"])
    for text in texts:
        check_context(settings, count_tokens(text), None, late=False)
    vectors = [[math.nan] * _DIMENSIONS if null else _vector(text) for text in texts]
    packed = [_FLOAT32.pack(*vector) for vector in vectors]
    answer: Json = {"model": body.get("model"), "usage": _usage(texts)}
    encoding = body.get("encoding_format")
    if encoding in ("bytes", "bytes_only"):
        if settings.flavor == "sglang":
            raise invalid("encoding_format", "'float' or 'base64'")
        metadata = orjson.dumps(answer | {"data": [_layout(index) for index in range(len(texts))]}).decode()
        headers = {"metadata": metadata} if encoding == "bytes" else {}
        return web.Response(body=b"".join(packed), content_type="application/octet-stream", headers=headers)
    encoded = [base64.b64encode(each).decode() for each in packed] if encoding == "base64" else vectors
    data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(encoded)]
    return json_response({"object": "list", "data": data, **answer})


def _vector(text: str) -> list[float]:
    return [seed_of(f"{axis}{text}") % 256 / 128 - 1 for axis in range(_DIMENSIONS)]


def _layout(index: int) -> Json:
    place = {"start": index * _FLOAT32.size, "end": (index + 1) * _FLOAT32.size, "shape": [_DIMENSIONS]}
    return {"index": index, "embed_dtype": "float32", "endianness": "native", **place}


def _rerank(settings: Settings, body: Json) -> Json:
    query, documents = body["query"], _texts(body["documents"])
    results: list[Json] = [
        {"index": index, "document": {"text": text}, "relevance_score": _likeness(query, text)}
        for index, text in enumerate(documents)
    ]
    results.sort(key=lambda result: -result["relevance_score"])
    return {"model": body.get("model"), "results": results[: body.get("top_n")], "usage": _usage([query, *documents])}


def _score(settings: Settings, body: Json) -> Json:
    """Takes either engine's names for the two sides."""
    query = _texts(body.get("text_1") or body.get("queries") or body["query"])[0]
    texts = _texts(body.get("text_2") or body.get("documents") or body["items"])
    data = [{"object": "score", "index": index, "score": _likeness(query, text)} for index, text in enumerate(texts)]
    return {"object": "list", "model": body.get("model"), "data": data, "usage": _usage([query, *texts])}


def _classify(settings: Settings, body: Json) -> Json:
    texts = _texts(body["input"])
    odds = [seed_of(text) % 256 / 256 for text in texts]
    data = [
        {"index": index, "label": "yes" if yes > 0.5 else "no", "probs": [1 - yes, yes], "num_classes": 2}
        for index, yes in enumerate(odds)
    ]
    return {"object": "list", "model": body.get("model"), "data": data, "usage": _usage(texts)}


def _pool(settings: Settings, body: Json) -> Json:
    texts = _texts(body["input"])
    data = [{"object": "pooling", "index": index, "data": _vector(text)} for index, text in enumerate(texts)]
    return {"object": "list", "model": body.get("model"), "data": data, "usage": _usage(texts)}


def read_form(raw: bytes, content_type: str) -> Json | None:
    """A multipart form's fields: text, a list if repeated, and for a file its `filename`, `type` and `content`."""
    form = email.message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode() + raw, policy=HTTP)
    values: dict[str, list[Any]] = {}
    for part in form.iter_parts():
        content = cast(bytes, part.get_payload(decode=True))
        file = {"filename": part.get_filename(), "type": part.get_content_type(), "content": content}
        name = str(part.get_param("name", header="content-disposition"))
        values.setdefault(name, []).append(content.decode() if file["filename"] is None else file)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()} or None


def transcribe(path: str, body: Json) -> web.Response:
    """What the file says is its own text. Each line is a clip of long audio, which has a finish of its own."""
    text = body["file"]["content"].decode(errors="replace")
    if body.get("stream") != "true":
        return json_response({"text": text, "usage": {"type": "duration", "seconds": 1}})
    about = {"id": "trsc-1", "object": f"{AUDIO[path]}.chunk", "created": 0, "model": body.get("model")}
    choices = [
        choice
        for clip in text.splitlines(keepends=True)
        for choice in (
            *({"delta": {"content": word}} for word in re.findall(r"\s*\S+\s*", clip)),
            {"delta": {"content": ""}, "finish_reason": "stop", "stop_reason": None},
        )
    ]
    events = [*(orjson.dumps(about | {"choices": [choice]}) for choice in choices), b"[DONE]"]
    return web.Response(body=b"".join(b"data: %s\n\n" % event for event in events), content_type="text/event-stream")


def _likeness(first: str, second: str) -> float:
    ours, theirs = set(first.lower().split()), set(second.lower().split())
    return len(ours & theirs) / max(len(ours | theirs), 1)


def _tokenize(settings: Settings, body: Json) -> Json:
    ids = encode(_rendered(settings, body) if "messages" in body else body["prompt"])
    answer: Json = {"tokens": ids, "count": len(ids), "max_model_len": settings.max_model_len}
    return answer | {"token_strs": None} if settings.flavor == "vllm" else answer


def _rendered(settings: Settings, body: Json) -> str:
    check_conversation(settings, body)
    vllm = settings.flavor == "vllm"
    if not vllm and body.get("continue_final_message") and body.get("add_generation_prompt") is False:
        raise Refusal("continue_final_message needs add_generation_prompt to open the assistant turn.")
    return settings.template.render(body, vllm=vllm, thinking=settings.thinking)


def _detokenize(settings: Settings, body: Json) -> Json:
    return {"prompt" if settings.flavor == "vllm" else "text": decode(body["tokens"])}


def _texts(given: Any) -> list[str]:
    listed = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    return [item if isinstance(item, str) else decode(item) for item in listed]


def _usage(texts: list[str]) -> Json:
    tokens = sum(map(count_tokens, texts))
    return {"prompt_tokens": tokens, "total_tokens": tokens}


UTILITIES: dict[str, Callable[[Settings, Json], Json]] = {
    **dict.fromkeys(("/rerank", "/v1/rerank", "/v2/rerank"), _rerank),
    **dict.fromkeys(("/score", "/v1/score"), _score),
    **dict.fromkeys(("/classify", "/v1/classify"), _classify),
    "/pooling": _pool,
    "/tokenize": _tokenize,
    "/detokenize": _detokenize,
}
