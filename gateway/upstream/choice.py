"""One choice of an attempt: how much of it has come, and whether its latest output must wait. No I/O."""

from gateway.answer.events import ARGUMENTS, CONTENT, Delta, Finish
from gateway.answer.markup import MarkupWatch
from gateway.guard import ChoiceGuard


class Choice:
    def __init__(
        self,
        guard: ChoiceGuard | None,
        markup: MarkupWatch | None,
        *,
        echo: str,
        holds_calls: bool,
        holds_text: bool,
        holds_suspects: bool,
    ) -> None:
        self.guard = guard
        self.finish: Finish | None = None
        self.counted = 0
        """The engine's running count of its tokens."""
        self.tokens_at_last_text = 0
        """An upper bound on the tokens generated when text last came. Later ones were hidden."""
        self._markup = markup
        self._echo = echo
        self._holds_calls = holds_calls
        self._holds_text = holds_text
        self._holds_suspects = holds_suspects
        self.waits_to_the_end = False

    def judge(self, delta: Delta) -> bool:
        """Whether the choice's output must wait, after this delta."""
        channel, text, suspect = delta.channel, delta.text, False
        if self._echo and text:
            text = self._without_echo(text)
            if not text:
                return self.waits_to_the_end
        if channel is CONTENT:
            if self._holds_text and text.strip():
                self.waits_to_the_end = True
            elif self._markup:
                suspect = self._markup.add(text)
        elif channel is ARGUMENTS:
            self.waits_to_the_end = self.waits_to_the_end or self._holds_calls
            if delta.opens and self.guard:
                suspect = self.guard.open_call(delta.opens.name, delta.number)
        if self.guard:
            suspect = self.guard.add(channel, text, delta.number if channel is ARGUMENTS else 0) or suspect
        return (suspect and self._holds_suspects) or self.waits_to_the_end

    def _without_echo(self, text: str) -> str:
        """A prompt may repeat itself as much as it likes."""
        echo, self._echo = self._echo, ""
        if echo.startswith(text):
            self._echo = echo[len(text) :]
            return ""
        return text.removeprefix(echo)
