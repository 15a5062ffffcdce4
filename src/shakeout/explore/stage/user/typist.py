"""The user of a command: types its input, answers its prompts, and starts it again."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from shakeout.explore.log.events import InputRead, Stop
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.marks import ENDLESS_READING
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.stage.trial import Trial
from shakeout.explore.stage.user.driver import Driver, Outcome, Role
from shakeout.launch.runs import Exit, RunOptions

_MOST_EMPTY_READS = 20


class Typist(Driver):
    def __init__(self, trial: Trial, scenario: Scenario, resume: Sequence[str] | None) -> None:
        super().__init__(trial, scenario, resume)
        self._script = scenario.stdin.splitlines(keepends=True)
        self._lines: deque[str] = deque()
        self._is_back = False  # after a crash, only to send one more message
        # Otherwise the agent reads the real input, which a child process of its own may share.
        schedule = trial.recorder.schedule
        self._types = bool(self._settings.approvals or schedule.asks_again) or any(
            each.kind == "long-conversation" for each in schedule.faults
        )

    def on_input(self, printed: str, frames: Frames, *, whole: bool) -> dict[str, Any]:
        if self._lines_read > len(self._script) + _MOST_EMPTY_READS:
            self._trial.stop(Stop("unknown", ENDLESS_READING))
        if whole or not self._types:
            return super().on_input(printed, frames, whole=whole)
        line, role = self._next_line(printed, frames)
        self._note_read(printed, frames, role)
        return {"line": line}

    async def _run_process(self, options: RunOptions) -> Outcome:
        self._lines = deque(self._farewell if self._is_back else self._script)
        return Outcome(await self._trial.agent.run(options))

    def _next_command(self, ended: Exit) -> Sequence[str] | None:
        trial = self._trial
        if trial.killed_at or (self._cancelled_at and ended.code and not self._has_read_all):
            trial.killed_at = trial.killed_at or self._cancelled_at
            return self._resume
        if self._runs_again:
            self._runs_again = False
            return ()
        if self._further_left and not self._further_sent and not self._is_back:
            self._is_back = True
            return self._resume
        return None

    @property
    def _has_read_all(self) -> bool:
        """A chat loop that got over a cancellation ends only when its input does."""
        baseline = self._trial.baseline
        reads = baseline.log.of(InputRead) if baseline and baseline.turns.is_chat else []
        return any(self._lines_read > each.line for each in reads[-1:])

    @property
    def _farewell(self) -> list[str]:
        """The last line, if it is one such as `quit`, which ends the chat."""
        baseline, answers = self._trial.baseline, self._approving_lines
        lines = sum(each.strip() not in answers for each in self._script)
        return self._script[-1:] if baseline and baseline.turns.ends_on_a_word(lines) else []

    @property
    def _approving_lines(self) -> set[str]:
        return {str(each.approve).strip() for each in self._settings.approvals}

    def _next_line(self, printed: str, frames: Frames) -> tuple[str, Role]:
        asked = [each for each in self._settings.approvals if each.prompt in printed]
        if prompt := max(asked, key=lambda each: printed.rfind(each.prompt), default=None):
            approve, decline = (
                f"{each}".rstrip("\n") + "\n" for each in (prompt.approve, prompt.decline)
            )
            if self._lines and self._lines[0].rstrip("\r\n") == approve.rstrip("\n"):
                self._lines.popleft()  # `stdin` holds the answer too
            approval = self._be_asked(prompt, frames)
            if approval.move and approval.move.kind == "cancel":
                self._note_cancel(approval)
                return "", "approval"
            return approve if approval.is_given else decline, "approval"
        while (
            self._lines
            and self._lines[0].strip() in self._approving_lines
            and self._trial.recorder.so_far().fired
        ):
            self._lines.popleft()  # the question that it was for never came
        if len(self._lines) <= len(self._farewell) and (message := self._further_message()):
            return f"{message}\n", "further"
        return self._lines.popleft() if self._lines else "", "scripted"
