"""What the real SDKs rebuild from an answer on chat, Messages or Responses, whose stream must be valid in its API."""

import json
from dataclasses import dataclass
from itertools import groupby

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.harness import QUESTION, request_body

SDK_APIS = ("chat", "messages", "responses")
EACH_API = pytest.mark.parametrize("api", SDK_APIS)
STREAMED_OR_NOT = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

_FINISHES = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "max_tokens": "length"}


@dataclass
class Answer:
    reasoning: str
    text: str
    calls: list  # of (name, parsed arguments)
    finish: str  # in chat's words
    usage: tuple  # prompt and completion tokens


async def ask(rig, api, question=QUESTION, *, stream, seen=None, **fields):
    """A stream goes through the SDK's helper, and its events are added to `seen` as they come."""
    read = {"chat": _chat, "messages": _messages, "responses": _responses}[api]
    return await read(rig, request_body(api, question, **fields), stream, [] if seen is None else seen)


def shows_a_call(event):
    if choices := getattr(event, "choices", None):
        return bool(choices[0].delta.tool_calls)
    opened = getattr(event, "content_block", None) or getattr(event, "item", None)
    return opened is not None and opened.type in ("tool_use", "function_call")


async def _chat(rig, body, stream, seen):
    if stream:
        # The state that `.stream()` uses, which unlike it accepts any tool and any finish reason.
        state, options = ChatCompletionStreamState(), {"include_usage": True}
        async for chunk in await rig.openai.chat.completions.create(**body, stream=True, stream_options=options):
            seen.append(chunk)
            state.handle_chunk(chunk)
        _check_chunks(seen)
        completion = state.current_completion_snapshot
    else:
        completion = await rig.openai.chat.completions.create(**body)
    (choice,) = completion.choices
    message, usage = choice.message, completion.usage
    calls = _calls([(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()])
    reasoning = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None) or ""
    tokens = (usage.prompt_tokens, usage.completion_tokens)
    return Answer(reasoning, message.content or "", calls, choice.finish_reason, tokens)


def _check_chunks(chunks):
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert len({chunk.id for chunk in chunks}) == 1
    assert [at for at, choice in enumerate(choices) if choice.delta.role] == [0]
    assert [at for at, choice in enumerate(choices) if choice.finish_reason] == [len(choices) - 1]
    indexes = [index for index, _ in groupby(call.index for each in choices for call in each.delta.tool_calls or ())]
    assert indexes == list(range(len(indexes)))
    said = next((at for at, choice in enumerate(choices) if choice.delta.content), len(choices))
    assert not any(getattr(choice.delta, "reasoning", None) for choice in choices[said + 1 :])


async def _messages(rig, body, stream, seen):
    if stream:
        async with rig.anthropic.messages.stream(**body) as events:
            async for event in events:
                if event.type.startswith(("message_", "content_block_")):  # the rest are the helper's own
                    seen.append(event)
            message = await events.get_final_message()
        _check_blocks(seen)
    else:
        message = await rig.anthropic.messages.create(**body)
    assert (message.type, message.role) == ("message", "assistant")
    blocks = message.content
    _check_order([block.type for block in blocks], ["thinking", "text", "tool_use"])
    return Answer(
        "".join(block.thinking for block in blocks if block.type == "thinking"),
        "".join(block.text for block in blocks if block.type == "text"),
        _calls([(block.id, block.name, json.dumps(block.input)) for block in blocks if block.type == "tool_use"]),
        _FINISHES[message.stop_reason],
        (message.usage.input_tokens + (message.usage.cache_read_input_tokens or 0), message.usage.output_tokens),
    )


def _check_blocks(events):
    first, *middle, delta, last = events
    assert (first.type, delta.type, last.type) == ("message_start", "message_delta", "message_stop")
    kinds = {"text_delta": "text", "input_json_delta": "tool_use"}
    for number, (index, group) in enumerate(groupby(middle, lambda event: event.index)):
        start, *deltas, stop = group
        assert (index, start.type, stop.type) == (number, "content_block_start", "content_block_stop")
        assert {kinds.get(event.delta.type, "thinking") for event in deltas} <= {start.content_block.type}


async def _responses(rig, body, stream, seen):
    if stream:
        async with rig.openai.responses.stream(**body) as events:
            async for event in events:
                seen.append(event)
        response = seen[-1].response
        _check_items(seen, response)
    else:
        response = await rig.openai.responses.create(**body)
    items = response.output
    _check_order([item.type for item in items], ["reasoning", "message", "function_call"])
    calls = _calls([(item.call_id, item.name, item.arguments) for item in items if item.type == "function_call"])
    return Answer(
        "".join(_text_of(item) for item in items if item.type == "reasoning"),
        response.output_text,
        calls,
        {"completed": "tool_calls" if calls else "stop", "incomplete": "length"}[response.status],
        (response.usage.input_tokens, response.usage.output_tokens),
    )


def _check_items(events, final):
    """Deltas, finished items and the final object agree."""
    assert [event.sequence_number for event in events] == list(range(len(events)))
    lifecycle = [event for event in events if hasattr(event, "response")]
    assert {event.response.id for event in lifecycle} == {final.id}
    assert [event.type for event in lifecycle if event.type != "response.in_progress"][:-1] == ["response.created"]
    of_items = (event for event in events if hasattr(event, "output_index"))
    groups = [(index, list(group)) for index, group in groupby(of_items, lambda event: event.output_index)]
    assert [index for index, _ in groups] == list(range(len(final.output)))
    assert len({item.id for item in final.output}) == len(final.output)
    for (_, (added, *middle, done)), item in zip(groups, final.output, strict=True):
        assert (added.type, done.type) == ("response.output_item.added", "response.output_item.done")
        assert {added.item.id, done.item.id, *(event.item_id for event in middle)} == {item.id}
        assert getattr(done.item, "call_id", None) == getattr(item, "call_id", None)
        streamed = "".join(event.delta for event in middle if event.type.endswith(".delta"))
        assert streamed == _text_of(done.item) == _text_of(item)


def _text_of(item):
    return item.arguments if item.type == "function_call" else "".join(part.text for part in item.content or ())


def _check_order(kinds, order):
    assert kinds == sorted(kinds, key=order.index)


def _calls(found):
    assert len({call_id for call_id, _, _ in found if call_id}) == len(found)
    return [(name, json.loads(arguments)) for _, name, arguments in found]
