"""The fleets and the traffic. They were fixed before the policy was tuned, on seeds 1 to 3."""

import math
from random import Random
from typing import NamedTuple


class Box(NamedTuple):
    tokens_per_second: float
    slots: int
    batch_slowdown: float
    """Each further running request slows all of them by this fraction."""
    prefill_tokens_per_second: float

    @property
    def throughput(self) -> float:
        """Tokens a second with every slot decoding."""
        return self.slots * self.tokens_per_second / (1 + self.batch_slowdown * (self.slots - 1))


FLEETS = {
    "mixed": (Box(12, 4, 0.10, 600), Box(25, 8, 0.06, 1500), Box(45, 16, 0.04, 3000), Box(98, 32, 0.02, 8000)),
    "uniform": (Box(45, 16, 0.04, 3000),) * 4,
}
LOADS = {"light": 0.2, "moderate": 0.5, "heavy": 0.8}
"""Answer tokens asked for, as a fraction of the fleet's throughput. Reading prompts comes on top."""

SECONDS = 900
CHARS_PER_TOKEN = 4
CACHED_TOKENS_PER_SLOT = 16_000
SYSTEM_PROMPT_CHARS = 2000
MAX_TURNS = 8
QUESTION_CHARS = (100, 800)
DOCUMENT_CHARS = (8000, 40_000)
WITH_DOCUMENT = 0.3
UNSTREAMED = 0.2
MEDIAN_ANSWER_TOKENS = 200
ANSWER_SPREAD = 0.6
MEAN_THINKING_SECONDS = 15
MEASUREMENT_NOISE = 0.1


class Turn(NamedTuple):
    question: str
    answer_tokens: int
    thinking_seconds: float
    """How long after its answer the next question comes."""


class Conversation(NamedTuple):
    start: float
    system: str
    turns: list[Turn]
    streamed: bool


def text(random: Random, chars: int) -> str:
    return random.randbytes(chars // 2).hex()


def traffic(fleet: tuple[Box, ...], load: float, seed: int, seconds: float = SECONDS) -> list[Conversation]:
    """Conversations that begin at random, and all share one system prompt."""
    random = Random(seed)
    tokens_each = MEDIAN_ANSWER_TOKENS * math.exp(ANSWER_SPREAD**2 / 2) * (1 + MAX_TURNS) / 2
    rate = load * sum(box.throughput for box in fleet) / tokens_each
    system, conversations, now = text(random, SYSTEM_PROMPT_CHARS), [], 0.0
    while (now := now + random.expovariate(rate)) < seconds:
        document = random.randint(*DOCUMENT_CHARS) if random.random() < WITH_DOCUMENT else 0
        turns = [
            Turn(
                text(random, random.randint(*QUESTION_CHARS) + (0 if index else document)),
                math.ceil(random.lognormvariate(math.log(MEDIAN_ANSWER_TOKENS), ANSWER_SPREAD)),
                random.expovariate(1 / MEAN_THINKING_SECONDS),
            )
            for index in range(random.randint(1, MAX_TURNS))
        ]
        conversations.append(Conversation(now, system, turns, random.random() >= UNSTREAMED))
    return conversations
