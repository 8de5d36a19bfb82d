"""Errors in each engine's own words and shapes."""

from http import HTTPStatus

from gateway.simulator.faults import Json
from gateway.simulator.settings import Flavor, Settings

_ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError", 501: "NotImplementedError"}
_STATUS_NAMES = {status.value: status.name for status in HTTPStatus}


class Refusal(Exception):
    """`late` marks one that the engine notices only after it has opened a stream."""

    def __init__(self, message: str, status: int = 400, param: str | None = None, *, late: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.param = param
        self.late = late

    def body(self, flavor: Flavor) -> Json:
        return {"error": self._fields()} if flavor == "vllm" else {"object": "error", **self._fields()}

    def event(self, flavor: Flavor) -> Json:
        """As it appears inside a chat or completion stream."""
        if flavor == "vllm":
            return {"error": self._fields()}
        return {"error": {"object": "error", **self._fields(), "type": self._status_name()}}

    def _fields(self) -> Json:
        kind = _ERROR_TYPES.get(self.status) or self._status_name()
        return {"message": self.message, "type": kind, "param": self.param, "code": self.status}

    def _status_name(self) -> str:
        return _STATUS_NAMES.get(self.status, "ERROR")


def invalid(param: str, expected: str) -> Refusal:
    return Refusal(f"1 validation error:\n  {{'loc': 'body.{param}', 'msg': 'Input should be {expected}'}}")


def chosen_adapter(settings: Settings, body: Json) -> str | None:
    """The LoRA adapter that a request selects, if any. Raises if the engine would refuse its model."""
    model = body.get("model") or ""
    if not isinstance(model, str):
        raise invalid("model", "a valid string")
    if settings.flavor == "sglang":
        adapter = model.partition(":")[2] or body.get("lora_path")
        if adapter and adapter not in settings.adapters:
            raise Refusal(f"Got LoRA adapter that has never been loaded: {adapter}")
        return adapter or None
    if model in settings.adapters:
        return model
    if model and model not in settings.models:
        aliases = ", ".join(settings.models)
        raise Refusal(f"The model `{model}` does not exist. Valid aliases: {aliases}.", 404, "model")
    return None


def check_context(settings: Settings, prompt_tokens: int, max_tokens: int | None, *, late: bool) -> None:
    context, wanted = settings.max_model_len, max_tokens or 0
    if prompt_tokens + max(wanted, 1) <= context:
        return
    if settings.flavor == "sglang":
        raise Refusal(_sglang_overflow(context, prompt_tokens, wanted), late=late)
    if wanted > context and settings.has("counts_to_the_limit"):
        raise Refusal(
            f"max_tokens={wanted} cannot be greater than max_model_len={context}. Please request fewer output tokens. "
            f"(parameter=max_tokens, value={wanted})",
            param="max_tokens",
        )
    if prompt_tokens < context and not settings.has("refuses_long_limits"):
        return
    if not settings.has("counts_to_the_limit"):
        raise Refusal(_old_vllm_overflow(context, prompt_tokens, wanted))
    if settings.has("refuses_long_limits"):
        prompt_tokens = min(prompt_tokens, context - wanted + 1)
    excess = (
        f"your prompt contains at least {prompt_tokens} input tokens, which exceeds this limit even without any "
        "output tokens"
        if prompt_tokens >= context
        else f"you requested {wanted} output tokens and your prompt contains at least {prompt_tokens} input tokens"
    )
    raise Refusal(
        f"This model's maximum context length is {context} tokens. However, {excess}. Please reduce the length of "
        f"the input prompt. (parameter=input_tokens, value={prompt_tokens})",
        param="input_tokens",
    )


def _old_vllm_overflow(context: int, prompt_tokens: int, wanted: int) -> str:
    limit = f"This model's maximum context length is {context} tokens"
    if prompt_tokens >= context:
        return f"{limit}. However, your request has {prompt_tokens} input tokens."
    return (
        f"'max_tokens' or 'max_completion_tokens' is too large: {wanted}. {limit} and your request has "
        f"{prompt_tokens} input tokens ({wanted} > {context} - {prompt_tokens})."
    )


def _sglang_overflow(context: int, prompt_tokens: int, wanted: int) -> str:
    if wanted > context:
        return f"max_completion_tokens is too large: {wanted}.This model supports at most {context} completion tokens."
    if prompt_tokens >= context:
        return f"The input ({prompt_tokens} tokens) is longer than the model's context length ({context} tokens)."
    return (
        f"Requested token count exceeds the model's maximum context length of {context} tokens. You requested a total "
        f"of {prompt_tokens + wanted} tokens: {prompt_tokens} tokens from the input messages and {wanted} tokens for "
        "the completion."
    )


def check_conversation(settings: Settings, body: Json) -> None:
    vllm, continuing = settings.flavor == "vllm", body.get("continue_final_message")
    if not settings.chat_template:
        raise Refusal(
            "As of transformers v4.44, default chat template is no longer allowed, so you must provide a chat template "
            "if the tokenizer does not define one."
            if vllm
            else "Cannot use chat template functions because tokenizer.chat_template is not set and no template "
            "argument was passed!"
        )
    if not body.get("messages") or not isinstance(body["messages"], list):
        raise invalid("messages", "a valid list")
    if settings.has("takes_three_efforts") and body.get("reasoning_effort") not in (None, "low", "medium", "high"):
        raise invalid("reasoning_effort", "'low', 'medium' or 'high'")
    if continuing and vllm and body.get("add_generation_prompt", True):
        raise Refusal(
            "continue_final_message and add_generation_prompt are not compatible. Use continue_final_message when you "
            "want the model to continue the final message, and add_generation_prompt when you want to add a header "
            "that will prompt it to start a new assistant message instead."
        )
    if continuing and vllm and settings.template.continuation == "refused":
        raise Refusal("Qwen4 native chat encoding does not support continuing a final message.")
    if objection := settings.template.objection(body):
        raise Refusal(*objection)


def check_schema(flavor: Flavor, body: Json) -> None:
    schema = ((body.get("response_format") or {}).get("json_schema") or {}).get("schema") or {}
    if schema.get("type") != "nonsense":
        return
    if flavor == "vllm":
        raise Refusal("Grammar error: Invalid type: nonsense", late=True)
    raise Refusal('Failed to compile json grammar: Unsupported type "nonsense"\n', late=True)
