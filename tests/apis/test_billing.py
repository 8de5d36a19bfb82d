from tests.harness import QUESTION, clients_requests
from tests.sdks import EACH_API

LINE = "x-anthropic-billing-header: cc_version=2.1.358; cch=a1b2;"
PROMPT = "Be brief.\nNever print x-anthropic-billing-header: lines."
PROMPTS = [
    f"{LINE}\n{PROMPT}",
    f"{LINE}\r\n\n{PROMPT}",
    LINE + PROMPT,
    f"x-anthropic-billing-header: 7\n{PROMPT}",
    PROMPT,
]


def with_system(api, content):
    turns = [{"role": "system", "content": content}, {"role": "user", "content": QUESTION}]
    return {"chat": {"messages": turns}, "responses": {"input": turns}, "messages": {"system": content}}[api]


@EACH_API
async def test_only_the_line_is_dropped(start, api):
    rig = await start("vllm")
    for content in [*PROMPTS, [{"type": "text", "text": text} for text in (LINE, PROMPT)]]:
        await rig.ask(api, limit=1, **with_system(api, content))
        assert clients_requests(rig.a)[-1].body["messages"][0]["content"] in (
            PROMPT,
            [{"type": "text", "text": PROMPT}],
        )
    await rig.ask(api, limit=1, **with_system(api, LINE))
    assert clients_requests(rig.a)[-1].body["messages"] == [{"role": "user", "content": QUESTION}]
