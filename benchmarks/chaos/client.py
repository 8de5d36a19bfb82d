"""One client, which sends its orders to either gateway and has each answer judged."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import aiohttp
import orjson

from benchmarks.chaos import judge, reader
from benchmarks.chaos.case import Case
from benchmarks.chaos.judge import Verdict
from tests.harness import PATHS, until

HANG_SECONDS = 150
"""An attempt that goes up unstreamed may be given a tenth of a second for each token of its limit."""


class Result(NamedTuple):
    case: Case
    got: reader.Answer
    verdict: Verdict


class Client:
    def __init__(self, http, engines, holds_all):
        self._http = http
        self._engines = engines
        self._holds_all = holds_all
        self._stored = None
        """Its last whole answer on Responses, and the gateway that gave it. The other is asked to go on from it."""

    def choose(self, order, gateways):
        giver = self._stored[1] if order.follows and self._stored else None
        return next(each for each in gateways if each is not giver)

    async def ask(self, order, gateway):
        """None if the gateway was killed under it, and the connection broke as any HTTP client would notice."""
        body, previous = order.body, None
        if order.follows and self._stored:
            previous = self._stored[0]
            body |= _following(previous, order.question)
        else:
            order = replace(order, follows=False)
        try:
            return await self._ask(order, gateway, body, previous)
        except aiohttp.ClientError as error:
            with suppress(TimeoutError):
                await asyncio.wait_for(gateway.process.wait(), 5)
                return None
            got = reader.Answer(flaw=f"was cut off: {error!r}")
            return Result(Case(order, []), got, judge.verdict(Case(order, []), got))

    async def _ask(self, order, gateway, body, previous):
        with self._engines.expecting(order) as history:
            got = await self._send("POST", gateway.url + PATHS[order.api], order, data=orjson.dumps(body))
        records = [record for _, record in history.attempts]
        case, verdict = self._judge(history, got)
        if verdict.kind != judge.RIGHT and got and history.saw_outage:
            # A dead engine keeps no record, so here alone the gateway's word is taken for how many attempts it made.
            unrecorded = max(await _logged_attempts(gateway, order) - len(records), 0)
            case, verdict = self._judge(history, got, failed=True, unrecorded=unrecorded)
        if previous and verdict.kind not in judge.BROKEN_PROMISES:
            stored = await self._send("GET", f"{gateway.url}{PATHS['responses']}/{previous.id}", order)
            verdict = judge.of_store(previous, stored, [record.body for record in records]) or verdict
        if order.api == "responses":
            self._stored = (got, gateway) if verdict.kind == judge.RIGHT else None
        return Result(case, got or reader.Answer(), verdict)

    async def leave(self, order, gateway, after_seconds):
        """It leaves only once an engine has its request, so that the gateway is known to have counted it."""
        try:
            _, writer = await gateway.connect()
        except ConnectionError:  # the audit misses this client unless the gateway was killed
            return
        body = orjson.dumps(order.body)
        head = f"POST {PATHS[order.api]} HTTP/1.1\r\nhost: 127.0.0.1\r\nx-request-id: order-{order.number}\r\n"
        writer.transport.pause_reading()
        with self._engines.expecting(order) as history:
            writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
            await until(lambda: history.attempts or gateway.process.returncode is not None, HANG_SECONDS)
            await asyncio.sleep(after_seconds)
            writer.transport.abort()

    def _judge(self, history, got, failed=False, unrecorded=0):
        faults = history.faults(failed, unrecorded)
        case = Case(history.order, faults, len(history.attempts) + unrecorded, self._holds_all)
        return case, judge.verdict(case, got) if got else Verdict(judge.HANG)

    async def _send(self, method, url, order, **options):
        """None if it hangs."""
        headers = {"content-type": "application/json", "x-request-id": f"order-{order.number}"}
        try:
            async with (
                asyncio.timeout(HANG_SECONDS),
                self._http.request(method, url, headers=headers, **options) as reply,
            ):
                return reader.read(order.api, await reply.read())
        except TimeoutError:
            return None


async def _logged_attempts(gateway, order):
    line = re.compile(rf" request_id=order-{order.number} .* attempts=(\d+)")

    def find():
        return next(filter(None, map(line.search, reversed(gateway.lines))), None)

    await until(lambda: find() or gateway.process.returncode is not None)
    return int(found[1]) if (found := find()) else 0


def _following(previous, question):
    results = [{"type": "function_call_output", "call_id": call.id, "output": "Done."} for call in previous.calls]
    return {"previous_response_id": previous.id, "input": [*results, {"role": "user", "content": question}]}
