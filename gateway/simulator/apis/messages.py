"""POST /v1/messages, Anthropic's API."""

from contextlib import suppress

import orjson

from gateway.simulator.apis.base import Api, named_event
from gateway.simulator.choice import Choice
from gateway.simulator.faults import Json
from gateway.simulator.refusals import Refusal
from gateway.simulator.tokens import Channel, Token

# Any other finish, such as an abort, has no stop reason.
_STOP_REASONS: dict[str | None, str] = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_DELTAS: dict[Channel, tuple[str, str]] = {
    "reasoning": ("thinking_delta", "thinking"),
    "content": ("text_delta", "text"),
    "arguments": ("input_json_delta", "partial_json"),
}


class Messages(Api):
    opens_before_length_check = True
    _open_channel: Channel | None = None
    _block_index = -1

    def answer_id(self) -> str:
        return self.fresh_id("chatcmpl-" if self.vllm else "msg_")

    def opening(self) -> list[bytes]:
        message = self._message([]) | dict.fromkeys(("stop_reason", "stop_sequence") if self.vllm else ())
        return [named_event({"type": "message_start", "message": message})]

    def token(self, choice: Choice, token: Token) -> list[bytes]:
        frames = []
        if token.channel != self._open_channel:
            frames = self._close_block()
            self._open_channel = token.channel
            self._block_index += 1
            frames.append(self._block_event("start", content_block=self._block(token.channel, "")))
        kind, key = _DELTAS[token.channel]
        return [*frames, self._block_event("delta", delta={"type": kind, key: token.text})]

    def finish(self, choice: Choice) -> list[bytes]:
        delta = {"stop_reason": _STOP_REASONS.get(choice.finish)}
        usage = {"output_tokens": choice.generated}
        if self.vllm:
            delta["stop_sequence"] = None
            usage["input_tokens"] = self.prompt_tokens
        return [*self._close_block(), named_event({"type": "message_delta", "delta": delta, "usage": usage})]

    def closing(self) -> list[bytes]:
        return [named_event({"type": "message_stop"})]

    def error(self, refusal: Refusal) -> list[bytes]:
        error = {"type": "invalid_request_error" if refusal.status < 500 else "api_error", "message": refusal.message}
        return [named_event({"type": "error", "error": error}), *self.closing()]

    def whole(self) -> Json:
        choice = self.choices[0]
        blocks = [self._block(channel, text) for channel in _DELTAS if (text := choice.text(channel)) is not None]
        return self._message(blocks) | {"stop_reason": _STOP_REASONS.get(choice.finish)}

    def _message(self, content: list[Json]) -> Json:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "content": content,
            "model": self.model,
            "usage": {"input_tokens": self.prompt_tokens, "output_tokens": self.record.generated},
        }

    def _block(self, channel: Channel, text: str) -> Json:
        if channel == "reasoning":
            return {"type": "thinking", "thinking": text}
        if channel == "content":
            return {"type": "text", "text": text}
        block: Json = {"type": "tool_use", "id": self.tool_call_id(), "name": self.tool_name, "input": {}}
        with suppress(orjson.JSONDecodeError):  # `input` is an object, so arguments that do not parse are lost
            block["input"] = orjson.loads(text)
        return block

    def _close_block(self) -> list[bytes]:
        signature = {"type": "signature_delta", "signature": self.fresh_id("")}
        signed = (
            [self._block_event("delta", delta=signature)] if self.vllm and self._open_channel == "reasoning" else []
        )
        return [*signed, self._block_event("stop")] if self._open_channel else []

    def _block_event(self, step: str, **fields: Json) -> bytes:
        return named_event({"type": f"content_block_{step}", "index": self._block_index, **fields})
