import pytest

from gateway.failure import Cause, Failure
from gateway.telemetry import AttemptReport, Place, Trace
from gateway.telemetry.activity import RECENT_SECONDS
from gateway.telemetry.endings import Endings, judge, result_of

FAILURES = {
    ".": None,
    "a": Failure(Cause.LOST, "dropped the connection"),
    "b": Failure(Cause.LOST, "dropped the connection"),
    "t": Failure(Cause.STALL, "stalled"),
    "4": Failure(Cause.REJECTED, "was given a wrong request"),
    "k": Failure(Cause.RATE_LIMITED, "The key is over its limit."),
    "c": Failure(Cause.CANCELLED, "was stopped"),
}


def summary(letters, apart=0.01):
    """Each letter is a request. One that fails does so on the backend of that name."""
    endings = Endings()
    for number, letter in enumerate(letters):
        failure = FAILURES[letter]
        step = AttemptReport(Place(letter, "vllm", None), None, failure, None, 0, None, None, 0, 0, 0)
        trace = Trace("id", "/", model="m", steps=[step])
        trace.result = result_of(trace, failure, waited_long=False)
        endings.add(trace, failure, number * apart)
    return endings.summaries(len(letters) * apart)["m"]


def failing(letters, apart=0.01, later=0):
    return judge([summary(letters, apart)], len(letters) * apart + later)["failing"]


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("aa", False),
        ("aaa", True),
        ("." * 5000 + "aaa", True),
        ("a4kca4kca", True),
        ("4kc" * 10 + ".", False),
        ("...a" * 3, True),
        ("....a" * 20, False),
        ("aaa....", True),
        ("a" * 5000 + ".....", False),
        ("a" * 50 + ".....a", False),
        ("a" * 50 + ".....aaa", True),
        ("...a" * 5 + ".....", True),
        ("...a" * 5 + "......", False),
    ],
    ids=range(13),
)
def test_three_running_or_a_quarter_are_failing_and_a_run_of_sound_answers_clears_it(letters, expected):
    assert bool(failing(letters)) is expected


def test_it_needs_no_haste_names_every_backend_at_fault_and_lapses():
    why = "Backends a and b dropped the connection. Backend t stalled"
    assert failing("..abat", apart=120) == {"share": 1, "failed": 4, "of": 4, "why": why}
    assert failing("a" * 10, later=RECENT_SECONDS) is None


def test_the_endings_of_several_gateways_are_judged_as_one_series():
    assert judge([summary("aa"), summary("b")], 1)["failing"]["failed"] == 3
    assert judge([summary("aaa"), summary("." * 6, apart=1)], 6)["failing"] is None
