"""What the clean runs teach: the required effects, and which values vary by themselves."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from shakeout.explore.judge.effects import tool_runs_in, writes_in
from shakeout.explore.judge.expected import Expected, Sent
from shakeout.explore.judge.files import UsualFiles
from shakeout.explore.judge.naming import Naming, pair_up
from shakeout.explore.judge.results import Reading, declared_reading, gives_an_exit_code, reading_of
from shakeout.explore.judge.shapes import Setting, Shape
from shakeout.explore.judge.terms import Terms
from shakeout.explore.judge.turns import Turns, further_turns, is_answered
from shakeout.explore.judge.words import Words
from shakeout.explore.log.events import (
    Action,
    AnyEvent,
    Event,
    Fields,
    FileChange,
    ModelCall,
    RowChange,
    ToolCall,
    ToolRun,
)
from shakeout.explore.log.fields import last_name
from shakeout.explore.log.log import Log
from shakeout.explore.log.places import Place
from shakeout.wire.conversation import Result, Text


class Baseline:
    def __init__(self, first: Log, second: Log, terms: Terms, further: Log | None = None) -> None:
        """`second` ran with another seed and date, and `further` with one more message."""
        self.further = further
        self.terms = terms
        self.recorded = (first, second)
        runs = first.of(ToolRun)
        self.wrapper_tools = frozenset(each.path for each in runs if each.is_wrapper)
        self.waiting_tools = frozenset(each.path for each in runs if each.can_block)
        self.text_tools = frozenset(each.path for each in runs if each.gave_text)
        self.files = UsualFiles.learn(first, second)
        first, second = self._judged_part(first), self._judged_part(second)
        twins = pair_up([*first.actions, *first.rows], [*second.actions, *second.rows])
        self.naming = Naming(twins, terms, first.calendar)
        writes = (a for each in writes_in(first, terms).taken for a in first.calls_around(each))
        self.writing = frozenset(each.label for each in writes)  # labels of the script's calls
        self.log, self.later = self.as_trial(first), self.as_trial(second)
        self.sites = {each.site for each in self.log.attempts}
        self.places = Counter(each.place for each in self.log.attempts)
        self.failing = {each.label for each in first.tool_calls.values() if each.failed}
        self.results: dict[str, list[str]] = defaultdict(list)  # by label, from both runs
        for call in (*first.tool_calls.values(), *second.tool_calls.values()):
            if call.result is not None:
                self.results[call.label].append(call.result.text)
        self._words = (Words.of(first.model_calls), Words.of(second.model_calls))
        self._output_shapes: dict[tuple[str, str], Shape] = {}

    @cached_property
    def required(self) -> list[Expected]:
        return self._learn(*(writes_in(each, self.terms).taken for each in (self.log, self.later)))

    @cached_property
    def interim(self) -> list[Expected]:
        """The states that rows pass through, such as `pending` on the way to `paid`."""
        logs = (self.log, self.later)
        return self._learn(*([r for r in each.of(RowChange) if not r.lasting] for each in logs))

    @cached_property
    def presumed(self) -> list[Expected]:
        """Runs of Python tools that were not seen to do anything, and so may write out of sight."""

        def unseen(log: Log) -> list[Action]:
            runs = tool_runs_in(log, self.terms)
            return [
                r for r in runs if all(c.label not in self.writing for c in log.calls_behind(r))
            ]

        return self._learn(unseen(self.log), unseen(self.later))

    @cached_property
    def turns(self) -> Turns:
        return Turns(self.log)

    def reading_of(self, call: ToolCall, result: Result, failed: Sequence[Action]) -> Reading:
        """What the result of a tool call says, after these of its actions have failed."""
        places = {each.place for each in failed}
        replies = (each.reply for each in self.log.actions if each.place in places and each.reply)
        supplied = [str(value) for each in replies for value in each.fields.values()]
        declared = declared_reading(call.call.name, result, self.terms)
        clean = self.results.get(call.label, ())
        if any(each.layer == "process" for each in failed) and gives_an_exit_code(result, clean):
            return declared or "failure"
        sent = [(last_name(name), value) for each in failed for name, value in each.fields.items()]
        return declared or reading_of(result, clean, supplied, sent)

    @cached_property
    def user_texts(self) -> frozenset[str]:
        """The texts in the scenario's requests that reach the model as the user's words."""
        items = (item for each in self.log.model_calls for item in each.turn.request.items)
        said = {each.text for each in items if isinstance(each, Text) and each.role == "user"}
        return frozenset(
            text
            for text in self.terms.request_texts
            if text in said or (" " in text.strip() and any(text in each for each in said))
        )

    @property
    def takes_more_turns(self) -> bool:
        return self.turns.is_chat or bool(self.user_texts)

    @cached_property
    def further_turn_works(self) -> bool:
        return self.further is not None and any(map(is_answered, further_turns(self.further)))

    @cached_property
    def lookups(self) -> list[ToolCall]:
        """The tool calls that were seen only to read, and so may be made again."""
        reading = {
            c.label
            for each in self.log.actions
            if each.layer not in ("tool", "process")
            for c in self.log.calls_behind(each)
        }
        return [
            each
            for each in self.log.tool_calls.values()
            if each.label not in self.writing and not each.failed and not each.is_answer
            if each.label in reading or each.call.name in self.terms.reading_tools
        ]

    def reply_at(self, place: Place) -> Fields:
        replies = (each.reply for each in self.log.actions if each.place == place and each.reply)
        return next((each.fields for each in replies), {})

    def shape_of_output(self, first: str, second: str) -> Shape:
        """From one text as each of the clean runs had it."""
        if (first, second) not in self._output_shapes:
            at_first, at_second = (
                self._setting(0, self.log.ended),
                self._setting(1, self.later.ended),
            )
            shape = Shape.learn(first, at_first, second, at_second, is_output=True)
            self._output_shapes[first, second] = shape
        return self._output_shapes[first, second]

    def as_trial(self, clean: Log) -> Log:
        """A clean run is recorded before it is known which of its values vary."""
        seen: Counter[Place] = Counter()

        def placed(event: AnyEvent) -> AnyEvent:
            if isinstance(event, ModelCall):
                only_reads = self.writing.isdisjoint(event.turn.labels)
                return replace(event, turn=replace(event.turn, only_reads=only_reads))
            if not isinstance(event, Action):
                return event
            place = self.naming.place_of(event)
            seen[place] += 1
            return replace(event, place=place, occurrence=seen[place])

        return replace(clean, events=tuple(map(placed, self._judged_part(clean).events)))

    def _judged_part(self, log: Log) -> Log:
        named = (self.files.named(e) if isinstance(e, FileChange) else e for e in log.events)
        log = replace(log, events=tuple(named))
        left_out = {each.id for each in log.of(ToolRun) if each.path in self.wrapper_tools}
        left_out |= {
            e.id for e in log.of(FileChange) if e.is_own or e.subject in self.files.unsteady
        }
        return replace(log, events=tuple(each for each in log.events if each.id not in left_out))

    def _learn(self, first: Sequence[Action], second: Sequence[Action]) -> list[Expected]:
        def sent(run: int, action: Action) -> Sent:
            return Sent.of(action, self._setting(run, action), self.terms, {})

        return [
            Expected.learn(sent(0, action), sent(int(twin is not action), twin))
            for action, twin in pair_up(first, second)
        ]

    def _setting(self, run: int, event: Event) -> Setting:
        return Setting(self.recorded[run].calendar, event.time, self._words[run])
