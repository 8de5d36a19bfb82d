"""A Responses request in chat's terms. It follows vLLM's own mapping, so that a continuation finds its cache."""

from typing import Any

from gateway.apis.responses.tools import CALL_ITEMS, call_in, client_tools, joined_name
from gateway.apis.translation import Translation, image_part, text_part, tool_call, with_reasoning
from gateway.json import Json, dumps

_OWN_FIELDS = frozenset(
    {"instructions", "input", "tools", "tool_choice", "max_output_tokens", "text", "reasoning", "include", "stream"}
    | {"previous_response_id", "conversation", "prompt", "top_logprobs", "store", "background", "truncation"}
    | {"metadata", "client_metadata", "service_tier", "stream_options", "max_tool_calls", "safety_identifier"}
    | {"prompt_cache_key", "prompt_cache_retention", "context_management", "request_id"}
)
_LOGPROBS = "message.output_text.logprobs"
_RESULTS = frozenset({"function_call_output", "custom_tool_call_output", "local_shell_call_output"})


def to_chat(body: Json) -> Json:
    reader = _Reader(body)
    return reader.read(
        {
            "conversation": reader.lose,
            "prompt": reader.lose,
            "instructions": lambda text: reader.add_system(text_part(text)["text"]),
            "input": reader.input,
            "tools": reader.tools,
            "tool_choice": reader.tool_choice,
            "max_output_tokens": lambda limit: reader.chat.update(max_tokens=limit),
            "text": reader.text,
            "reasoning": reader.reasoning,
            "include": lambda wanted: reader.lose() if _LOGPROBS in wanted else None,
        }
    )


def declared_tools(body: Json) -> list[Json]:
    """The request's own, and those that a search has found earlier in the conversation."""
    items = body["input"] if isinstance(body.get("input"), list) else ()
    found = [tool for item in items if item.get("type") == "tool_search_output" for tool in item["tools"]]
    return [*(body.get("tools") or ()), *found]


class _Reader(Translation):
    def __init__(self, body: Json) -> None:
        super().__init__(body, _OWN_FIELDS)
        self._images: list[Json] = []

    def input(self, items: Any) -> None:
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            kind = item.get("type", "message")
            if kind in _RESULTS:
                self._images += self.add_result(item.get("call_id") or item["id"], self._parts(item["output"]))
            elif kind == "tool_search_output":
                self.add_result(item["call_id"], [text_part(dumps(item["tools"]).decode())])
            else:
                self._add_images()
                self._item(kind, item)
        self._add_images()
        last = items[-1] if isinstance(items, list) else {}
        if last.get("role") == "assistant" and last.get("status") in ("in_progress", "incomplete"):
            self.chat |= {"continue_final_message": True, "add_generation_prompt": False}

    def tools(self, _: Any) -> None:
        functions = {tool.chat_name: tool.as_function() for tool in client_tools(declared_tools(self.body))}
        self.chat["tools"] = list(functions.values())

    def tool_choice(self, choice: Any) -> None:
        tools = self.chat.get("tools") or []
        if isinstance(choice, dict) and choice["type"] == "allowed_tools":
            allowed = set(map(_chosen_name, choice["tools"]))
            tools = self.chat["tools"] = [tool for tool in tools if tool["function"]["name"] in allowed]
            choice = choice.get("mode") or "auto"
        elif isinstance(choice, dict):
            name = _chosen_name(choice)
            tools = [tool for tool in tools if tool["function"]["name"] == name and choice["type"] in CALL_ITEMS]
            choice = {"type": "function", "function": {"name": name}}
        self.chat["tool_choice"] = choice
        if not tools and choice not in ("auto", "none"):  # it forces a hosted tool
            self.lose()

    def text(self, text: Json) -> None:
        shape = dict(text.get("format") or {"type": "text"})
        if (kind := shape.pop("type")) != "text":
            self.chat["response_format"] = {"type": kind} | ({kind: {"name": "answer"} | shape} if shape else {})

    def reasoning(self, reasoning: Json) -> None:
        if effort := reasoning.get("effort"):
            self.chat["reasoning_effort"] = effort

    def _item(self, kind: str, item: Json) -> None:
        if kind == "reasoning":
            # Encrypted reasoning is another vendor's, which no model here can read.
            if text := "".join([part["text"] for part in item.get("content") or item.get("summary") or ()]):
                message = self._assistant()
                with_reasoning(message, message.get("reasoning", "") + text)
        elif kind in CALL_ITEMS.values():
            call, arguments = call_in(item)
            self._assistant().setdefault("tool_calls", []).append(tool_call(call.id, call.name, arguments))
        elif kind != "message":
            self.lose()
        elif item["role"] == "user":
            self.add_user(self._parts(item["content"]))
        elif item["role"] == "assistant":
            self._assistant()["content"] += self._text(item["content"], "")
        else:  # many templates know no developer
            self.add_system(self._text(item["content"], "\n"))

    def _assistant(self) -> Json:
        """Adjacent reasoning, text and calls are one turn, even where a rescue has given it two runs of reasoning."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        return self.messages[-1]

    def _add_images(self) -> None:
        self.add_user(self._images)
        self._images = []

    def _text(self, content: Any, separator: str) -> str:
        return separator.join([part["text"] for part in self._parts(content)])

    def _parts(self, content: Any) -> list[Json]:
        parts = []
        for part in [text_part(content)] if isinstance(content, str) else content:
            match part:
                case {"type": "input_text" | "output_text" | "text", "text": text} | {"refusal": text}:
                    parts.append(text_part(text))
                case {"type": "input_image", "image_url": str(url)}:
                    parts.append(image_part(url))
                case _:
                    self.lose()
        return parts


def _chosen_name(choice: Json) -> str:
    return joined_name(choice.get("namespace"), choice.get("name") or choice["type"])
