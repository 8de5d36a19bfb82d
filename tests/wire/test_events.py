import json

import pytest

from gateway.wire.events import Event


@pytest.mark.parametrize(
    ("payload", "keeps_bytes"),
    [
        ('{"a":1.50,"usage":{"n":1}}', True),
        ('{"a":",\\"usage\\":{}}","usage":{"n":1}}', True),
        ('{"a":1,"usage":{"n":1},"b":2}', False),
        ('{"a":1,"usage":{"n":1,"usage":{"n":2}}}', False),
        ('{"usage":{"n":1},"b":{"c":1,"usage":{"n":2}}}', False),
        ('{"a":1,"usage":{"n":1,"details":{"m":2}}}', False),
        ('{"a": 1, "usage": {"n": 1}}', False),
    ],
)
def test_usage_is_cut_from_the_engines_bytes_only_where_that_is_safe(payload, keeps_bytes):
    event = Event(f"data: {payload}".encode(), json.loads(payload))
    event.drop_usage()
    assert "usage" not in event.data
    assert (json.loads(event.raw[6:]) == event.data) if keeps_bytes else event.raw is None
