"""Runs one trial's agent to its end, through kills and restarts, and makes the user's moves."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from shakeout.explore.faults.moves import Move
from shakeout.explore.log.events import Approval, Attempt, InputRead
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.marks import FURTHER_MESSAGE
from shakeout.explore.log.places import UserPlace
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import ApprovalPrompt
from shakeout.explore.stage.trial import Trial
from shakeout.launch.runs import Exit, RunOptions

Role = Literal["scripted", "approval", "further"]

MOST_FURTHER_TURNS = 40
_TURNS_AFTER_TRIMMING = 6
# A supervisor takes a while to start a process again, and locks expire meanwhile.
_RESTART_SECONDS = 60
# So that a history which is trimmed by its size, and not by its messages, is trimmed too.
_FILLER = " I would like to understand each step, and what happens next." * 16


@dataclass
class Outcome:
    process: Exit
    http_status: int | None = None
    stream_errors: int = 0


class Driver(ABC):
    def __init__(self, trial: Trial, scenario: Scenario, resume: Sequence[str] | None) -> None:
        self._trial = trial
        self._settings = scenario.settings
        self._resume = resume
        self._lines_read = 0
        self._further_left = int(trial.recorder.schedule.asks_again)
        self._further_sent = 0
        self._runs_again = False
        self._cancelled_at: Attempt | None = None
        self._longest_history = 0

    async def run(self, options: RunOptions, between: Callable[[], None]) -> Outcome:
        trial, printed, refused = self._trial, "", list[str]()
        while True:
            trial.note_start()
            self._lines_read, self._cancelled_at = 0, None
            outcome = await self._run_process(options)
            ended = outcome.process
            ended.stdout, ended.refused = printed + ended.stdout, refused + ended.refused
            command = None if trial.stopped else self._next_command(ended)
            if command is None:
                return outcome
            printed, refused = ended.stdout, ended.refused
            await trial.clock.restart(_RESTART_SECONDS)
            between()
            options = replace(options, command=command or None, seed=f"{options.seed}, resumed")

    def on_input(self, printed: str, frames: Frames, *, whole: bool) -> dict[str, Any]:
        self._note_read(printed, frames)
        return {}

    async def make(self, move: Move, at: Attempt) -> bool:
        """Whether the call is to wait for what the move sets going."""
        trial = self._trial
        if move.act in ("SIGINT", "SIGTERM"):
            await trial.clock.until_idle(hooked=trial.agent.is_hooked)
            self._note_cancel(at)
            trial.agent.interrupt(signal.Signals[move.act])
            await trial.clock.until_idle(hooked=trial.agent.is_hooked)
        elif move.act == "go-on":
            self._further_left = MOST_FURTHER_TURNS
        elif move.act == "run-again":
            self._runs_again = True
        return move.act not in ("go-on", "run-again")

    def delays_next_call(self) -> bool:
        return False

    @abstractmethod
    async def _run_process(self, options: RunOptions) -> Outcome: ...

    @abstractmethod
    def _next_command(self, ended: Exit) -> Sequence[str] | None:
        """What to start next: nothing, the `resume` command, or () for the first one again."""

    def _note_cancel(self, at: Attempt) -> None:
        self._cancelled_at, self._trial.open_at_kill = at, list(self._trial.open_calls)

    def _note_read(self, printed: str, frames: Frames, role: Role = "scripted") -> None:
        trial = self._trial
        read = InputRead(line=self._lines_read, printed=trial.neutral(printed), role=role)
        trial.latest = trial.recorder.add(replace(read, cause=trial.latest, frames=frames)).id
        self._lines_read += role == "scripted"

    def _be_asked(self, prompt: ApprovalPrompt, frames: Frames = ()) -> Approval:
        trial = self._trial
        asked = Approval(place=UserPlace("approval", prompt.effect), during=trial.calls_under_way)
        return trial.record(trial.strike(replace(asked, cause=trial.latest, frames=frames))[0])

    def _further_message(self) -> str | None:
        """The next one beyond the scenario's own, while there are any to send."""
        calls = self._trial.recorder.so_far().model_calls
        history = len(calls[-1].turn.request.items) if calls else 0
        if self._further_sent and history <= self._longest_history:  # it has begun to trim
            self._further_left = min(self._further_left, _TURNS_AFTER_TRIMMING)
        self._longest_history = max(self._longest_history, history)
        if not self._further_left:
            return None
        self._further_left -= 1
        return self._new_message(long=self._further_left > 0)

    def _new_message(self, *, long: bool = False) -> str:
        self._further_sent += 1
        return f"{FURTHER_MESSAGE} ({self._further_sent}): how long will it take?{_FILLER * long}"
