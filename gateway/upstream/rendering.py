"""Asks an engine to render prompts, and so learns what its chat template does with an unfinished turn."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gateway.answer.join import extended
from gateway.engines import Card, Engine
from gateway.engines.template import (
    QUESTION,
    TEXT,
    THOUGHT,
    Markers,
    Template,
    after_opening,
    ends_with_closed_thought,
    markers_in,
    mentions_thinking,
)
from gateway.failure import Cause, Refusal
from gateway.json import Json, dig, dumps, loads
from gateway.request import TOKENIZE_PATH, with_thinking
from gateway.upstream.client import NETWORK_ERRORS, Client
from gateway.upstream.server import Server

MAX_ANSWER_BYTES = 2**20
REQUEST_ID = b"canary-template"

_ASKED: Json = {"messages": [{"role": "user", "content": QUESTION}]}
_ASKED_TO_THINK = with_thinking(_ASKED, True)


async def learn_templates(
    client: Client, server: Server, engine: Engine, cards: Sequence[Card], patience: float
) -> None:
    """Examines each model once. An engine that is slow or fails is asked again at the next call."""
    models = {card.name: card for card in cards if not card.parent and engine.assumed_template(card).continues}
    server.templates = {name: known for name, known in server.templates.items() if name in models}
    server.examined &= set(models)
    with suppress(Refusal, *NETWORK_ERRORS):
        async with asyncio.timeout(patience):
            for name, card in models.items():
                if name not in server.examined:
                    server.templates[name] = await _Examination(client, server, engine, card, patience).run()
                    server.examined.add(name)


class _Examination:
    def __init__(self, client: Client, server: Server, engine: Engine, card: Card, patience: float) -> None:
        self._client = client
        self._server = server
        self._engine = engine
        self._card = card
        self._patience = patience

    async def run(self) -> Template:
        template = self._engine.assumed_template(self._card)
        if (opening := await self._render(_ASKED_TO_THINK)) is None:
            return template
        if template.markers and (markers := await self._own_markers(opening)):
            template = replace(template, markers=markers, thinks_by_default=await self._render(_ASKED) == opening)
        continued = await self._continued(template, TEXT)
        template = replace(
            template,
            continues=continued is not None and continued.endswith(TEXT),
            may_think=mentions_thinking(opening, continued),
        )
        guessed = template.markers is not None and template.thinks_by_default is None
        if template.continues and not guessed and (markers := markers_in(continued)):
            return replace(
                template, ends_thoughts=ends_with_closed_thought(await self._continued(template, ""), markers)
            )
        return template

    async def _own_markers(self, opening: str) -> Markers | None:
        """Those that the template writes around a past thought or, if it drops thoughts, those of the parser."""
        turn = {"role": "assistant", "content": TEXT, "reasoning_content": THOUGHT}
        finished = {"messages": [*_ASKED["messages"], turn], "add_generation_prompt": False}
        markers = markers_in(await self._render(_ASKED_TO_THINK | finished))
        if markers and QUESTION not in (markers := after_opening(markers, opening)).opener:
            return markers
        markers = self._engine.parsers_markers(await self._ask(self._engine.version_path, None))
        return markers and after_opening(markers, opening)

    async def _continued(self, template: Template, text: str) -> str | None:
        body = extended(_ASKED_TO_THINK, template.prefill(THOUGHT, text, _ASKED_TO_THINK))
        return await self._render(self._engine.to_tokenize(body or {}))

    async def _render(self, body: Json) -> str | None:
        """None if the engine refuses, or has no way to say."""
        named = {"model": self._card.name}
        tokens = dig(await self._ask(TOKENIZE_PATH, named | body), "tokens")
        if not isinstance(tokens, list):
            return None
        decoded = await self._ask("/detokenize", named | {"tokens": tokens, "skip_special_tokens": False})
        prompt = dig(decoded, "prompt") or dig(decoded, "text")
        return prompt if isinstance(prompt, str) and QUESTION in prompt else None

    async def _ask(self, path: str | None, body: Json | None) -> Any:
        if path is None:
            return None
        status, answer = await self._client.fetch(
            self._server,
            path,
            None if body is None else dumps(body),
            connect=self._patience,
            limit=MAX_ANSWER_BYTES,
            headers=[(b"x-request-id", REQUEST_ID)],
        )
        if status == 429 or (status >= 500 and status != 501):
            raise Refusal(Cause.BUSY, "could not render a prompt just now")
        with suppress(ValueError):
            return loads(answer) if status == 200 else None
        return None
