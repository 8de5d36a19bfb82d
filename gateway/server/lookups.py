"""The routes under /admin that ask what happened."""

import csv
import io
import time
from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.server.service import Service
from gateway.state.local import MAX_ENTRIES
from gateway.store import day_of, queries
from gateway.telemetry import plots
from gateway.telemetry.incidents import Incident, is_short_id, matching
from gateway.telemetry.usage import ACCOUNT, AMOUNTS
from gateway.threads import in_thread

NO_STORE = {"cache-control": "no-store"}

_USAGE_PARAMETERS = ("from", "to", "key", "model", "format")


def lookup_routes(service: Service) -> APIRouter:
    router, store, usage = APIRouter(), service.store, service.telemetry.usage

    def answer(document: Json) -> JSONResponse:
        """While there is a `problem`, figures may be missing."""
        return JSONResponse(document | {"gateway": service.state.gateway_id, "problem": store.problem}, 200, NO_STORE)

    async def find_incidents(limit: int, backend: str | None, model: str | None, request: str | None) -> list[Incident]:
        """The journal has the latest of every gateway, and the file has this gateway's older ones."""
        latest = await service.state.entries()
        if backend is model is request is None:
            return latest[:limit]
        by_prefix = is_short_id(request or "")
        older = await store.read(lambda db: queries.incidents(db, limit, 0, backend, model, request, by_prefix))
        found = matching({each["id"]: each for each in (*older, *latest)}.values(), backend, model, request)
        return sorted(found, key=lambda each: each["time"], reverse=True)[:limit]

    @router.get("/incidents")
    async def get_incidents(
        backend: str | None = None, model: str | None = None, request_id: str | None = None, limit: int = MAX_ENTRIES
    ) -> Response:
        limit = min(max(limit, 0), MAX_ENTRIES)
        found = await find_incidents(limit, backend, model, request_id)
        return JSONResponse({"incidents": found}, headers=NO_STORE)

    @router.get("/requests/{request_id:path}")
    async def get_request(request_id: str) -> Response:
        stories = await store.read(partial(queries.stories, request_id=request_id))
        if not stories and is_short_id(request_id):
            whole_ids = set(await store.read(partial(queries.first_and_last_ids, prefix=request_id)))
            if len(whole_ids) == 1:
                stories = await store.read(partial(queries.stories, request_id=whole_ids.pop()))
        if not stories:
            raise Refusal(Cause.NOT_FOUND, _why_no_story(service, request_id))
        latest, *earlier = sorted(stories, key=lambda story: story["time"], reverse=True)
        incidents = await find_incidents(MAX_ENTRIES, None, None, latest["id"])
        own = [each for each in incidents if each["request_id"] == latest["id"]]
        return answer(latest | {"incidents": own, "earlier": earlier})

    @router.get("/history")
    async def get_history(span: plots.Span = "day") -> Response:
        return answer(await plots.history(store, span, time.time()))

    @router.get("/usage")
    async def get_usage(
        request: Request,
        first: Annotated[date | None, Query(alias="from")] = None,
        last: Annotated[date | None, Query(alias="to")] = None,
        key: str | None = None,
        model: str | None = None,
        form: Annotated[Literal["json", "csv"] | None, Query(alias="format")] = None,
    ) -> Response:
        # A mistyped `from` would pass a month's figures off as a week's.
        if unknown := request.query_params.keys() - set(_USAGE_PARAMETERS):
            problem = f"There is no parameter {min(unknown)[:200]!r}. There are {', '.join(_USAGE_PARAMETERS)}."
            raise Refusal(Cause.INVALID_REQUEST, problem)
        if first and last and first > last:
            raise Refusal(Cause.INVALID_REQUEST, "`from` is later than `to`.", "from")
        first_day, last_day = max(str(first or ""), usage.first_day), str(last or day_of(time.time()))
        if last_day < usage.first_day:  # No rows would pass for no use.
            raise Refusal(Cause.INVALID_REQUEST, f"Usage is kept only from {usage.first_day} (state.keep_days).", "to")
        rows = await usage.by_day(first_day, last_day)
        rows = [row for row in rows if key in (None, row["key"]) and model in (None, row["model"])]
        gap = "Redis is not answering, so other gateways are left out" if service.state.mode == "degraded" else None
        gap = store.problem or gap
        if form == "csv" or (form is None and "text/csv" in request.headers.get("accept", "")):
            headers = {"content-disposition": f'attachment; filename="usage-{first_day}-{last_day}.csv"'}
            headers |= {"x-gateway-incomplete": "true"} if gap else {}
            return Response(await in_thread(partial(as_csv, rows)), media_type="text/csv", headers=NO_STORE | headers)
        document = {"from": first_day, "to": last_day, "usage": rows, "problem": gap}
        return Response(orjson.dumps(document), media_type="application/json", headers=NO_STORE)

    return router


def _why_no_story(service: Service, request_id: str) -> str:
    reasons = [f"A request is recorded when it ends, and kept for {service.store.retention.days:g} days."]
    if service.state.mode != "local":
        reasons.append("Each gateway records only its own.")
    if problem := service.store.problem:
        reasons.append(f"Records may be missing, since {problem}.")
    return " ".join([f"This gateway has no record of the request {request_id[:200]!r}.", *reasons])


def as_csv(rows: Sequence[Json]) -> bytes:
    writer = csv.DictWriter(page := io.StringIO(), (*ACCOUNT, *AMOUNTS), quoting=csv.QUOTE_NONNUMERIC)
    page.write(",".join(writer.fieldnames) + "\r\n")
    writer.writerows(row | {name: _as_text(row[name]) for name in ("key", "model")} for row in rows)
    text = page.getvalue()
    # Without a byte order mark, Excel reads the file in the machine's own code page.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")


def _as_text(name: str) -> str:
    """A spreadsheet runs a cell such as `=cmd` and rewrites one such as `007`, even in quotes, but not after a `'`."""
    return name if name[:1].isalpha() or name.startswith("/") else f"'{name}"
