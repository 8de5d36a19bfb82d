"""One request's decoding loop, and the moment at which its fault strikes."""

import asyncio
import math
import time
from itertools import count, islice

from aiohttp import web

from gateway.simulator import faults
from gateway.simulator.apis import Api
from gateway.simulator.choice import Choice
from gateway.simulator.refusals import Refusal
from gateway.simulator.reply import Reply, json_response
from gateway.simulator.scheduler import Scheduler
from gateway.simulator.slips import EndlessThought, Slip

_CUT_JSON = b'{"id":"broken","choices":[{"index":0,"text":"'
_FILLER = b"x" * 16_384


class Generation:
    """Runs as a task of its own, since some engines go on after their client has left."""

    def __init__(self, api: Api, reply: Reply, scheduler: Scheduler, fault: faults.TokenFault | None) -> None:
        self._api = api
        self.record = api.record
        self._reply = reply
        self._scheduler = scheduler
        self._fault = fault
        self._active = list(api.choices)
        self._opened = False
        self._interval = api.settings.stream_interval
        self.task = asyncio.create_task(self._run())

    async def respond(self) -> web.StreamResponse:
        try:
            await asyncio.wait([self.task])
        except asyncio.CancelledError:
            if not self.task.done() and not self.task.cancelling():
                self.record.disconnected = True
                self._stop_after(self._api.settings.seconds_to_stop(streamed=self._api.streamed))
            raise
        if not self.task.cancelled():
            return self.task.result()
        await self._open()
        for choice in tuple(self._active):
            await self._finish(choice, "abort")
        return await self._close()

    def _stop_after(self, seconds: float) -> None:
        if not seconds:
            self.task.cancel()
        elif seconds < math.inf:
            timer = asyncio.get_running_loop().call_later(seconds, self.task.cancel)
            self.task.add_done_callback(lambda _: timer.cancel())

    def abort(self, id_prefix: str) -> None:
        if self.record.disconnected and self._api.settings.has("ignores_disconnect"):
            return
        for choice in self._active:
            if choice.id.startswith(id_prefix):
                choice.aborted = self.record.aborted = True
        if self._active and all(choice.aborted for choice in self._active):
            self.task.cancel()

    async def _run(self) -> web.StreamResponse:
        if self._api.streamed and self._api.vllm:
            await self._reply.send_headers()  # SGLang's wait for the first output
        if self._api.settings.has("holds_requests_asleep"):
            await self._scheduler.awake()
        async with self._scheduler.slot():
            for prompt in self._api.prompts:
                self.record.cached_tokens += await self._scheduler.prefill(prompt)
            due = await self._scheduler.step(time.monotonic())
            await self._open()
            for steps in count(1):
                for choice in tuple(self._active):
                    if self._fault and (ending := await self._strike_if_due(self._fault, choice)) is not None:
                        return ending
                    if not choice.finish:
                        await self._decode(choice)
                if not self._active:
                    break
                if steps % self._interval == 0:
                    await self._flush()
                    due = await self._scheduler.step(due)
        self.record.finished = not self.record.aborted
        return await self._close()

    async def _open(self) -> None:
        if self._api.streamed and not self._opened:
            self._opened = True
            await self._send(self._api.opening())

    async def _send(self, frames: list[bytes]) -> None:
        if self._interval > 1:
            self._reply.queue(frames)
        else:
            await self._reply.write(frames)

    async def _flush(self) -> None:
        if self._api.streamed and self._interval > 1:
            await self._reply.write()

    async def _decode(self, choice: Choice) -> None:
        if choice.aborted or choice.at_end:
            await self._finish(choice, "abort" if choice.aborted else choice.natural_finish)
            return
        token = choice.advance()
        self.record.generated += 1
        if token.hidden or (token.channel == "reasoning" and self._api.hides_reasoning):
            return
        self._api.add(choice, token)
        word = self._api.token
        # A fault that is still to come needs its turn between the last token and the finish.
        if choice.at_limit and (self._fault is None or isinstance(self._fault, faults.Degeneration)):
            choice.finish = "length"
            self._active.remove(choice)
            word = self._api.last_token
        if self._api.streamed:
            await self._send(word(choice, token))

    async def _finish(self, choice: Choice, reason: str) -> None:
        choice.finish = reason
        self._active.remove(choice)
        if self._api.streamed:
            await self._send(self._api.finish(choice))

    async def _close(self) -> web.StreamResponse:
        if not self._api.streamed:
            return json_response(self._api.whole())
        await self._reply.write(self._api.closing())
        return self._reply.response

    async def _strike_if_due(self, fault: faults.TokenFault, choice: Choice) -> web.StreamResponse | None:
        """Returns the response if the fault has ended it."""
        head_start = choice.prompt.answered if isinstance(fault, faults.StubbornLoop) else 0
        if head_start + self.record.generated < fault.at and not (choice.at_end and len(self._active) == 1):
            return None
        await self._flush()
        self._fault = None
        if isinstance(fault, EndlessThought) and choice.channel != "reasoning":
            return None
        self.record.fault = fault
        match fault:
            case faults.Degeneration():
                choice.follow(islice(fault.tokens(choice.channel), max(head_start - fault.at, 0), None))
                choice.dictated_finish = fault.finish if isinstance(fault, faults.Replace) else None
            case faults.Damage():
                choice.follow(iter(fault.spoil(choice.remaining())))
            case Slip():
                choice.follow(iter(fault.spoil(choice.remaining(), self._api.streamed)))
                choice.dictated_finish = fault.finish
            case faults.Finish():
                await self._finish(choice, fault.reason)
            case faults.Pause():
                await fault.until.wait()
            case faults.Stall():
                await asyncio.Event().wait()
            case faults.BrokenFrame() if self._api.streamed:
                await self._reply.write([b"data: %b\n\n" % _CUT_JSON])
                if not choice.at_end:
                    choice.advance()
                    self.record.generated += 1
            case _:
                return await self._end_badly(fault)
        return None

    async def _end_badly(self, fault: faults.TokenFault) -> web.StreamResponse:
        api, reply = self._api, self._reply
        match fault:
            case faults.Drop():
                reply.cut()
            case faults.ErrorEvent():
                refusal = Refusal(fault.message, fault.code)
                if not api.streamed:
                    return json_response(refusal.body(api.settings.flavor), fault.code)
                await reply.write(api.error(refusal))
            case faults.SilentEnd() if not api.streamed:
                return json_response(api.whole())
            case faults.BrokenFrame():
                await reply.write([_CUT_JSON])
            case faults.EndlessLine():
                await reply.write([b"data: " + _CUT_JSON if api.streamed else _CUT_JSON])
                while reply.connected:
                    await reply.write([_FILLER])
                    await asyncio.sleep(0)
        return reply.response
