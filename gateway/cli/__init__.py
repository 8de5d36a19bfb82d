"""The commands. Each is a module with `add_arguments` and `run`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from gateway.cli.terminal import Problem

COMMANDS = {
    "serve": "serve one address in front of your engines",
    "demo": "serve in front of three simulated engines, and show a rescue",
    "check": "validate the config, reach each backend and run a canary",
    "key": "make a client's key, and print its line for the config",
    "status": "show a running gateway's backends and incidents",
    "scan": "run the guard over saved output",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names and excerpts may be in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="llm-gateway", description="One OpenAI-compatible address in front of vLLM, SGLang and llm-scaler."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('llm-gateway')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        if name in argv[:1]:  # the others' imports would slow this one's start
            module = import_module(f"gateway.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv or ["--help"])
    try:
        return int(args.run(args))
    except Problem as problem:
        print(f"llm-gateway: {problem}", file=sys.stderr)
        return problem.exit_code
    except KeyboardInterrupt:
        return 130
