"""What a response repeats of its request. The schemas want each field filled out, also where the request has none."""

from gateway.json import Json

_OF_THE_CLIENT: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "max_tool_calls", "previous_response_id")),
    **dict.fromkeys(("prompt_cache_key", "safety_identifier", "user")),
    "metadata": {},
    "parallel_tool_calls": True,
    "store": False,
    "tool_choice": "auto",
    "top_logprobs": 0,
}
# A model may have defaults of its own, but no engine tells them, and a null is not allowed.
_SAMPLING = {"temperature": 1.0, "top_p": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_CONSTANT = {"background": False, "service_tier": "default", "truncation": "disabled"}


def echo(body: Json, chat: Json) -> Json:
    """`chat` is the request as it goes up, with the model's presets."""
    fields = _filled(_OF_THE_CLIENT, body) | _filled(_SAMPLING, chat) | _CONSTANT
    if isinstance(choice := fields["tool_choice"], dict) and choice["type"] == "allowed_tools":
        fields["tool_choice"] = choice | _filled({"mode": "auto"}, choice)
    text, reasoning = body.get("text") or {}, body.get("reasoning") or {}
    shape = text.get("format") or {"type": "text"}
    if shape["type"] == "json_schema":
        shape = shape | _filled({"name": "answer", "description": None, "strict": False}, shape)
    return fields | {
        "text": {key: value for key, value in text.items() if value} | {"format": shape},
        "reasoning": {"effort": None, "summary": None} | reasoning,
        "tools": [_tool(tool) for tool in body.get("tools") or ()],
    }


def _tool(tool: Json) -> Json:
    unset = {"description": None, "parameters": None, "strict": False}
    return tool | _filled(unset, tool) if tool["type"] == "function" else tool


def _filled(defaults: Json, given: Json) -> Json:
    return {key: default if given.get(key) is None else given[key] for key, default in defaults.items()}
