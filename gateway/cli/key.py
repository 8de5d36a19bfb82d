"""llm-gateway key."""

import argparse
import json
import re
import secrets

from gateway.config.schema import MAX_NAME_CHARS, digest_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=_name, metavar="NAME", help="who or what will use it, as logs and usage show it")


def run(args: argparse.Namespace) -> int:
    secret = f"sk-{secrets.token_hex(24)}"
    name = args.name if re.fullmatch(r"\w[\w.@-]*", args.name) else json.dumps(args.name, ensure_ascii=False)
    print(f"The key, which is stored nowhere:\n\n{secret}\n\nIts line in the config:\n")
    print(f'auth:\n  keys:\n    {name}: {{sha256: "{digest_of(secret)}"}}')
    return 0


def _name(text: str) -> str:
    if not (text.isprintable() and 0 < len(text) <= MAX_NAME_CHARS):
        raise argparse.ArgumentTypeError(f"must be one line of 1 to {MAX_NAME_CHARS} characters")
    return text
