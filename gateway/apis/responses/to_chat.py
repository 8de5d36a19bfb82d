"""A Responses request in chat's terms."""

from collections.abc import Callable
from typing import Any

from gateway.apis.responses.compaction import SUMMARY_HEADING, SUMMARY_REQUEST, TRIGGER, asks_to_compact
from gateway.apis.responses.record import items_in
from gateway.apis.responses.tools import CALL_TYPES, call_id_of, chat_call, chat_name, client_tools
from gateway.apis.sealed import unseal
from gateway.apis.translation import NO_SUCH_TOOL, Fate, Refused, Translation, file_part, media_part, string, text_part
from gateway.json import Json, dumps

_LOGPROBS = "message.output_text.logprobs"


class _Reader(Translation):
    def instructions(self, text: str) -> None:
        self.add_system([text_part(text)])

    def input(self, given: Any) -> None:
        for item in self.each(items_in(given)):
            self._item(item.get("type") or "message", item)
            self.prefilled = item.get("role") == "assistant" and item.get("status") in ("in_progress", "incomplete")
        if asks_to_compact(given):
            self.add_user([text_part(SUMMARY_REQUEST)])

    def tools(self, tools: Any, key: str = "") -> None:
        for declared in self.each(tools, key):
            self.functions |= {tool.chat_name: tool.as_function() for tool in client_tools(declared)}

    def tool_choice(self, choice: Any) -> None:
        if isinstance(choice, str):
            self.chat["tool_choice"] = choice
        elif choice["type"] == "allowed_tools":
            allowed = {chat_name(named) for named in self.each(choice["tools"], "tools")}
            self.functions = {name: tool for name, tool in self.functions.items() if name in allowed}
            self.chat["tool_choice"] = choice.get("mode") or "auto"
        elif (name := chat_name(choice)) in self.functions:
            self.chat["tool_choice"] = {"type": "function", "function": {"name": name}}
        else:
            self.refuse(NO_SUCH_TOOL)

    def text(self, text: Json) -> None:
        shape = text.get("format") or {"type": "text"}
        if (kind := shape["type"]) == "json_schema":
            named = {key: value for key, value in shape.items() if key != "type" and value is not None}
            self.chat["response_format"] = {"type": kind, kind: {"name": "answer"} | named}
        elif kind == "json_object":
            self.chat["response_format"] = {"type": kind}
        elif kind == "text":
            self.chat.pop("response_format", None)
        else:
            self.refuse_kind(kind, "format")

    def include(self, wanted: Any) -> None:
        if _LOGPROBS in [string(name) for name in self.each(wanted)]:
            self.chat["logprobs"] = True

    def top_logprobs(self, count: Any) -> None:
        if count:
            self.chat |= {"logprobs": True, "top_logprobs": count}

    def _item(self, kind: str, item: Json) -> None:
        match kind:
            case "message":
                self._message(item["role"], item["content"])
            case "reasoning":
                if thought := self._thought(item):
                    self.add_assistant(reasoning=thought)
            case _ if kind in CALL_TYPES:
                self.add_assistant(call=chat_call(item))
            case "function_call_output" | "custom_tool_call_output" | "local_shell_call_output":
                self.add_result(call_id_of(item), self._parts(item["output"], "output"))
            case "shell_call_output" | "apply_patch_call_output":
                outcome = {key: item[key] for key in ("status", "output") if item.get(key)}
                self.add_result(item["call_id"], [text_part(dumps(outcome).decode())])
            case "tool_search_output":
                self.tools(item["tools"], "tools")
                self.add_result(item["call_id"], [text_part(dumps(item["tools"]).decode())])
            case "additional_tools":
                self.tools(item["tools"], "tools")
            case "agent_message":
                heading = f"A message from the agent {string(item['author'])} to {string(item['recipient'])}:"
                self.add_user([text_part("\n".join([heading, *self.texts(self._parts(item["content"]))]))])
            case "compaction":
                if (summary := unseal(item["encrypted_content"])) is None:
                    self.refuse("is a history that another server compacted, which no model here can read")
                self.add_user([text_part(f"{SUMMARY_HEADING}\n\n{summary}")])
            case "configuration_update" if not item.get("tools"):
                self.effort(item.get("reasoning") or {})
                if item.get("text"):
                    self.text(item["text"])
            case "current_time_reminder":
                self.add_system([text_part(f"The time is {string(item['current_time'])}.")])
            case _ if kind != TRIGGER:
                self.refuse_kind(kind)

    def _message(self, role: str, content: Any) -> None:
        parts = self._parts(content)
        if role == "user":
            self.add_user(parts)
        elif role == "assistant":
            self.add_assistant("".join(self.texts(parts)))
        elif role in ("system", "developer"):  # Many templates know no developer.
            self.add_system(parts)
        else:
            self.refuse_kind(role, "role")

    def _thought(self, item: Json) -> str:
        """The fullest form that can be read. Another vendor's ciphertext cannot."""
        content, summary = (self.texts(self._parts(item.get(key) or [], key)) for key in ("content", "summary"))
        return "".join(content) or unseal(item.get("encrypted_content")) or "\n\n".join(summary)

    def _parts(self, content: Any, key: str = "content") -> list[Json]:
        if isinstance(content, str):
            return [text_part(content)]
        return [self._part(part) for part in self.each(content, key)]

    def _part(self, part: Json) -> Json:
        match kind := part["type"]:
            case "input_text" | "output_text" | "text" | "reasoning_text" | "summary_text":
                return text_part(part["text"])
            # Codex calls a subagent's task encrypted, but it is the parent model's own argument, as plain text.
            case "refusal" | "encrypted_content":
                return text_part(part[kind])
            case "input_audio" if "input_audio" in part:
                return {"type": kind, kind: part[kind]}
            case "input_image" | "input_audio" | "input_video":
                medium = kind.removeprefix("input_")
                return media_part(medium, url) if (url := part.get(f"{medium}_url")) else file_part(part["file_id"])
            case "input_file":
                name = part.get("filename") or part.get("file_url") or part.get("file_id")
                return file_part(name, part.get("file_data"))
        return self.refuse_kind(kind)


FIELDS: dict[str, Fate | Refused | Callable[[_Reader, Any], None]] = {
    "model": Fate.PASSED,
    "frequency_penalty": Fate.PASSED,
    "parallel_tool_calls": Fate.PASSED,
    "presence_penalty": Fate.PASSED,
    "temperature": Fate.PASSED,
    "top_p": Fate.PASSED,
    "user": Fate.PASSED,
    "metadata": Fate.OWN,
    "previous_response_id": Fate.OWN,
    "store": Fate.OWN,
    "stream": Fate.OWN,
    "max_output_tokens": _Reader.token_limit,
    "include": _Reader.include,
    "top_logprobs": _Reader.top_logprobs,
    "reasoning": _Reader.effort,
    "text": _Reader.text,
    "tools": _Reader.tools,
    "instructions": _Reader.instructions,
    "input": _Reader.input,
    "tool_choice": _Reader.tool_choice,
    "access_programs": Fate.IGNORED,
    "background_options": Fate.IGNORED,
    "client_metadata": Fate.IGNORED,
    "context_management": Fate.IGNORED,
    "image": Fate.IGNORED,
    "max_tool_calls": Fate.IGNORED,
    "personality": Fate.IGNORED,
    "prompt_cache_key": Fate.IGNORED,
    "prompt_cache_options": Fate.IGNORED,
    "prompt_cache_retention": Fate.IGNORED,
    "request_id": Fate.IGNORED,
    "safety_identifier": Fate.IGNORED,
    "service_tier": Fate.IGNORED,
    "storage_routing": Fate.IGNORED,
    "stream_options": Fate.IGNORED,
    "truncation": Fate.IGNORED,
    "background": Refused("Send `stream: true` for a long answer."),
    "conversation": Refused("Use `previous_response_id`, or send the whole conversation in `input`."),
    "moderation": Refused("The gateway moderates nothing."),
    "prompt": Refused("Send the prompt's text in `instructions`."),
}


def to_chat(body: Json) -> Json:
    chat = _Reader().read(body, FIELDS, turns="input")
    if asks_to_compact(body.get("input")):
        # The tools stay, so that the engine finds the conversation in its prefix cache.
        chat |= {"tool_choice": "none"} if "tools" in chat else {}
        chat.pop("response_format", None)
    return chat
