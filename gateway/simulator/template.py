"""A model's chat template: what it refuses, and the prompt that it makes of a conversation."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gateway.simulator.faults import Json

END_OF_TURN = "<end>"


@dataclass(frozen=True)
class Template:
    """The defaults are Qwen3's. Thoughts are rendered only on an engine that has `thinking` set."""

    opener: str = "<think>"
    closer: str = "</think>"
    parser: str = "qwen3"  # SGLang's name for the reasoning parser
    switch: str = "enable_thinking"  # the one name in `chat_template_kwargs` that it reads
    opens_thought: bool = False  # the generation prompt ends with the opener
    keeps_thoughts: bool = True  # it renders the reasoning of the last turn
    closes_bare_thoughts: bool = True  # it writes the end marker even when no text follows
    continuation: Literal["honoured", "ignored", "refused"] = "honoured"  # on vLLM; SGLang appends the text itself
    efforts: Sequence[str] | None = None  # the only ones that it takes
    system_first: bool = False  # it refuses `developer`, and any system turn but the first
    parses_arguments: bool = False  # it reads the arguments of earlier calls as JSON
    most_images: int | None = None
    status: int = 400  # of its own exceptions, which older engines report as 500

    def thinks_for(self, body: Json) -> bool:
        return (body.get("chat_template_kwargs") or {}).get(self.switch) is not False

    def objection(self, body: Json) -> tuple[str, int] | None:
        """The words and the status with which an engine would refuse this conversation."""
        messages, effort = body["messages"], body.get("reasoning_effort")
        if self.efforts is not None and effort is not None and effort not in self.efforts:
            return self._about_effort(effort, body.get("model")), self.status
        roles = [message.get("role") for message in messages]
        if self.system_first and "system" in roles[1:]:
            return "System message must be at the beginning.", self.status
        if self.system_first and "developer" in roles:
            return "Unexpected message role.", self.status
        try:
            for arguments in _arguments(messages) if self.parses_arguments else ():
                json.dumps(json.loads(arguments), ensure_ascii=False).encode()
        except ValueError as error:
            return str(error), 400
        images = sum(part.get("type") == "image_url" for message in messages for part in _parts(message.get("content")))
        if self.most_images is not None and images > self.most_images:
            return f"At most {self.most_images} image(s) may be provided in one prompt.", 400
        return None

    def _about_effort(self, effort: str, model: Any) -> str:
        if not self.efforts:
            return f'"{model}" does not support thinking'
        default, *others, last = self.efforts
        listed = ", ".join([f"{default} (default)", *others, f"and {last}"])
        return f"Unexpected reasoning effort {effort}. Supported types are {listed}."

    def render(self, body: Json, *, vllm: bool, thinking: bool) -> str:
        *earlier, last = body["messages"]
        continuing = body.get("continue_final_message")
        if last.get("role") != "assistant" or not (continuing or body.get("add_generation_prompt") is False):
            return _history([*earlier, last]) + self._generation_prompt(body, thinking)
        text = text_of(last.get("content"))
        if continuing and not vllm:
            return _history(earlier) + self._generation_prompt(body, thinking) + text
        thought = ""
        if thinking and self.keeps_thoughts:
            closer = self.closer if text or self.closes_bare_thoughts else ""
            thought = f"{self.opener}{last.get('reasoning_content') or ''}{closer}"
        end = "" if continuing and self.continuation == "honoured" else END_OF_TURN
        return f"{_history(earlier)}<assistant>{thought}{text}{end}"

    def _generation_prompt(self, body: Json, thinking: bool) -> str:
        if thinking and not self.thinks_for(body):
            return f"<assistant>{self.opener}{self.closer}"
        return "<assistant>" + (self.opener if thinking and self.opens_thought else "")


TEMPLATES = {
    "qwen3": Template(),
    "qwen3.5": Template(opens_thought=True, system_first=True),
    "qwen4": Template(continuation="refused"),
    "deepseek-r1": Template(parser="deepseek-r1", opens_thought=True, keeps_thoughts=False),
    "deepseek-v3.2": Template(parser="deepseek-v3", switch="thinking", closes_bare_thoughts=False),
    "deepseek-v4": Template(parser="deepseek-v4", switch="thinking", opens_thought=True, continuation="ignored"),
    "gemma4": Template("<|channel>thought\n", "<channel|>", "gemma4"),
    "mistral": Template("[THINK]", "[/THINK]", "mistral", keeps_thoughts=False),
}


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(text_of(part.get("text")) for part in content or ())


def _history(messages: list[Json]) -> str:
    return "".join(f"<{message.get('role')}>{text_of(message.get('content'))}" for message in messages)


def _parts(content: Any) -> list[Json]:
    return content if isinstance(content, list) else []


def _arguments(messages: list[Json]) -> Iterator[str]:
    return (call["function"]["arguments"] for message in messages for call in message.get("tool_calls") or ())
