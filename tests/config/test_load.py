from pathlib import Path

import pytest
import yaml

from gateway import Config, ConfigError, load_config
from gateway.config.schema import Section

EXAMPLES = Path(__file__).parents[2] / "config"
SMALL = "backends:\n  a:\n    url: http://a:8000\n"


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "gateway.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, **options)

    return load


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_loads(path, monkeypatch):
    for name in ("ADMIN_KEY", "ANN_KEY", "BOB_KEY", "CI_KEY"):
        monkeypatch.setenv(name, f"the-secret-{name}")
    assert load_config(path).backends


def test_the_reference_has_every_key_at_its_default():
    def check(section, written):
        assert written.keys() == type(section).model_fields.keys()
        for key, value in section:
            if isinstance(value, Section) and written[key]:
                check(value, written[key])

    path = EXAMPLES / "reference.yaml"
    config, written = load_config(path), yaml.safe_load(path.read_bytes())
    check(config, written)
    check(config.backends["example"], written["backends"]["example"])
    check(config.models["example"], written["models"]["example"])
    bare = {"backends": {"example": {"url": "http://127.0.0.1:8000"}}, "models": {"example": {}}}
    assert config.model_dump() == Config.model_validate(bare).model_dump()


@pytest.mark.parametrize(
    "content",
    [
        SMALL.replace("\n", "\r\n"),
        b"\xef\xbb\xbf" + SMALL.encode(),
        SMALL.encode("utf-16"),
        SMALL.replace("8000", "8000/v1"),
        SMALL.replace("8000", "8000/v1/"),
        SMALL.replace("8000", "8000/"),
        SMALL + "guard:\n  # mode: observe\nmodels:\n",
        '{"backends": {"a": {"url": "http://a:8000"}}}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_config(load, content):
    assert load(content).model_dump() == load(SMALL).model_dump()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "backends: name each server"),
        ("- a", "must hold keys and values"),
        (SMALL + "gaurd: {}", "gaurd: unknown key; did you mean guard?"),
        (SMALL + "    max_concurency: 2", "backends.a.max_concurency: unknown key; did you mean max_concurrency?"),
        (SMALL + "stall: 5", "it belongs under timeouts"),
        (SMALL + "timeouts: {stall: 5s}", "timeouts.stall: must be a plain number"),
        (SMALL + "timeouts: {stall: 0}", "timeouts.stall: must be greater than 0"),
        (SMALL + "guard: {mode: off}", "guard.mode: must be 'enforce', 'observe' or 'disabled'"),
        (SMALL + "models: {m: {served_as: one}}", "models.m.served_as: must be a list"),
        (SMALL + "models: {m: {fallbacks: [m]}}", "m lists itself"),
        (SMALL + "models: {m: {aliases: claude}}", "models.m.aliases: must be a list"),
        (SMALL + "models: {m: {aliases: ['']}}", "models.m.aliases.0: "),
        (SMALL + "models: {m: {aliases: [n]}, n: {}}", "m.aliases has n, which already names n"),
        (SMALL + "models: {m: {aliases: [a*]}, n: {aliases: [a*]}}", "n.aliases has a*, which already names m"),
        (SMALL + "models:\n  m:\n    aliases: [*-mini]", "line 6: not valid YAML"),
        (SMALL + "models: {m: {defaults: [top_k]}}", "models.m.defaults: must hold `name: value` lines"),
        (SMALL + "models: {m: {defaults: {stream: true}}}", "models.m.defaults: takes sampling fields"),
        (SMALL + "models: {m: {defaults: {max_tokens: 4k}}}", "models.m.defaults: max_tokens must be a whole number"),
        (SMALL + "models: {m: {token_cap: 0}}", "models.m.token_cap: must be greater than 0"),
        (SMALL + "responses: {keep_for: 1h}", "responses.keep_for: must be a plain number"),
        (SMALL + "responses: {keep_for: -1}", "responses.keep_for: must be greater than or equal to 0"),
        (SMALL + "auth: {keys: {ann: a}}", "ann.key: must have at least 12 characters; `llm-gateway key NAME`"),
        (SMALL + "auth: {admin_key: a}", "admin_key: must have at least 12"),
        (SMALL + "auth: {keys: {ann: {models: [m]}}}", "ann: needs either key or sha256"),
        (SMALL + "auth: {keys: {ann: {sha256: abc}}}", "ann.sha256: must be 64 hexadecimal digits"),
        (SMALL + "auth: {keys: {a: a-long-secret}, metrics_key: a-long-secret}", "is used twice"),
        (SMALL + "media: {allowed_hosts: ['https://a.example/']}", "must be a host"),
        (
            SMALL + "auth: {keys: {a: {key: a-long-secret, requests_per_minute: 0}}}",
            "a.requests_per_minute: must be greater",
        ),
        (
            SMALL + "auth: {keys: {a: {key: a-long-secret, tokens_per_minute: 50k}}}",
            "a.tokens_per_minute: must be a plain whole",
        ),
        (SMALL + "auth: {keys: {a: {key: a-long-secret, tokens_per_min: 5}}}", "did you mean tokens_per_minute?"),
        (SMALL + "models: {m: {retry: {max_attempt: 2}}}", "did you mean max_attempts?"),
        (SMALL + "  a:\n    url: http://b", "line 4: duplicate key 'a', first on line 2"),
        (SMALL + "    api_key: ${NO_SUCH_VARIABLE}", "backends.a.api_key: the variable NO_SUCH_VARIABLE is not set"),
        (SMALL + "\tengine: vllm", "line 4: not valid YAML: this line is indented with a tab"),
        ("```yaml\n" + SMALL + "```", "line 1: not valid YAML: this is a Markdown fence"),
        (SMALL.replace("url: ", "url:\xa0") + "    weight: 2", "line 3: not valid YAML: this line holds a no-break"),
        ("# 5\xa0GB\n" + SMALL + "    api_key: @key", "line 5: not valid YAML: found character"),
        ("backends: {a: {url: 'a:8000'}}", "backends.a.url: is not a usable URL"),
        ("backends: {a: {url: 'http://256.1.1.1'}}", "backends.a.url: is not a usable URL"),
        ("backends: {a: 'http://a'}", "backends.a: must hold `key: value` lines"),
        (SMALL.encode() + b"# caf\xe9", "not UTF-8"),
        ("a: &a [*a]", "refers to itself"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_fix(load, content, said):
    with pytest.raises(ConfigError, match=r"gateway\.yaml: ") as raised:
        load(content)
    assert said in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        "backends: {a: {url: 'ftp://user:hunter2@a'}}",
        "backends: {a: {url: 'http://a', apikey: hunter2}}",
        "backends: {a: {url: 'http://a', api_key: [hunter2]}}",
        SMALL + "    api_key: *hunter2",
        SMALL + "    api_key: !hunter2",
        SMALL + '    api_key: "hunter2',
        SMALL + "auth: {keys: {x: hunter2, y: hunter2}}",
        SMALL + "auth: {keys: {x: hunter2hunter2, y: hunter2hunter2}}",
        SMALL + "auth: {keys: {x: {sha256: hunter2}}}",
        SMALL + "auth: {keys: [hunter2]}",
    ],
)
def test_no_error_quotes_a_secret(load, content):
    with pytest.raises(ConfigError) as raised:
        load(content)
    assert "hunter2" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: cannot read the file"):
        load_config(tmp_path / "absent.yaml")


def test_variables_fill_values_and_are_never_read_as_yaml(load, monkeypatch):
    monkeypatch.setenv("KEY", "a: #b\n")
    monkeypatch.setenv("CAP", "4")
    backend = load(SMALL + "    api_key: ${KEY}\n    max_concurrency: ${CAP}\n    weight: ${UNSET:-2}").backends["a"]
    assert (backend.api_key.get_secret_value(), backend.max_concurrency, backend.weight) == ("a: #b", 4, 2)
    assert "#b" not in repr(backend)


def test_backend_urls_need_no_file_and_are_named_without_their_password():
    config = load_config(backends=["http://user:hunter2@one:8000/v1", "https://two"])
    assert list(config.backends) == ["one:8000", "two"]
    with pytest.raises(ConfigError, match="named twice"):
        load_config(backends=["http://one:8000", "http://one:8000/v1"])


def test_a_model_overrides_a_heading_key_by_key(load):
    config = load(SMALL + "timeouts: {stall: 7, connect: 2}\nmodels: {m: {timeouts: {stall: 60}}}")
    assert (config.settings("m").timeouts.stall, config.settings("m").timeouts.connect) == (60, 2)
    assert config.settings("other").timeouts.stall == 7
