"""Gateways that share one engine and one state file, one after another."""

import sqlite3
from contextlib import asynccontextmanager, closing

import aiohttp

from gateway.app import Gateway
from gateway.cli import server
from tests.harness import Rig, config_for

SECRET = "the combination is 7-41-19"


@asynccontextmanager
async def gateway_on(path, engine, keep_days=30, **sections):
    """Its `reload` keeps the path, if it is given `**rig.sections`."""
    sections = {"state": {"path": path, "keep_days": keep_days}, "timeouts": {"shutdown": 0}} | sections
    sections["responses"] = {"keep_for": 600} | sections.get("responses", {})
    gateway = Gateway(config_for({"a": engine}, **sections))
    with server.listen("127.0.0.1", 0) as listener:
        async with server.serving(gateway, listener), aiohttp.ClientSession() as http:
            rig = Rig(server.url_of(listener), http, gateway, {"a": engine}, None)
            rig.sections = sections
            yield rig


async def story_status(gateway, got):
    return (await gateway.send("GET", f"/admin/requests/{got.headers['x-request-id']}")).status


async def response_status(gateway, got):
    return (await gateway.send("GET", f"/v1/responses/{got.body['id']}")).status


async def delete(gateway, got):
    async with gateway.http.delete(f"{gateway.url}/v1/responses/{got.body['id']}") as response:
        assert response.status == 200


async def requests_used(gateway):
    return sum(row["requests"] for row in (await gateway.get("/admin/usage"))["usage"])


async def problem_of(gateway):
    """The top line names it too."""
    status = await gateway.get("/admin/status")
    problem = status["store"]["problem"]
    assert problem is None or (problem in status["problems"] and not status["ok"])
    return problem


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def on_disk(path):
    """The bytes of the file, and of anything that SQLite keeps beside it."""
    found = b""
    for each in path.parent.iterdir():
        try:
            found += each.read_bytes()
        except FileNotFoundError:  # A journal lasts only as long as its write.
            continue
    return found
