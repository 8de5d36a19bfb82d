"""Reading a request: what was asked, what it costs, and the tokens that answer it."""

from dataclasses import replace
from typing import NamedTuple

from gateway.simulator.answers import JSON_OPENING, RightAnswer, right_answer
from gateway.simulator.continuation import resume, split_completion
from gateway.simulator.copying import carry_on
from gateway.simulator.faults import Json
from gateway.simulator.refusals import check_conversation, invalid
from gateway.simulator.settings import Settings
from gateway.simulator.template import text_of
from gateway.simulator.tokens import count_tokens, decode


class Prompt(NamedTuple):
    text: str
    tokens: int
    answer: RightAnswer
    echo: str = ""  # what `echo` puts before the answer
    answered: int = 0  # how many tokens of the answer a continuation was given


class _Turn(NamedTuple):
    role: str
    text: str


def completion_prompts(settings: Settings, body: Json) -> list[Prompt]:
    given = body.get("prompt")
    if not given or not isinstance(given, str | list):
        raise invalid("prompt", "a string or a list")
    listed = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    return [_completion_prompt(settings, body, item if isinstance(item, str) else decode(item)) for item in listed]


def _completion_prompt(settings: Settings, body: Json, text: str) -> Prompt:
    question = next(filter(text.startswith, settings.answers), None)
    if question is None:
        if copies := carry_on(text):
            return Prompt(text, count_tokens(text), RightAnswer(text_tokens=copies), echo=text)
        question = text.rpartition(JSON_OPENING)[0] or split_completion(text)[0]
    prefix = text.removeprefix(question)
    answer = settings.answers.get(question) or right_answer(question, json=_is_json(body, prefix))
    rest, answered = resume(answer.text_tokens, prefix)
    rest = answer.text_tokens if _has_json_grammar(body) else rest
    return Prompt(text, count_tokens(question) + answered, RightAnswer(text_tokens=rest), text, answered)


def conversation_prompt(settings: Settings, body: Json) -> Prompt:
    """The prompt of a chat request."""
    check_conversation(settings, body)
    turns = [_Turn(item.get("role", "assistant"), text_of(item.get("content"))) for item in body["messages"]]
    continuing = body.get("continue_final_message")
    text = "".join(f"<{turn.role}>{turn.text}" for turn in turns)
    prefix = turns.pop().text if continuing and turns[-1].role == "assistant" else None
    tokens = sum(count_tokens(turn.text) for turn in turns)
    answer = _answer(settings, body, turns, prefix)
    if prefix is None:
        return Prompt(text, tokens, answer)
    rest, cost, answered = _continue(settings, body, answer, prefix)
    return Prompt(text, tokens + cost, rest, prefix if settings.flavor == "vllm" else "", answered)


def _answer(settings: Settings, body: Json, turns: list[_Turn], prefix: str | None) -> RightAnswer:
    question = next((turn.text for turn in reversed(turns) if turn.role == "user"), "")
    thinking = settings.thinking and settings.template.thinks_for(body)
    if dictated := settings.answers.get(question):
        return dictated if thinking else replace(dictated, reasoning_tokens=())
    speaker = next((turn.role for turn in reversed(turns) if turn.role not in ("system", "developer")), None)
    tools = 0 if speaker == "tool" else len(tool_names(body))
    said = (prefix or "").rpartition(settings.template.closer)[2]
    if tools == 1 and said:
        tools = 0  # an answer that is only a call has no text to carry on from
    return right_answer(question, thinking=thinking, tools=tools, json=_is_json(body, said))


def _continue(settings: Settings, body: Json, answer: RightAnswer, prefix: str) -> tuple[RightAnswer, int, int]:
    """The rest, labelled as the engine's reasoning parser would; the prefix's cost; and how far in the rest begins."""
    template, vllm = settings.template, settings.flavor == "vllm"
    if vllm and template.continuation == "ignored":  # the turn was rendered as finished, so the model adds nothing
        return RightAnswer(), count_tokens(prefix), 0
    thought, closed, said = prefix.rpartition(template.closer)
    if answer.reasoning_tokens and not closed:
        if prefix.startswith(template.opener):
            rest, cost = resume(answer.reasoning_tokens, prefix.removeprefix(template.opener).lstrip())
            return replace(answer, reasoning_tokens=rest), cost, cost
        if not prefix and not (vllm and template.keeps_thoughts and template.closes_bare_thoughts):
            return answer, 0, 0
    rest, said_tokens = resume(answer.text_tokens, said.lstrip() if closed else said)
    if _has_json_grammar(body):
        rest = answer.text_tokens  # a grammar knows nothing of the prefix, and starts again
    if vllm:  # its template renders the unfinished message's reasoning
        thought = body["messages"][-1].get("reasoning") or thought
    cost = said_tokens + count_tokens(thought.removeprefix(template.opener))
    answered = said_tokens + len(answer.reasoning_tokens)
    # A parser that has not seen the think block close takes everything for reasoning.
    sees_it_closed = body.get("stream") if vllm else closed
    if answer.reasoning_tokens and not sees_it_closed:
        return RightAnswer(reasoning_tokens=rest), cost, answered
    return replace(answer, reasoning_tokens=(), text_tokens=rest), cost, answered


def _is_json(body: Json, said: str) -> bool:
    return _has_json_grammar(body) or said.lstrip().startswith('{"')


def _has_json_grammar(body: Json) -> bool:
    named = (body.get("response_format") or {}).get("type") in ("json_object", "json_schema")
    return named or bool(body.get("guided_json") or (body.get("structured_outputs") or {}).get("json"))


def tool_names(body: Json) -> list[str]:
    """The tools that an answer may call."""
    choice = body.get("tool_choice")
    if choice == "none":
        return []
    if isinstance(choice, dict) and (forced := _names(choice)):
        return forced
    return [name for tool in body.get("tools") or () for name in _names(tool)]


def _names(tool: Json) -> list[str]:
    name = tool.get("function", tool).get("name")
    return [str(name)] if name else []
