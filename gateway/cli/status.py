"""llm-gateway status."""

import argparse
import json
import os
import time
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import httpx

from gateway.cli.terminal import Problem, table
from gateway.telemetry.endings import RESULTS
from gateway.telemetry.usage import AMOUNTS
from gateway.text import printable, span

KEY_VARIABLE = "LLM_GATEWAY_ADMIN_KEY"
SHOWN_INCIDENTS = 10
SHOWN_ACCOUNTS = 10
SHOWN_EXCERPT_CHARS = 40

Json = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"The admin key, if one is set, is read from {KEY_VARIABLE}."
    parser.add_argument("--url", default="http://127.0.0.1:8080", help="the gateway (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the status and every incident as JSON")
    parser.add_argument("--check", action="store_true", help="print only the top line; exit with 1 unless all is well")


def run(args: argparse.Namespace) -> int:
    root = args.url.rstrip("/").removesuffix("/v1").removesuffix("/ui")
    root = root if "://" in root else f"http://{root}"
    status = _get(f"{root}/admin/status", "headline") | _get(f"{root}/admin/incidents", "incidents")
    if args.json:
        print(json.dumps(status, indent=2))
    else:
        print(_top_line(status) if args.check else "\n\n".join(_sections(status)))
    return int(args.check and not status["ok"])


def _get(url: str, expected: str) -> Json:
    key = os.fsencode(os.environ.get(KEY_VARIABLE, "").strip())
    try:
        # A proxy named in the environment would look for this machine's gateway on its own loopback.
        direct = httpx.URL(url).host in ("localhost", "127.0.0.1", "::1")
        headers = {b"authorization": b"Bearer " + key} if key else {}
        response = httpx.get(url, headers=headers, timeout=10, trust_env=not direct)
        body: Json = response.json()
        if response.status_code in (401, 403):
            raise Problem(f"{printable(body['error']['message'])} This command reads the key from {KEY_VARIABLE}.")
        body[expected]
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Problem(
            f"cannot reach the gateway ({type(error).__name__}); is it running, and is --url right?"
        ) from None
    except (ValueError, LookupError, TypeError):
        raise Problem("what answers at --url is not llm-gateway") from None
    return body


def _top_line(status: Json) -> str:
    return printable("; ".join([status["headline"], *status["problems"][1:]]) + ".")


def _sections(status: Json) -> Iterator[str]:
    now = status["time"]
    yield _top_line(status)
    heading = ("BACKEND", "ENGINE", "MODEL", "STATE", "FOR", "LOAD", "TOK/S", "TRIPS", "CANARY IN", "REASON")
    yield table(heading, (row for backend in status["backends"] for row in _backend_rows(backend, now)))
    if advised := [backend for backend in status["backends"] if backend["advice"]]:
        yield "\n".join(printable(f"Note: {backend['name']}: {backend['advice']}") for backend in advised)
    if served := [model for model in status["models"] if any(model["results"].values())]:
        rows = ((model["name"], *(model["results"][result] for result in RESULTS)) for model in served)
        yield table(("LAST 5 MINUTES", *map(_heading, RESULTS)), rows)
    if usage := status.get("usage", [])[:SHOWN_ACCOUNTS]:
        columns = ("key", "model", *AMOUNTS)
        yield table(list(map(_heading, columns)), map(itemgetter(*columns), usage))
    if waiting := [(queue["model"], queue["depth"]) for queue in status["queues"] if queue["depth"]]:
        yield table(("QUEUE", "WAITING"), waiting)
    if reload := status["reload"]:
        yield printable(f"Last reload, {span(now - reload['time'])} ago: {reload['error'] or 'ok'}")
    if status["shared_state"] != "local":
        yield f"Shared state: {status['shared_state']}. Gateways: {len(status['gateways'])}."
    if incidents := status["incidents"][:SHOWN_INCIDENTS]:
        yield table(
            ("TIME", "INCIDENT", "BACKEND", "MODEL", "REQUEST", "ENDED", "DETAIL"), map(_incident_row, incidents)
        )


def _heading(field: str) -> str:
    return field.replace("_", " ").upper()


def _backend_rows(backend: Json, now: float) -> Iterator[Sequence[object]]:
    engine = " ".join(filter(None, (backend["engine"], backend["version"])))
    load = (
        f"{backend['in_flight']}/{backend['max_concurrency']}" if backend["max_concurrency"] else backend["in_flight"]
    )
    for replica in backend["replicas"] or [backend]:
        canary = replica.get("next_canary")
        own = "suspect" if replica.get("suspect") else replica["state"]
        states = dict.fromkeys(
            [own, "silent" if backend["silent_since"] else own, backend["state"], backend["probe"]["state"]]
        )
        state = ", ".join(each for each in states if each != "healthy") or "healthy"
        yield (
            *(backend["name"], engine, replica.get("model"), state, span(now - replica["since"])),
            *(load, backend["tokens_per_second"], replica.get("recent_trips"), canary and span(canary - now)),
            backend["cure"]["gave_up"] or backend["cure"]["doing"] or replica["reason"],
        )


def _incident_row(incident: Json) -> Sequence[object]:
    excerpt = f": {incident['excerpt'][:SHOWN_EXCERPT_CHARS]!r}" if incident["excerpt"] else ""
    moment = time.strftime("%H:%M:%S", time.localtime(incident["time"]))
    facts = (incident[key] for key in ("kind", "backend", "model", "request_id", "outcome"))
    return (moment, *facts, incident["message"] + excerpt)
