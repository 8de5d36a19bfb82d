"""llm-gateway check."""

import argparse
import asyncio
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from gateway.cli import source
from gateway.cli.source import Source
from gateway.cli.terminal import Problem, table
from gateway.config import Config, ConfigError
from gateway.failure import Cause, Failure, Trait
from gateway.fleet import Backend, Replica
from gateway.fleet.catalog import Catalog
from gateway.fleet.discovery import Discovery
from gateway.fleet.standing import Result, Standing
from gateway.health import copy_test
from gateway.health.canary import Canary, CanarySender, examine
from gateway.health.probe import Probe
from gateway.state import state_for
from gateway.text import printable
from gateway.upstream import Client

PATIENCE_SECONDS = 60
"""The longest wait for a canary's first token. A person is waiting."""


@dataclass
class Report:
    rows: list[tuple[object, ...]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    copy_tests: list[str] = field(default_factory=list)
    """Some sound models cannot copy, so a failure is not a problem."""
    inconclusive: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser)
    parser.add_argument("--offline", action="store_true", help="only validate the config")


def run(args: argparse.Namespace) -> int:
    try:
        config = Source(args.config, args.backend).load()
        state_for(config)
    except ConfigError as error:
        raise Problem(str(error), exit_code=2) from None
    print("The config is valid.", flush=True)
    if args.offline:
        for missing in _missing_programs(config):  # The file may be meant for another machine.
            print(f"Note: {printable(missing)}")
        return 0
    report = asyncio.run(_check_fleet(config))
    heading = ("BACKEND", "REACHED", "KEY", "ENGINE", "VERSION", "SERVES", "CONTEXT", "TOK/S", "CANARY")
    print(f"\n{table(heading, report.rows)}\n")
    if report.copy_tests:
        print(*(f"Copy test: {printable(result)}" for result in report.copy_tests), "", sep="\n")
    for note in report.notes:
        print(f"Note: {printable(note)}\n")
    lines = [f"INCONCLUSIVE  {each}" for each in report.inconclusive] + [f"FAIL  {each}" for each in report.problems]
    print("\n".join(map(printable, lines)) or "All checks passed.")
    return 1 if report.problems else 0


async def _check_fleet(config: Config) -> Report:
    client, discovery, state = Client(), Discovery(), state_for(config)
    try:
        await asyncio.gather(discovery.look_up(config), state.start())
        backends = [Backend(name, *wanted) for name, wanted in discovery.wanted(config).items()]
        reports = await asyncio.gather(*(_check_backend(client, backend, config) for backend in backends))
    finally:
        await asyncio.gather(client.close(), state.close())
    problems = [problem for report in reports for problem in report.problems]
    problems += [
        f"{host} does not resolve; check its spelling, and that its Service has pods" for host in discovery.failing
    ]
    problems += _naming_mistakes(config, Catalog(backends, config))
    problems += _missing_programs(config)
    if state.mode == "degraded":
        problems.append("Redis is not answering; check redis.url")
    copy_tests = [result for report in reports for result in report.copy_tests]
    inconclusive = [each for report in reports for each in report.inconclusive]
    notes = [f"{backend.name}: {backend.load.advice}" for backend in backends if backend.load.advice]
    return Report([row for report in reports for row in report.rows], problems, copy_tests, inconclusive, notes)


async def _check_backend(client: Client, backend: Backend, config: Config) -> Report:
    found = await Probe(client, backend).run(config.timeouts.connect)
    if isinstance(found, Failure):
        reached = found.cause not in (Cause.UNREACHABLE, Cause.STALL)
        row = (backend.name, "yes" if reached else "no", "refused" if found.cause is Cause.MISCONFIGURED else None)
        advice = "" if reached else "; check the host and port, and that the engine has finished loading"
        return Report([(*row, *[None] * 6)], [f"{backend.name} at {backend.server.root} {found.message}{advice}"])
    backend.list_models(found.cards, found.engine, found.generates)
    backend.load.read_gauges(found.gauges)
    key = "accepted" if backend.config.api_key else "none"
    about = (backend.name, "yes", key, backend.server.engine.name, found.version)
    if found.asleep or not found.cards:
        report = Report([(*about, ", ".join(backend.replicas), None, None, None)])
        if found.asleep and backend.config.wakes:
            report.inconclusive.append(f"{backend.name} is asleep, and will be woken by a request")
        else:
            trouble = "is asleep; wake it" if found.asleep else "lists no models; load one"
            report.problems.append(f"{backend.name} {trouble}")
        return report
    report = Report()
    # One setting gives vLLM its routes to flush and to sleep.
    orders = found.engine.sleep if backend.config.sleep_after else found.engine.wake
    if backend.config.wakes and not (orders and found.flushes):
        needs = "vLLM needs VLLM_SERVER_DEV_MODE=1 and --enable-sleep-mode, and SGLang can only be woken"
        report.problems.append(f"{backend.name} has wake or sleep_after, but cannot sleep; {needs}")
    for name, replica in backend.replicas.items():
        # An adapter runs on its base model's weights, and loading one would evict another.
        sender = _sender(client, replica, config) if replica.may_be_checked and not replica.card.parent else None
        canaries = await _canaries(sender.chat) if sender and replica.generates is not False else []
        writes = bool(canaries) and not canaries[-1].refused
        if sender and not writes and replica.embeds is not False:
            canaries = await _canaries(sender.embedding)
        verdict, problem = _judge(canaries)
        pace = canaries[-1].attempt.token_seconds if canaries else None
        report.rows.append((*about, name, replica.card.context, pace and f"{1 / pace:.0f}", verdict))
        if problem:
            report.problems.append(f"{name} on {backend.name} {problem}")
        elif verdict is Result.INCONCLUSIVE:
            report.inconclusive.append(f"{name} on {backend.name} {canaries[-1].summary}")
        if sender and writes and config.health.copy_test and _answered(canaries[-1]):
            copied = await _copy_test(sender)
            report.copy_tests.append(f"{name} on {backend.name} {copied}")
            if copied.startswith("failed") and verdict is Result.PASSED:
                report.inconclusive.append(f"{name} on {backend.name} failed the copy test, as some sound models do")
    return report


def _missing_programs(config: Config) -> Iterator[str]:
    for name, backend in config.backends.items():
        if backend.restart and shutil.which(program := backend.restart[0]) is None:
            yield f"backends.{name}.restart: there is no program {program} that this user can run; give its full path"


def _sender(client: Client, replica: Replica, config: Config) -> CanarySender:
    settings = config.settings(Catalog((), config).public_name(replica))
    patience = min(settings.timeouts.first_token, settings.timeouts.stall, PATIENCE_SECONDS)
    return CanarySender(client, replica.target, replica.place(replica.card.name), settings, patience)


async def _canaries(send: Callable[[], Awaitable[Canary]]) -> list[Canary]:
    canaries: list[Canary] = []

    async def run(_: bool) -> Canary:
        canaries.append(await send())
        return canaries[-1]

    await examine(Standing(), run)
    return canaries


def _answered(canary: Canary) -> bool:
    return canary.attempt.failure is None or canary.attempt.tokens > 0


async def _copy_test(sender: CanarySender) -> str:
    canary = await sender.copy(copy_test.random_words())
    if canary.result is Result.FAILED:  # a sound model misses now and then
        canary = await sender.copy(copy_test.random_words())
    if canary.result is Result.FAILED:
        return f"failed twice: it {canary.summary}. If another replica of the model passes, this one is damaged"
    return "passed" if canary.result is Result.PASSED else f"could not be run: it {canary.summary}"


def _judge(canaries: Sequence[Canary]) -> tuple[str, str | None]:
    """The verdict, and the problem if there is one. One failure would not quarantine, but a person should know."""
    if failed := [canary for canary in canaries if canary.result is Result.FAILED]:
        count = f"failed {len(failed)} of {len(canaries)} canaries"
        return Result.FAILED, f"{count}: it {failed[-1].summary}; restart its engine"
    if not canaries or (last := canaries[-1]).refused:
        return "skipped", None
    failure = last.attempt.failure
    return last.result, last.summary if failure and not failure.has(Trait.HABIT) else None


def _naming_mistakes(config: Config, catalog: Catalog) -> Iterator[str]:
    served = sorted({replica.card.name for replicas in catalog.models.values() for replica in replicas})

    def advice(name: str) -> str:
        close = get_close_matches(name, served, n=1)
        return f"did you mean {close[0]}?" if close else f"the served names are: {', '.join(served) or 'none'}"

    for name, model in config.models.items():
        for alias in model.served_as or [name]:
            if alias not in served:
                yield f"models.{name}.served_as: no backend that answered serves {alias}; {advice(alias)}"
        for fallback in model.fallbacks:
            if fallback not in catalog.models:
                yield f"models.{name}.fallbacks: there is no model {fallback}; {advice(fallback)}"
    for name, key in config.auth.keys.items():
        for allowed in key.models or ():
            if allowed not in catalog.models:
                yield f"auth.keys.{name}.models: there is no model {allowed}; {advice(allowed)}"
