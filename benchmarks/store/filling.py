"""A month of a busy team, written through the store's own code."""

import random
import time

from gateway.store import Retention, Story
from gateway.store.batch import Batch
from gateway.store.database import Database
from gateway.telemetry import Place, incidents

DAYS = 29
KEYS = 20
MODELS = 3
BACKENDS = 4
BATCH_REQUESTS = 50_000


def fill(path, requests):
    """One request in fifty has an incident. Gives the id of one that is halfway through."""
    choices, database, began = random.Random(1), Database(path), time.time() - DAYS * 86_400
    database.open(Retention())
    for first in range(0, requests, BATCH_REQUESTS):
        batch = Batch()
        for number in range(first, min(first + BATCH_REQUESTS, requests)):
            story = _add(batch, choices, began + DAYS * 86_400 * number / requests, troubled=number % 50 == 0)
            if number == requests // 2:
                halfway = story.id
        database.write(batch, Retention())
        assert database.problem is None, database.problem
    database.close()
    print(f"{requests:,} requests take {path.stat().st_size / 2**20:.0f} MB", flush=True)
    return halfway


def _add(batch, choices, when, troubled):
    key, model = f"key-{choices.randrange(KEYS)}", f"model-{choices.randrange(MODELS)}"
    backend = f"engine-{choices.randrange(BACKENDS)}"
    attempts = f'[["{backend}","{model}","ok",12.345,0.678,456]]'
    figures = 12.351, 0.002, 0.684, 23_456, 20_480, 456
    request_id = choices.randbytes(16).hex()
    story = Story(request_id, when, key, model, "/v1/chat/completions", "ok", None, *figures, "stop", "", attempts)
    batch.add_request(story)
    batch.add_usage(when, "one run", story)
    batch.count(when, "answers", "rescued" if troubled else "whole")
    batch.count(when, "tokens", key, story.prompt_tokens + story.completion_tokens)
    batch.count(when, "paced_tokens", backend, story.completion_tokens)
    batch.count(when, "paced_seconds", backend, 11.667)
    if troubled:
        place = Place(backend, "vllm", None, model, model)
        batch.add_incident(incidents.incident("flood", place, "degenerated", request_id=request_id, time=when))
    return story
