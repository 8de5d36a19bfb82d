"""A reload never opens a gateway, and a key that was taken out stops."""

from hashlib import sha256

import pytest

from gateway import load_config

ANN, BOB, ADMIN = "secret-of-ann", "secret-of-bob", "secret-of-admin"
BOTH = f"auth:\n  admin_key: {ADMIN}\n  keys:\n    ann: {ANN}\n    bob: {BOB}\n"
ONLY_ANN = BOTH.replace(f"    bob: {BOB}\n", "")
TYPO = "gaurd: {}\n"


@pytest.fixture
async def after(start, tmp_path):
    """Saves the file with each ending in turn. Gives whether the last was taken, and who then comes in."""
    rig, path = await start("vllm"), tmp_path / "config.yaml"

    async def after(*endings):
        for ending in endings:
            path.write_text(f"backends:\n  a: {{url: '{rig.a.url}', api_key: {BOB}}}\n{ending}")
            await rig.gateway.reload(lambda: load_config(path))
        tries = {key: ("/v1/models", key) for key in (ANN, BOB)} | {ADMIN: ("/admin/incidents", ADMIN)}
        tries |= {"anyone": ("/v1/models", ""), "any admin": ("/admin/incidents", "")}
        got = {who: await rig.send("GET", route, headers={"x-api-key": key}) for who, (route, key) in tries.items()}
        return rig.service.last_reload.error is None, {who for who in got if got[who].status == 200}

    return after


@pytest.mark.parametrize(
    ("edited", "still_in"),
    [
        pytest.param("", set(), id="cut off before auth"),
        pytest.param("auth:\n", set(), id="cut off in auth"),
        pytest.param(f"auth:\n  admin_key: {ADMIN}\n  keys: {{}}\n", {ADMIN}, id="the last key is removed"),
        pytest.param(ONLY_ANN + TYPO, {ANN, ADMIN}, id="a typo elsewhere"),
        pytest.param(ONLY_ANN + "  opne: false\n", {ANN, ADMIN}, id="a typo in auth"),
        pytest.param(ONLY_ANN + "redis: {url: 'redis://127.0.0.1:9'}\n", {ANN, ADMIN}, id="needs a restart"),
        pytest.param(BOTH.replace(BOB, "short"), {ANN, ADMIN}, id="a bad new secret"),
        pytest.param(BOTH.replace(BOB, "${NOT_SET_ANYWHERE}"), {ANN, ADMIN}, id="an unset variable"),
        pytest.param(BOTH.replace(ADMIN, "another-admin-key") + TYPO, {ANN, BOB}, id="a new admin key"),
        pytest.param(ONLY_ANN.replace("auth", "atuh"), {ANN, ADMIN}, id="auth is misspelt"),
        pytest.param(
            BOTH.replace(BOB, f"{{sha256: {sha256(BOB.encode()).hexdigest()}}}") + TYPO, {ANN, BOB, ADMIN}, id="hashed"
        ),
        pytest.param(ONLY_ANN + "queue: {}\nqueue: {}\n", {ANN, ADMIN}, id="a repeated heading"),
        pytest.param(ONLY_ANN + "auth: {keys: {cy: secret-of-cyril}}\n", {ANN, ADMIN}, id="auth is repeated"),
        pytest.param(ONLY_ANN + "queue: {size: 2026-13-45}\n", {ANN, ADMIN}, id="a bad date"),
        pytest.param(BOTH + "[", {ANN, BOB, ADMIN}, id="not YAML"),
    ],
)
async def test_a_refused_file_lets_nobody_new_in_and_stops_the_keys_that_it_drops(after, edited, still_in):
    assert await after(BOTH, edited) == (False, still_in)
    assert await after(edited) == (False, still_in)
    assert await after("[") == (False, still_in)
    assert await after(BOTH) == (True, {ANN, BOB, ADMIN})


async def test_losing_the_only_admin_key_does_not_open_admin(after):
    assert await after(f"auth: {{admin_key: {ADMIN}}}", "") == (False, {ANN, BOB, "anyone"})


async def test_a_file_may_say_that_it_opens_the_gateway(after):
    assert await after(BOTH, "auth: {open: true}") == (True, {ANN, BOB, "anyone"})
