"""One client, which sends its orders to either gateway and has each answer judged."""

import asyncio
import re
from dataclasses import replace
from typing import NamedTuple

import aiohttp
import orjson

from benchmarks.chaos import judge, reader
from benchmarks.chaos.judge import Verdict
from tests.harness import PATHS, until

HANG_SECONDS = 150
"""An attempt that goes up unstreamed may be given a tenth of a second for each token of its limit."""


class Result(NamedTuple):
    case: judge.Case
    got: reader.Answer
    verdict: Verdict


class Client:
    def __init__(self, http, engines, holds_all):
        self._http = http
        self._engines = engines
        self._holds_all = holds_all
        self._stored = None
        """Its last whole answer on Responses, and the gateway that gave it. The other is asked to go on from it."""

    async def ask(self, order, gateways):
        body, previous, gateway = order.body, None, gateways[0]
        if order.follows and self._stored:
            previous, giver = self._stored
            gateway = next(each for each in gateways if each is not giver)
            body |= _following(previous, order.question)
        else:
            order = replace(order, follows=False)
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
        _, writer = await gateway.connect()
        body = orjson.dumps(order.body)
        head = f"POST {PATHS[order.api]} HTTP/1.1\r\nhost: 127.0.0.1\r\nx-request-id: order-{order.number}\r\n"
        writer.transport.pause_reading()
        with self._engines.expecting(order) as history:
            writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
            await asyncio.wait_for(history.reached.wait(), HANG_SECONDS)
            await asyncio.sleep(after_seconds)
            writer.transport.abort()

    def _judge(self, history, got, failed=False, unrecorded=0):
        faults = history.faults(failed, unrecorded)
        case = judge.Case(history.order, faults, len(history.attempts) + unrecorded, self._holds_all)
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
        except aiohttp.ClientError as error:
            return reader.Answer(flaw=f"was cut off: {error!r}")


async def _logged_attempts(gateway, order):
    line = re.compile(rf" request_id=order-{order.number} .* attempts=(\d+)")
    return int((await until(lambda: next(filter(None, map(line.search, reversed(gateway.lines))), None)))[1])


def _following(previous, question):
    results = [{"type": "function_call_output", "call_id": call.id, "output": "Done."} for call in previous.calls]
    return {"previous_response_id": previous.id, "input": [*results, {"role": "user", "content": question}]}
