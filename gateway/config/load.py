"""From a file and `--backend` URLs to a `Config`."""

import os
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from gateway.config.explain import explain
from gateway.config.migrate import migrate
from gateway.config.reload import listed_digests
from gateway.config.schema import Config

MAX_FILE_BYTES = 4 * 2**20
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
# What pasting brings along. The parser often stumbles on a later line, and cannot say why.
_STRAYS = {
    r"^```": "this is a Markdown fence; delete it",
    r"^ *\t[ \t]*[^#\s]": "this line is indented with a tab; use spaces",
    r"^[^#]*[^\S \t]": "this line holds a no-break or other special space; type a plain one",
}


class ConfigError(Exception):
    """A mistake in the config. The message names the file, the key and the likely fix, and holds no secret."""

    def __init__(self, message: str, listed_keys: frozenset[str] | None = None) -> None:
        super().__init__(message)
        self.listed_keys = listed_keys
        """The digests of the keys that the file lists, if it could be read that far."""


def load_config(path: str | os.PathLike[str] | None = None, *, backends: Sequence[str] = ()) -> Config:
    """Read a YAML file, add a backend for each URL in `backends`, and check the result."""
    listed_keys = None
    try:
        content = _read(Path(path)) if path is not None else b""
        try:
            data = _parse(content)
        except _Problems:
            listed_keys = _keys_in_spite_of_mistakes(content)
            raise
        problems: list[str] = []
        data = _substitute(data, (), problems)
        listed_keys = listed_digests(data)
        if problems:
            raise _Problems(*problems)
        migrate(data)
        return Config.model_validate(_with_backends(data, backends))
    except ValidationError as error:
        found = explain(error)
    except _Problems as error:
        found = list(error.args)
    except RecursionError:
        found = ["the file is nested too deeply, or an alias refers to itself"]
    source = os.fspath(path) if path is not None else "--backend"
    raise ConfigError("\n".join(f"{source}: {problem}" for problem in found), listed_keys)


class _Problems(Exception):
    pass


class _Loader(yaml.CSafeLoader):
    """Refuses a repeated key, and reads every key as text so that a backend may be called `1` or `no`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag.endswith(":merge"):
                continue
            key.tag = "tag:yaml.org,2002:str"
            line = key.start_mark.line + 1 if key.start_mark else 0
            if key.value in seen:
                raise _Problems(f"line {line}: duplicate key {key.value!r}, first on line {seen[key.value]}; keep one")
            seen[key.value] = line
        return super().construct_mapping(node, deep)


class _LenientLoader(yaml.CBaseLoader):
    """Reads every value as text, and gives each key a list of all that it was set to."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        values: dict[Hashable, Any] = {}
        for key, value in node.value:
            values.setdefault(str(key.value), []).append(self.construct_object(value, deep))
        return values


def _keys_in_spite_of_mistakes(content: bytes) -> frozenset[str] | None:
    """A repeated heading or a bad date refuses a file, but leaves no doubt about which keys it lists."""
    try:
        data = yaml.load(content, _LenientLoader)
    except yaml.YAMLError:
        return None
    return listed_digests(_substitute(data, (), [])) if isinstance(data, dict) else None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _Problems(f"cannot read the file: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise _Problems(f"the file is larger than {MAX_FILE_BYTES // 2**20} MB; is it the right one?")
    return content


def _parse(content: bytes) -> dict[str, Any]:
    try:
        data = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        raise _Problems(_syntax_problem(error, content)) from None
    except yaml.YAMLError:
        raise _Problems("the file is not UTF-8 text, or holds control characters; save it as UTF-8") from None
    except ValueError:
        raise _Problems("a value looks like a date or number but is not one; put it in quotes") from None
    if not isinstance(data, dict | None):
        raise _Problems("the file must hold keys and values, starting with `backends:`")
    return data or {}


def _syntax_problem(error: yaml.MarkedYAMLError, content: bytes) -> str:
    last = error.problem_mark.line + 1 if error.problem_mark else 1
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines()[:last], 1):
        for pattern, advice in _STRAYS.items():
            if re.search(pattern, line):
                return f"line {number}: not valid YAML: {advice}"
    # The library's own text quotes the line, and a tag or alias may be an unquoted secret.
    problem = re.sub(r"'[^']{2,}'", "...", error.problem or "")
    advice = "check the indentation, and quote values that hold ${...} or start with a symbol"
    return f"line {last}: not valid YAML: {problem}; {advice}"


def _substitute(value: Any, where: tuple[str, ...], problems: list[str]) -> Any:
    """Variables are filled in after parsing, so that a secret's characters are never read as YAML."""

    def lookup(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            problems.append(f"{'.'.join(where)}: the variable {name} is not set; set it, or write ${{{name}:-default}}")
        return os.environ.get(name, "")

    if isinstance(value, dict):
        return {key: _substitute(item, (*where, str(key)), problems) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, where, problems) for item in value]
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def _with_backends(data: dict[str, Any], urls: Sequence[str]) -> dict[str, Any]:
    backends = data.get("backends") or {}
    if not urls or not isinstance(backends, dict):
        return data
    for url in urls:
        # The name is public, so it leaves out the scheme and any password.
        name = url.split("://")[-1].split("?")[0].rpartition("@")[2].rstrip("/").removesuffix("/v1") or "backend"
        if name in backends:
            raise _Problems(f"the backend {name} is named twice; keep one")
        backends[name] = {"url": url}
    return {**data, "backends": backends}
