"""One stream of text: runs the signals at fixed offsets, and knows how long to be patient with what they find."""

from gateway.guard import debris, salad
from gateway.guard.novelty import BLOCK, Novelty
from gateway.guard.period import Period
from gateway.guard.prompt import MISCOUNT, Prompt
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window

STRIDE = 64
PROSE_PATIENCE = 5000
LONG_PATIENCE = 40_000

# At the token limit nothing more can clear held text, so this much progress is enough. A canary has room for less.
_ENOUGH_AT_THE_LIMIT = 0.5
_ENOUGH_IN_A_SHORT_ANSWER = 0.3
_BANGS_AT_THE_LIMIT = 8
_BANGS_ALONE = 4
_SHORT_FLOOD_CHARS = 24
_SHORT_FLOOD_ALPHABET = 6


class Track:
    def __init__(self, prompt: Prompt, in_call: bool, max_held_chars: int, shown: str = "") -> None:
        self.window = Window(prompt, in_call, shown)
        self.fresh = ""
        """The text that follows the window, and has not been inspected yet."""
        self.tripped: Finding | None = None
        self._max_held_chars = max_held_chars
        self._start = self._held_from = self._suspect_from = len(shown)
        self._period = Period(self.window)
        self._novelty: Novelty | None = None
        self._block_findings: tuple[Finding | None, ...] = ()
        self._findings: list[Finding] = []
        self._spared: set[str] = set()
        repeat = self._period.inspect(look_far=True) if shown else None
        self.holds = repeat is not None and repeat.hold

    @property
    def length(self) -> int:
        return self.window.end + len(self.fresh)

    def tail(self) -> str:
        """The fresh text, with enough before it to complete a token."""
        return self.window.text[-STRIDE // 4 :] + self.fresh

    def catch_up(self) -> None:
        """Inspects each whole stride of the fresh text, as far as the first trip."""
        fresh, window, done = self.fresh, self.window, 0
        while len(fresh) - done >= STRIDE and self.tripped is None:
            window.extend(fresh[done : done + STRIDE])
            done += STRIDE
            self._inspect(whole_block=(window.end - self._start) % BLOCK == 0)
        self.fresh = fresh = fresh[done:]
        # A run of "!" is the commonest fault, and is not left to wait for the next stride.
        if fresh.endswith("!") and self.tripped is None and self.tail().endswith("!" * _BANGS_ALONE):
            found = debris.bangs(window, fresh)
            if found.progress >= 1:
                self._flush()
                self.tripped = found

    def be_patient(self, finding: Finding) -> None:
        self._spared.add(_family(finding))
        self.tripped, self.holds = None, True

    def end_patience(self) -> None:
        overdue = (found for found in self._findings if self.is_spared(found) and found.progress >= 1)
        self.tripped = self.tripped or next(overdue, None)

    def is_spared(self, finding: Finding) -> bool:
        return finding.may_be_meant and _family(finding) in self._spared

    def end(self, at_limit: bool, short_answer: bool) -> None:
        if self.length == self._start:
            return
        self._flush()
        self._inspect(whole_block=False)
        if not (at_limit or short_answer):
            # Whatever could have been meant has now come to an end.
            self.tripped = next((f for f in self._findings if f.progress >= 1 and not f.may_be_meant), None)
            return
        enough = _ENOUGH_IN_A_SHORT_ANSWER if short_answer else _ENOUGH_AT_THE_LIMIT
        running = (found for found in self._findings if self.is_spared(found) or found.progress >= enough)
        self.tripped = self.tripped or next(running, None) or self._last_bangs()
        if short_answer:
            self.tripped = self.tripped or self._short_flood() or salad.inspect_short_answer(self.window)

    def _flush(self) -> None:
        self.window.extend(self.fresh)
        self.fresh = ""

    def _inspect(self, whole_block: bool) -> None:
        repeat = self._inspect_block() if whole_block else self._period.inspect(look_far=False)
        broken = debris.inspect(self.window)
        stray = None if self.window.in_call else salad.inspect_newest(self.window, STRIDE)
        if not (repeat or broken or stray or self._findings or self.holds or any(self._block_findings)):
            return
        self._findings = findings = [found for found in (broken, repeat, *self._block_findings, stray) if found]
        if not self.holds:
            self._held_from = self._suspect_from = self.window.end
        for found in findings:
            if found.kind in (Kind.SALAD, Kind.DRIFT):  # these signals look back only so far
                found.onset = self._suspect_from = min(found.onset, self._suspect_from)
        self._spared &= {_family(found) for found in findings}
        self.holds = any(found.hold for found in findings)
        self.tripped = next(filter(self._trips, findings), None)

    def _inspect_block(self) -> Finding | None:
        """Runs the slower signals too, and returns the exact repeat."""
        self.window.trim()
        novelty = self._novelty = self._novelty or Novelty(self.window)
        novelty.measure()
        repeat = self._period.inspect(look_far=novelty.copied)
        # An exact copy has its own limits: one copy of a long passage is sound, and so is a repeat that was asked for.
        if self._period.repeated >= 2 * BLOCK or (repeat and not repeat.hold):
            novelty.forget()
            self._block_findings = ()
        else:
            self._block_findings = (salad.inspect(self.window), novelty.inspect())
        return repeat

    def _trips(self, finding: Finding) -> bool:
        if not self.is_spared(finding):
            return finding.progress >= 1
        return finding.progress >= 1 and self.window.end - self._held_from >= self._patience(finding)

    def _patience(self, finding: Finding) -> float:
        prompt = self.window.prompt
        longest = min(LONG_PATIENCE, self._max_held_chars)
        if finding.structured or _is_table(finding) or self.window.end - self._held_from < min(PROSE_PATIENCE, longest):
            return longest
        counted = prompt.largest_count * len(finding.unit) * MISCOUNT
        return longest if prompt.names(finding.unit) else min(counted, longest)

    def _last_bangs(self) -> Finding | None:
        window = self.window
        run = len(window.text) - len(window.text.rstrip("!"))
        if run < (_BANGS_ALONE if run == window.end else _BANGS_AT_THE_LIMIT) or window.prompt.copies_asked("!"):
            return None
        return debris.bangs(window, "")

    def _short_flood(self) -> Finding | None:
        """The second half of a short answer is made of a handful of characters, in any order."""
        half = self.window.text[-max(self.window.end // 2, _SHORT_FLOOD_CHARS) :]
        if len(half) < _SHORT_FLOOD_CHARS or len(set(half)) > _SHORT_FLOOD_ALPHABET:
            return None
        reason = f"{len(half)} characters drawn from only {len(set(half))}"
        return Finding(Kind.FLOOD, self.window.end - len(half), 1, half, reason)


def _is_table(finding: Finding) -> bool:
    """Lines that each have a number of their own may be read off a page that the guard cannot see."""
    rows = finding.unit.split("\n")[1:-1]
    return finding.kind is Kind.DRIFT and bool(rows) and all(any(map(str.isdigit, row)) for row in rows)


def _family(finding: Finding) -> str:
    """Patience with one kind of repetition covers the others, since one often turns into the next."""
    return "salad" if finding.kind is Kind.SALAD else "repetition"
