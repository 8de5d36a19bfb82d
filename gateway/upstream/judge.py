"""The guards of one attempt's choices, and how patient the attempt is with their trips. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass

from gateway.answer.events import ARGUMENTS, Delta
from gateway.answer.hold import Hold
from gateway.guard import ChoiceGuard, Prompt, Trip
from gateway.request import Request

MAX_GUARDED_CHOICES = 256
MAX_RECORDED_DELTAS = 100_000


@dataclass(slots=True)
class _Choice:
    guard: ChoiceGuard | None
    echo: str
    """What is still to come of the prompt, where the engine repeats it."""

    def suspects(self, guard: ChoiceGuard, delta: Delta) -> bool:
        text = delta.text
        if self.echo and text and not (text := self._without_echo(text)):
            return False
        if delta.channel is not ARGUMENTS:
            return guard.add(delta.channel, text)
        suspect = delta.opens is not None and guard.open_call(delta.opens.name, delta.number)
        return guard.add(ARGUMENTS, text, delta.number) or suspect

    def _without_echo(self, text: str) -> str:
        """A prompt may repeat itself as much as it likes."""
        echo, self.echo = self.echo, ""
        if echo.startswith(text):
            self.echo = echo[len(text) :]
            return ""
        return text.removeprefix(echo)


class Judge:
    """`shown` is the text that the attempt continues. `is_patient` says whether to wait for a trip to end by itself."""

    def __init__(
        self, request: Request, hold: Hold, shown: str, is_patient: Callable[[Trip], bool], canary: bool, record: bool
    ) -> None:
        self.trip: Trip | None = None
        self.spared: Trip | None = None
        """The latest trip that was met with patience."""
        self.recorded: list[Delta] | None = [] if record else None
        self._request, self._hold, self._shown = request, hold, shown
        self._is_patient, self._canary = is_patient, canary
        self._prompt = Prompt(request.turns)
        self._choices: dict[int, _Choice] = {}
        self._guards_left = MAX_GUARDED_CHOICES if request.route.guarded and request.mode != "disabled" else 0

    def add(self, delta: Delta) -> None:
        """Judge the delta, and tell the hold whether it is suspect."""
        choice = self._choices.get(delta.choice) or self._open(delta.choice)
        if self.recorded is not None and self.trip is None and len(self.recorded) < MAX_RECORDED_DELTAS:
            self.recorded.append(delta)
        guard = choice.guard
        self._hold.note(delta, guard is not None and choice.suspects(guard, delta), guard)
        if guard and guard.trip and self._weigh(guard):
            choice.guard = None

    def end(self, index: int, at_limit: bool, hidden_tokens: int) -> None:
        choice = self._choices.get(index) or self._open(index)
        if guard := choice.guard:
            guard.end(at_limit, hidden_tokens)
            self._weigh(guard)
            choice.guard = None
            self._guards_left += 1

    def trip_if_cut(self) -> Trip | None:
        """What the guard would make of the first choice, if the token limit ended it here."""
        if guard := self._choices[0].guard:
            guard.end(at_limit=True, hidden_tokens=0)
        return guard.trip if guard else None

    def _weigh(self, guard: ChoiceGuard) -> bool:
        """Whether a trip stands, once the guard has been as patient as it may."""
        while guard.trip and self._is_patient(guard.trip) and guard.be_patient():
            self.spared = guard.spared
        self.trip = self.trip or guard.trip
        return guard.trip is not None

    def _open(self, index: int) -> _Choice:
        request, guard = self._request, None
        if self._guards_left:
            self._guards_left -= 1
            guard = ChoiceGuard(
                self._prompt,
                choice=index,
                shown=self._shown,
                max_held_chars=request.settings.guard.max_held_chars,
                silence_expected=request.has_tools,
                short_answer=self._canary,
            )
        echo = request.echoes[index] if index < len(request.echoes) else ""
        return self._choices.setdefault(index, _Choice(guard, echo))
