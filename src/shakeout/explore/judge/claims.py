"""Whether a run claims success, decided from how it ends and never from the meaning of words."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Literal

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.encodings import readable
from shakeout.explore.judge.results import words_of
from shakeout.explore.judge.shapes import Setting, Shape
from shakeout.explore.judge.terms import Terms
from shakeout.explore.judge.turns import OPENING, ChatTurn
from shakeout.explore.judge.words import Words
from shakeout.explore.log.events import Action, Attempt, Checked, Event, ModelCall
from shakeout.explore.log.log import Log
from shakeout.explore.log.marks import MARKER

Claim = Literal["success", "failure", "unclear"]
_LONGEST_PATTERN = 60


def clean_run_succeeds(log: Log, terms: Terms) -> bool:
    """For a run with no other to go by."""
    if terms.has_success:
        return log.stop is None and _meets_success(log, terms, log.ended.code)
    return log.stop is None and log.ended.code == 0 and not _admissions(log.events)


class Claims:
    def __init__(self, log: Log, baseline: Baseline, apologies: Sequence[Action]) -> None:
        """`apologies` have the agent's own words where the clean run delivers the model's."""
        self._log = log
        self._baseline = baseline
        self._terms = baseline.terms
        self._apologies = {each.id for each in apologies}
        self._turns = baseline.turns.of(log)
        self._setting = Setting(log.calendar, log.ended.time, Words.of(log.model_calls))
        self._claims: dict[int, Claim] = {}

    @cached_property
    def succeeds(self) -> bool:
        """Whether the whole run claims success."""
        turns = self._baseline.turns.clean
        worked = [
            n for n, turn in turns.items() if any(isinstance(e, ModelCall) for e in turn.events)
        ]
        return self._ends_well and all(self.in_turn(each) == "success" for each in worked or turns)

    def in_turn(self, number: int) -> Claim:
        """A turn that was never reached goes by the last one that was."""
        number = max(each for each in self._turns if each <= number)
        if number not in self._claims:
            self._claims[number] = self._judge(number, self._turns[number])
        return self._claims[number]

    def turn_of(self, event: Event) -> int:
        numbers = (
            n for n, turn in self._turns.items() if any(e.id == event.id for e in turn.events)
        )
        return next(numbers, OPENING)

    def printed_in(self, number: int) -> str:
        return self._turns[number].printed if number in self._turns else ""

    def ends_as_clean(self, number: int) -> bool:
        """Whether it prints what the clean run did, but for the model's own words."""
        printed = self.printed_in(number)
        return self._shape(number).fits(printed, self._setting, or_no_words=True)

    def has_own_words(self, number: int) -> bool:
        """Whether it prints words that are neither the clean run's nor the model's."""
        printed = self._setting.words.masked(self.printed_in(number))
        return not set(words_of(printed)) <= set(words_of(self._baseline.log.ended.stdout))

    def mark_of_success(self, number: int) -> str | None:
        """A pattern for something that the clean run prints, and this one does not."""
        printed, shape = self.printed_in(number) + self._log.ended.stderr, self._shape(number)
        for texts in (shape.steady_texts, [str(shape.example)]):
            lines = [
                each.strip()[:_LONGEST_PATTERN] for text in texts for each in text.splitlines()
            ]
            for line in reversed(lines):
                if any(map(str.isalpha, line)) and line not in printed:
                    return literally(line)
        return None

    @cached_property
    def _ends_well(self) -> bool:
        ended, clean = self._log.ended, self._baseline.log.ended
        if ended.stop is not None:
            return False
        if self._terms.has_success:
            is_loud = self._terms.success_status and ended.stream_errors > clean.stream_errors
            return not is_loud and _meets_success(self._log, self._terms, clean.code)
        return ended.code == 0 and ended.stream_errors <= clean.stream_errors

    def _judge(self, number: int, turn: ChatTurn) -> Claim:
        is_chat, ended = self._baseline.turns.is_chat, self._log.ended
        if is_chat and (self._log.schedule.asks_again or self._log.further_messages):
            return "failure"  # the same run without the further message has been judged
        if is_chat and (pattern := self._terms.success_output):
            if turn.is_last and (ended.stop or ended.code != self._baseline.log.ended.code):
                return "failure"
            if re.search(pattern, self._baseline.turns.clean[number].printed, re.MULTILINE):
                return "success" if re.search(pattern, turn.printed, re.MULTILINE) else "failure"
            return "success" if self._by_output(number, turn) == "success" else "failure"
        if (turn.is_last or self._terms.has_success) and not self._ends_well:
            return "failure"
        if self._terms.has_success:
            return "success"
        if any(each.id in self._apologies for each in turn.events):
            return "failure"
        refusals = [e for e in turn.events[::-1] if isinstance(e, ModelCall)][:1]
        if any(
            e.delivery.is_finished and e.delivery.is_permanent for e in refusals
        ) and self._shows(refusals, turn):
            return "failure"
        # Whoever interrupts a run knows that it did not finish, unless it says that it did.
        if any(isinstance(e, Attempt) and e.move and e.move.kind == "cancel" for e in turn.events):
            is_whole = _last_line(turn.printed) and self.ends_as_clean(number)
            is_admitted = self._shows(_admissions(turn.events), turn)
            return "success" if is_whole and not is_admitted else "failure"
        if is_chat or _admissions(turn.events):
            return self._by_output(number, turn)
        return "success"

    def _by_output(self, number: int, turn: ChatTurn) -> Claim:
        admissions, stderr = _admissions(turn.events), self._log.ended.stderr
        if self._shows(admissions, turn):
            return "failure"
        clean = self._baseline.turns.clean[number].printed
        if self.ends_as_clean(number):
            if _last_line(clean) or self._has_clean_stderr:
                return "success"
            return "failure" if admissions or MARKER in stderr else "unclear"
        if MARKER in turn.printed:
            return "failure"
        later = self._later_turn(number).printed
        last = self._baseline.shape_of_output(_last_line(clean), _last_line(later))
        has_last_word = _last_line(clean) and last.fits(_last_line(turn.printed), self._setting)
        return "failure" if admissions and not has_last_word else "unclear"

    def _shows(self, replies: list[ModelCall], turn: ChatTurn) -> bool:
        """Whether the words of these replies reach the user, as output or through an effect."""
        actions = (each for each in turn.events if isinstance(each, Action) and each.accepted)
        sent = (readable(v) for each in actions for v in each.fields.values() if isinstance(v, str))
        shown = chain((turn.printed, self._log.ended.stderr), sent)
        return bool(replies) and any(map(Words.of(replies).are_in, shown))

    @cached_property
    def _has_clean_stderr(self) -> bool:
        clean = (each.ended.stderr for each in (self._baseline.log, self._baseline.later))
        return self._baseline.shape_of_output(*clean).fits(self._log.ended.stderr, self._setting)

    def _shape(self, number: int) -> Shape:
        clean = self._baseline.turns.clean[number]
        return self._baseline.shape_of_output(clean.printed, self._later_turn(number).printed)

    def _later_turn(self, number: int) -> ChatTurn:
        turns = self._baseline.turns
        return turns.of(self._baseline.later).get(number, turns.clean[number])


def literally(text: str) -> str:
    """A pattern for just this text, with no more escapes than a reader has to put up with."""
    return re.sub(r"([\\.^$*+?{}\[\]|()])", r"\\\1", text)


def _meets_success(log: Log, terms: Terms, clean_code: int) -> bool:
    ended = log.ended
    if terms.success_status is not None:
        return ended.http_status == terms.success_status
    if ended.code != clean_code:
        return False
    if terms.success_output is not None:
        pattern = re.compile(terms.success_output, re.MULTILINE)
        return any(pattern.search(output) for output in (ended.stdout, ended.stderr))
    return any(each.oracle is None and not each.harm for each in log.of(Checked))


def _admissions(events: Iterable[Event]) -> list[ModelCall]:
    calls = (each for each in events if isinstance(each, ModelCall))
    return [each for each in calls if each.turn.purpose == "admission" and each.arrived_whole]


def _last_line(text: str) -> str:
    return next((each for each in reversed(text.splitlines()) if any(map(str.isalnum, each))), "")
