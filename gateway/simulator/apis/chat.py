"""POST /v1/chat/completions."""

from gateway.simulator.apis.chunked import ChunkedApi, data_event, logprob_of
from gateway.simulator.choice import Choice, Part
from gateway.simulator.faults import Json
from gateway.simulator.prompts import Prompt, conversation_prompt
from gateway.simulator.tokens import Token


class Chat(ChunkedApi):
    limit_fields = ("max_completion_tokens", "max_tokens")
    vllm_id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"

    def read_prompts(self) -> list[Prompt]:
        self._reasoning_key = "reasoning" if self.vllm else "reasoning_content"
        self._alternatives = min(int(self.body.get("top_logprobs") or 0), 1)
        return [conversation_prompt(self.settings, self.body)]

    def opening(self) -> list[bytes]:
        frames = []
        for choice in self.choices:
            role = {"role": "assistant", "content": ""}
            if self.vllm:
                chunk = self.chunk(choice, {"delta": role, "logprobs": None, "finish_reason": None})
                frames.append(data_event(chunk | {"prompt_token_ids": None, "prompt_text": None}))
            else:
                frames.append(self._frame(choice, role))
            if echo := self._echo(choice):
                frames.append(self._frame(choice, {"content": echo}))
        return frames

    def token(self, choice: Choice, token: Token) -> list[bytes]:
        return self._token_frames(choice, token, None)

    def last_token(self, choice: Choice, token: Token) -> list[bytes]:
        return self._token_frames(choice, token, choice.finish) if self.vllm else super().last_token(choice, token)

    def finish(self, choice: Choice) -> list[bytes]:
        return [self._frame(choice, {}, finish=choice.finish)]

    def _token_frames(self, choice: Choice, token: Token, finish: str | None) -> list[bytes]:
        if token.channel != "arguments":
            key = "content" if token.channel == "content" else self._reasoning_key
            return [self._frame(choice, {key: token.text}, token, finish)]
        frames, call = [], choice.calls[-1]
        if call.just_opened:
            function = {"name": call.name} if self.vllm else {"name": call.name, "arguments": ""}
            start = {"id": call.call_id, "type": "function", "function": function}
            frames.append(self._frame(choice, self._call_delta(call, start)))
        fragment: Json = {"function": {"arguments": token.text}}
        if not self.vllm:
            fragment = {"id": None, "type": "function", "function": {"name": None, "arguments": token.text}}
        return [*frames, self._frame(choice, self._call_delta(call, fragment), token, finish)]

    def _call_delta(self, call: Part, fields: Json) -> Json:
        delta = {"content": None, "tool_calls": [{"index": call.call_index, **fields}]}
        return delta if self.vllm else {"role": None, **delta}

    def _frame(self, choice: Choice, delta: Json, token: Token | None = None, finish: str | None = None) -> bytes:
        fields = {"delta": delta, "logprobs": self._logprobs([token]) if token else None, "finish_reason": None}
        if finish or not self.vllm:
            fields |= self.ending(finish)
        if self.vllm:
            fields["token_ids"] = None
        else:
            delta.setdefault("reasoning_content", None)
        chunk = self.chunk(choice, fields, counted=self.vllm or token is not None)
        if not self.vllm and "tool_calls" in delta:
            chunk.setdefault("usage", None)
        return data_event(chunk)

    def _logprobs(self, tokens: list[Token]) -> Json | None:
        if not self.body.get("logprobs"):
            return None
        texts = [token.text for token in tokens]
        entries = [{"token": text, "logprob": logprob_of(text), "bytes": list(text.encode())} for text in texts]
        return {"content": [entry | {"top_logprobs": [entry] * self._alternatives} for entry in entries]}

    def _echo(self, choice: Choice) -> str:
        return choice.prompt.echo if self.body.get("echo") else ""

    def whole(self) -> Json:
        answer = self.whole_answer("chat.completion", [self._whole_choice(choice) for choice in self.choices])
        return answer | dict.fromkeys(("prompt_logprobs", "prompt_token_ids", "prompt_text") if self.vllm else ())

    def _whole_choice(self, choice: Choice) -> Json:
        content = self._echo(choice) + (choice.text("content") or "")
        reasoning = choice.text("reasoning")
        message: Json = {
            "role": "assistant",
            "content": content or (None if reasoning else ""),
            self._reasoning_key: reasoning,
        }
        if choice.calls:
            message["tool_calls"] = [self._whole_call(call) for call in choice.calls]
        fields = {"index": choice.index, "message": message, "logprobs": self._logprobs(choice.output)}
        if self.vllm:
            message |= dict.fromkeys(("refusal", "annotations", "audio", "function_call"))
            fields |= dict.fromkeys(("token_ids", "routed_experts"))
        return fields | self.ending(choice.finish)

    def _whole_call(self, call: Part) -> Json:
        fields: Json = {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
        return fields if self.vllm else fields | {"index": call.call_index}
