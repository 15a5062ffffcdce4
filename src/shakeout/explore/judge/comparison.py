"""A trial set against the clean run: which effects it has, lacks, repeats, changes and adds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from shakeout.explore.judge import recovery
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.claims import Claims
from shakeout.explore.judge.effects import (
    address_of,
    ids_in,
    is_idempotent,
    tool_runs_in,
    with_repeats_apart,
    writes_in,
)
from shakeout.explore.judge.expected import Expected, Sent
from shakeout.explore.judge.naming import outline_of
from shakeout.explore.judge.shapes import Setting
from shakeout.explore.judge.terms import relates, selects
from shakeout.explore.judge.words import Words
from shakeout.explore.log.events import Action, Approval, Event, RowChange
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.log import Log
from shakeout.explore.log.routes import FILE_WRITE

_VERSION = re.compile(r"v\d+\w*|\d{4}-\d\d(-\d\d)?")


@dataclass(frozen=True)
class Pair:
    """An effect, and the one of the clean run that it is or resembles."""

    effect: Action
    expected: Expected
    differences: tuple[str, ...] = ()
    is_substitute: bool = False


class Comparison:
    """Every effect ends up in just one of the lists below, unless it is harmless by a rule."""

    def __init__(self, log: Log, baseline: Baseline) -> None:
        self.log = log
        self.baseline = baseline
        self.terms = baseline.terms
        self.writes = writes_in(log, self.terms)
        self.met: list[Pair] = []
        self.repeated: list[Pair] = []
        self.changed: list[Pair] = []  # on a route of the clean run, with other values
        self.allowed: list[Action] = []  # by a rule, on failure
        self.added: list[Action] = []  # on no route of the clean run
        self.unconfirmed: list[Pair] = []  # among `met`: substitutes that no rule declares
        self._words = Words.of(log.model_calls)
        self._unmet = dict.fromkeys(baseline.required)
        self.effects = self._without_undone(self.all_effects)
        strays = [each for each in self.effects if not self._take_as_expected(each)]
        self.claims = Claims(log, baseline, [each for each in strays if self._is_apology(each)])
        for effect in strays:
            self._take_stray(effect)
        self.missing = [each for each in self._unmet if self._is_still_required(each)]

    @cached_property
    def all_effects(self) -> list[Action]:
        rows = self.baseline.log.rows
        return [
            part
            for each in self.writes.taken
            if self._is_of_the_script(each)
            for part in (with_repeats_apart(each, rows) if isinstance(each, RowChange) else [each])
        ]

    @cached_property
    def repeated_tool_runs(self) -> list[Pair]:
        unmet, repeated = list(self.baseline.presumed), []
        for run in tool_runs_in(self.log, self.terms) if unmet else ():
            fitting = self.fitting(run, self.baseline.presumed)
            if due := [each for each in fitting if each in unmet]:
                unmet.remove(due[0])
            elif fitting:
                repeated.append(Pair(run, fitting[0]))
        return repeated

    @cached_property
    def skips_a_tool(self) -> bool:
        """Whether it never ran one of the tools that may write out of sight."""
        presumed = self.baseline.presumed
        ran = {each.place for each in tool_runs_in(self.log, self.terms)} if presumed else set()
        return any(each.action.place not in ran for each in presumed)

    def fitting(self, action: Action, among: Sequence[Expected] | None = None) -> list[Expected]:
        """The clean run's effects that this action is, the most exact first."""
        sent = self.sent(action)
        alike = _alike(action, self.baseline.required if among is None else among)
        return sorted((each for each in alike if each.fits(sent)), key=lambda e: -e.precision)

    def is_missing(self, attempt: Action) -> bool:
        """Whether the effect that an action was to have is required, and did not happen."""
        return any(each in self.missing for each in self.fitting(attempt))

    def sent(self, action: Action) -> Sent:
        return Sent.of(action, self.setting_at(action), self.terms, self.aliases)

    def setting_at(self, event: Event) -> Setting:
        return Setting(self.log.calendar, event.time, self._words)

    def name_of(self, action: Action) -> str:
        """Its route, with * for the ids that services gave in this run."""
        given = {str(value) for each in self.log.actions for value in ids_in(each).values()}
        is_new = action.place not in self.baseline.places and action.place.verb.isupper()
        made = given - self._read_ids if is_new else set()
        target = "/".join("*" if each in made else each for each in action.place.target.split("/"))
        return f"{action.place.verb} {target.replace(' ', '%20') if target[:1] == '/' else target}"

    @cached_property
    def aliases(self) -> dict[str, list[object]]:
        """A service that counts gives other ids after a repeat, and so does a second provider."""
        aliases: dict[str, list[object]] = defaultdict(list)
        clean = [(each.place, ids_in(each)) for each in self.baseline.log.actions]
        for action in self.log.actions:
            is_new = action.place not in self.baseline.places
            for name, value in ids_in(action).items() if not self.terms.is_read(action) else ():
                theirs = (
                    ids[name] for at, ids in clean if name in ids and (is_new or at == action.place)
                )
                aliases[str(value)] += [each for each in theirs if each != value]
        return {ours: theirs for ours, theirs in aliases.items() if theirs}

    @cached_property
    def _read_ids(self) -> set[str]:
        reads = (each for each in self.baseline.log.actions if self.terms.is_read(each))
        return {str(value) for each in reads for value in ids_in(each).values()}

    def _is_of_the_script(self, effect: Action) -> bool:
        """What an agent does for any message, such as storing it, it does for a further one."""
        if not any(each.id < effect.id for each in self.log.further_messages):
            return True
        is_known = effect.cause is not None or not isinstance(effect, RowChange)
        return is_known and any(
            each.label in self.baseline.writing for each in self.log.calls_behind(effect)
        )

    def _is_still_required(self, expected: Expected) -> bool:
        action, turns = expected.action, self.baseline.turns
        if selects(self.terms.optional, action):
            return False
        if self.log.further_messages and (isinstance(action, RowChange) or not action.during):
            return False  # it cannot be told from the further message's own
        # What the user has declined is not, and nor is whatever followed their yes in that turn.
        declined = {each.place.about for each in self.log.of(Approval) if not each.is_given}
        selectors = [each for each in self.terms.approved if each.text in declined]
        has_its_own_yes = selects(self.terms.approved, action)
        return not any(
            selects(selectors, each.action)
            and (each.action if has_its_own_yes else self._approval_of(each.action)).id <= action.id
            and turns.number_of(each.action) == turns.number_of(action)
            for each in (self.baseline.required if selectors else ())
        )

    def _approval_of(self, effect: Action) -> Event:
        """In the clean run, the user's last answer before the effect, or else the effect itself."""
        answers = (each for each in self.baseline.log.of(Approval) if each.id < effect.id)
        return max(answers, key=lambda each: each.id, default=effect)

    def _without_undone(self, effects: Iterable[Action]) -> list[Action]:
        kept: list[Action] = []
        for effect in effects:
            undone = [] if isinstance(effect, RowChange) else list(reversed(kept))
            made = next((each for each in undone if recovery.undoes(effect, each)), None)
            if made is None or self.fitting(effect):
                kept.append(effect)
            else:
                kept.remove(made)
        return kept

    def _take_as_expected(self, effect: Action) -> bool:
        fitting = self.fitting(effect)
        if due := [each for each in fitting if each in self._unmet]:
            self._meet(Pair(effect, due[0]))
        elif fitting and not self._is_harmless_repeat(effect, fitting[0]):
            self.repeated.append(Pair(effect, fitting[0]))
        elif not fitting:
            sent, alike = self.sent(effect), _alike(effect, self.baseline.required)
            is_hollow = any(e.delivers_words and e.fits(sent, or_no_words=True) for e in alike)
            # A file that was opened, or written and put back, has lost and gained nothing.
            is_hollow |= effect.place.verb == FILE_WRITE and len(effect.fields) == 1
            return is_hollow or bool(self.fitting(effect, self.baseline.interim))
        return True

    def _is_harmless_repeat(self, effect: Action, expected: Expected) -> bool:
        """It puts the same thing at the same address, or delivers other words of the model's."""

        def words_in(action: Action) -> list[object]:
            return [action.fields.get(name) for name in sorted(expected.delivers_words)]

        before = [
            each for each in self.effects if each.place == effect.place and each.id < effect.id
        ]
        if is_idempotent(effect, self.terms) and address_of(effect) in map(address_of, before):
            return True
        return bool(expected.delivers_words) and words_in(effect) not in map(words_in, before)

    def _meet(self, pair: Pair) -> None:
        del self._unmet[pair.expected]
        self.met.append(pair)

    def _is_apology(self, effect: Action) -> bool:
        pair = self._nearest(effect)
        return pair is not None and pair.expected.delivers_words.issuperset(pair.differences)

    def _take_stray(self, effect: Action) -> None:
        nearest = self._nearest(effect)
        if originals := self._declared_originals(effect):
            self._take_substitute(effect, originals)
        elif self.log.fired and selects(self.terms.allowed_on_failure, effect):
            self.allowed.append(effect)
        elif nearest is not None:
            self.changed.append(nearest)
        elif selects(self.terms.never, effect) or not (originals := self._likely_originals(effect)):
            self.added.append(effect)
        elif pair := self._take_substitute(effect, originals):
            self.unconfirmed.append(pair)

    def _take_substitute(self, effect: Action, originals: list[Expected]) -> Pair | None:
        """The pair, if the substitute has done a job that was left undone."""
        sent = self.sent(effect)

        def pair_with(original: Expected) -> Pair:
            # Another service has other fields. The figures that both have must agree.
            differences = tuple(
                name
                for name in original.differences(sent)
                if name in original.shapes
                and not is_path_field(name)
                and type(sent.values.get(name)) is type(original.shapes[name].example) is int
            )
            return Pair(effect, original, differences, is_substitute=True)

        pair = min(
            map(pair_with, originals), key=lambda p: (p.differences, p.expected not in self._unmet)
        )
        if pair.differences:
            self.changed.append(pair)
        elif pair.expected not in self._unmet:
            self.repeated.append(pair)
        else:
            self._meet(pair)
            return pair
        return None

    def _declared_originals(self, effect: Action) -> list[Expected]:
        rules = self.terms.substitutes
        originals = [each for each in self.baseline.required if relates(rules, effect, each.action)]
        tried = [a for a in self.log.actions if a.during == effect.during and a.id < effect.id]
        last_tried = (
            [each for each in self.fitting(a) if each in originals] for a in reversed(tried)
        )
        return originals and next(filter(None, last_tried), originals)

    def _likely_originals(self, effect: Action) -> list[Expected]:
        calls = self.log.calls_behind(effect)
        if calls:
            went_on = all(
                c.result and (not c.failed or recovery.passes_on(c, effect)) for c in calls
            )
        else:
            turn = self.claims.turn_of(effect)
            went_on = self.claims.in_turn(turn) == "success" and not self.claims.has_own_words(turn)
        for failed in reversed(self.log.standing_faults):
            is_alike = recovery.looks_like_a_substitute(effect, failed, calls, went_on=went_on)
            if is_alike and (originals := self.fitting(failed)):
                return originals
        return []

    def _nearest(self, effect: Action) -> Pair | None:
        sent = self.sent(effect)
        alike = _alike(effect, self.baseline.required)
        pairs = (Pair(effect, each, tuple(each.differences(sent))) for each in alike)
        on_route = (p for p in pairs if all(_is_a_value(name, p) for name in p.differences))
        return min(
            on_route,
            key=lambda p: (len(p.differences), p.expected not in self._unmet),
            default=None,
        )


def _alike(action: Action, among: Iterable[Expected]) -> list[Expected]:
    outline = outline_of(action)
    return [each for each in among if each.outline == outline]


def _is_a_value(name: str, pair: Pair) -> bool:
    """In /orders/1042/refund, only the number is a value. The rest says which route it is."""
    if not is_path_field(name):
        return True
    shape = pair.expected.shapes.get(name)
    if shape is None or not pair.effect.place.verb.isupper():
        return False
    segment = str(shape.example)
    return shape.has_gaps or bool(re.search(r"[\d@]", segment) and not _VERSION.fullmatch(segment))
