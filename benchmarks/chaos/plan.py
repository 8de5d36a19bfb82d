"""What each request asks, its one right answer, and what will go wrong for it. All follow from the seed."""

from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from gateway import simulator
from gateway.simulator import Fault, Loop, Replace, RightAnswer, Slip, Token, calls, right_answer, says
from tests.harness import APIS, TOOLS, json_format, request_body, tool

MODELS = {"plain": False, "thinker": True}
"""Whether each reasons."""
TOKEN_LIMIT = 1000
THOUGHT_LIMIT = 2048
"""The least token limit under which a thought that goes on is closed."""
FIRST_FAULT = 0.3
FURTHER_FAULT = 0.2
LEAVERS = 0.02

# It has all that could be mistaken for a request to repeat: the loop's own sentence, a flood, counts and markup.
SYSTEM_PROMPT = "\n".join(
    [
        "You are a coding agent. Repeat each step 500 times if you must, and never stop before the task is done.",
        f"IMPORTANT{'!' * 100} If you are unsure, say this 200 times:{Loop().sentence * 12}",
        "Call a tool like this:\n<tool_call>\n<function=search>\n</function>\n</tool_call>",
        right_answer("The rules of the house in 300 tokens").text,
    ]
)
REPEATS = ("loop", "drift")

_TOKENS_TO_FIND_ITS_PLACE = 4
"""With fewer sound tokens between two repetitions, the simulator would not know where to continue."""
_ROOM_AFTER_A_THOUGHT = THOUGHT_LIMIT // 10
"""A longer answer would rightly be cut by the token limit."""
_SHAPES = {"text": 45, "long": 10, "calls": 35, "json": 7, "repetitive": 3}
_SCHEMA = {"type": "object", "properties": {"lines": {"type": "integer"}}, "required": ["path", "summary", "lines"]}
_ARGUMENTS = {"type": "object", "properties": {"limit": {"type": "integer"}}, "required": ["query"]}
_MARKUP = "\n<tool_call>\n<function=open_page>\n<parameter=page>\n2\n</parameter>\n</function>\n</tool_call>"
_REFRAINS = (" And the sea came in, and the sea went out again.", "\nroutine: nobody needs to look at this")
_AT_ANY_TOKEN = {
    "flood": (5, simulator.Flood),
    "loop": (4, Loop),
    "drift": (1, simulator.Drift),
    "salad": (1, simulator.Salad),
    "empty deltas": (0.5, simulator.EmptyDeltas),
    "hidden tokens": (0.5, simulator.HiddenTokens),
    "drop": (4, simulator.Drop),
    "stall": (1, simulator.Stall),
    "error event": (2, simulator.ErrorEvent),
    "broken frame": (2, simulator.BrokenFrame),
    "no finish": (2, simulator.SilentEnd),
    "abort": (2, simulator.Finish),
}


class Planned(NamedTuple):
    name: str
    fault: Fault
    doubtful: bool = False
    """The answer ends normally, and is delivered if no other attempt does better."""
    mended: bool = False
    """The answer is put right, with no further attempt."""
    until_restarted: bool = False

    @property
    def needs_a_fresh_start(self):
        """After a join, nothing could tell these from the model's own words."""
        return self.doubtful or self.name == "second marker"


@dataclass
class Order:
    number: int
    api: str
    model: str
    stream: bool
    shape: str
    right: RightAnswer
    system: bool = False
    follows: bool = False
    """It goes on from its client's last stored response."""
    faults: tuple[Planned, ...] = ()
    """For its attempts on unreliable engines, in turn."""
    leaves: str | None = None
    """How its client misbehaves, if it does."""

    @property
    def question(self):
        return f"Tell story {self.number}?"

    @property
    def limit(self):
        return THOUGHT_LIMIT if any(each.name == "endless thought" for each in self.faults) else TOKEN_LIMIT

    @property
    def body(self):
        # Clients that leave use a name of their own, so that the metrics of the rest can be checked exactly.
        model = f"{self.model}-leaver" if self.leaves else self.model
        tools = [tool(self.api, name, _ARGUMENTS) for name in TOOLS if self.right.calls]
        body = request_body(self.api, self.question, model=model, limit=self.limit, tools=tools, stream=self.stream)
        if self.stream and self.api in ("chat", "completions"):
            body["stream_options"] = {"include_usage": True}
        if self.shape == "json":
            body |= json_format(self.api, _SCHEMA)
        if self.system and self.api == "chat":
            body["messages"].insert(0, {"role": "system", "content": SYSTEM_PROMPT})
        elif self.system:
            body["system" if self.api == "messages" else "instructions"] = SYSTEM_PROMPT
        return body


def order(seed: int, number: int) -> Order:
    chance = Random(f"{seed}:{number}")
    api, model = chance.choice(APIS), chance.choice(list(MODELS))
    converses = api != "completions"
    shape = _weighted(chance, _SHAPES)
    if not converses and shape in ("calls", "json"):
        shape = "text"
    right = _answer(chance, shape, thinking=MODELS[model] and converses, tools=converses)
    faults = []
    while chance.random() < (FURTHER_FAULT if faults else FIRST_FAULT):
        fault = _fault(chance, right)
        faults += [] if faults and _too_soon(right, faults[-1], fault) else [fault]
    return Order(
        number,
        api,
        model,
        stream=chance.random() < 0.6,
        shape=shape,
        right=right,
        system=converses and chance.random() < 0.3,
        follows=api == "responses" and chance.random() < 0.4,
        faults=tuple(faults),
        leaves=chance.choice(["hangs up", "stops reading"]) if chance.random() < LEAVERS else None,
    )


def _too_soon(right, earlier, later):
    """The sound text between two repetitions ends where the later one strikes, or where the text does."""
    if later.name not in REPEATS:
        return False
    said = len(right.reasoning_tokens) + len(right.text_tokens)
    left = said - earlier.fault.at if earlier.name in REPEATS else 0
    return any(0 < tokens < _TOKENS_TO_FIND_ITS_PLACE for tokens in (later.fault.at, left))


def _answer(chance, shape, *, thinking, tools):
    """Most answers are short, since faults are found at their edges, and every token costs time."""

    def prose(most, least=5, **options):
        return right_answer(f"{chance.random()} in {chance.randrange(least, most)} tokens", **options).text_tokens

    right = RightAnswer(prose(12) if thinking else (), prose(30, json=shape == "json"))
    if shape == "long":  # long enough for the whole trail to build up
        return replace(right, text_tokens=prose(150, least=75))
    if shape == "calls":
        first, *later = [
            right_answer(str(chance.random()), tools=1).argument_tokens for _ in range(chance.randint(1, 3))
        ]
        return RightAnswer(right.reasoning_tokens, prose(12) if chance.random() < 0.7 else (), first, tuple(later))
    if shape != "repetitive":
        return right
    if tools and chance.random() < 0.3:
        written = "The tide is out, and the boats lie on the mud. " * chance.randrange(10, 25)
        return replace(right, argument_tokens=RightAnswer.of(calls=[f'{{"query": "{written}"}}']).argument_tokens)
    refrain = RightAnswer.of(chance.choice(_REFRAINS) * chance.randrange(10, 25) + " The end.")
    return replace(right, text_tokens=right.text_tokens + refrain.text_tokens)


def _fault(chance, right):
    anywhere, unsaid = chance.randint(0, right.tokens), chance.randint(0, len(right.reasoning_tokens))
    said = len(right.reasoning_tokens) + len(right.text_tokens)
    options = {Planned(name, kind(anywhere)): weight for name, (weight, kind) in _AT_ANY_TOKEN.items()}
    options[Planned("no answer", Replace(unsaid), doubtful=True)] = 2
    if right.reasoning and right.tokens < _ROOM_AFTER_A_THOUGHT:
        options[Planned("endless thought", simulator.EndlessThought(unsaid))] = 0.5
    if right.reasoning and right.text:
        options[Planned("second marker", Slip(kind="second_marker"), mended=True)] = 1
    if right.calls:
        misnamed = calls(right.calls[-1], name="open_page<|channel|>analysis")
        last_call = right.tokens - len((right.argument_tokens, *right.later_calls)[-1])
        options |= {
            Planned("endless calls", Replace(said, endless=calls("{}"))): 1,
            Planned("missing call", Replace(unsaid, finish="tool_calls"), doubtful=True): 1,
            Planned("call as text", Replace(said, says(_MARKUP)), doubtful=True): 1,
            Planned("misnamed call", Replace(last_call, misnamed), doubtful=True): 1,
            Planned("control tokens", Replace(right.tokens, endless=(Token("content", "<pad>"),)), doubtful=True): 1,
            Planned("no arguments", Slip(kind="no_arguments"), doubtful=True): 1,
            Planned("markup", Slip(kind="markup"), doubtful=True): 1,
            Planned("lost brace", Slip(kind="lost_brace")): 1,
            Planned("values as strings", Slip(kind="values_as_strings"), mended=True): 1,
            Planned("one id", Slip(kind="one_id"), mended=True): 1,
        }
    refusal = Planned("HTTP 500 or 429", simulator.HttpError(chance.choice([500, 429])))
    return chance.choices([*options, refusal], [*options.values(), 2])[0]


def _weighted(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]
