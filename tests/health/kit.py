from gateway.health import canary, copy_test
from tests.harness import is_canary

_CANARY_LIMITS = (canary.TOKENS, canary.ROUTINE_TOKENS, canary.TOOL_TOKENS, copy_test.TOKENS)


def from_a_client(body):
    """For `fail(..., when=)`, which sees no headers."""
    return body.get("max_tokens") not in _CANARY_LIMITS


def canaries(engine):
    return [record for record in engine.requests if is_canary(record)]


async def check(rig, name="a"):
    return (await rig.send("POST", f"/admin/backends/{name}/check")).body
