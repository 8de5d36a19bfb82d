"""The copy test: random words three times over, then their start, which any sound model carries on. No I/O."""

import random
from collections.abc import Sequence
from itertools import pairwise

WORDS = 12
COPIES = 3
GIVEN = 3
"""How many words of the last copy the prompt holds."""
TOKENS = 16
PASS_MARK = 5
"""Of `WORDS`. Damage leaves almost none in order, while a sound, quantised model may slip and then go on."""

# Each is one token in most vocabularies.
COMMON_WORDS = """
air apple baby bag ball bank bed bird boat book box bread bridge car cat chair child city cloud coat corn cup desk dog
door dream egg eye face farm field fire fish floor flower food forest friend game garden glass gold grass hand hat
heart hill horse house ice iron island key king lake leaf letter light map market milk money moon music night oil
paper park pen plant rain ring river road rock room salt sand school sea ship shoe sky snow song star stone storm
street sugar sun table tea town train tree wall water wheel wind window winter wood
""".split()  # noqa: SIM905 - as a list it would take a hundred lines


def random_words() -> list[str]:
    return random.sample(COMMON_WORDS, WORDS)


def prompt(words: Sequence[str], nonce: str) -> str:
    return f"List {nonce}:\n {' '.join([*words] * COPIES + [*words[:GIVEN]])}"


def score(words: Sequence[str], text: str) -> int:
    """How many of the answer's first words follow the word that they should. A slip costs one or two, not the rest."""
    written = [words[GIVEN - 1], *text.split()[:WORDS]]
    return len(set(pairwise(written)) & set(pairwise([*words, words[0]])))
