"""Proposes patches for a cause, the smallest first. Each passed once where the test failed."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from shakeout.base.shrink import shrink
from shakeout.base.wording import count, listed
from shakeout.flaky.investigate.patches.refusals import holds_tests
from shakeout.flaky.investigate.repair import borrowing, restoring, sharing, sorting, waiting
from shakeout.flaky.investigate.repair.leaks import Entry, Leak
from shakeout.flaky.investigate.repair.source import CannotEdit, Source, names_of
from shakeout.flaky.investigate.repair.trials import Draft, Trials
from shakeout.flaky.investigate.repository import Refused
from shakeout.flaky.report import Cause, CauseName, Conditions, Seeding

_MOST_SINGLE_LEAKS, _MOST_LEAKS = 6, 30
_MOST_FILES, _MOST_BORROWED_LINES, _MOST_RESETS, _MOST_SINGLE_STEPS = 6, 15, 4, 8

Edit = Callable[[Source], None]
Way = Callable[[Source, Sequence[str], Sequence[Leak], restoring.Aliases], None]


@dataclass(frozen=True)
class Problem:
    cause: CauseName
    conditions: Conditions  # under which the last test of their order fails
    culprits: tuple[str, ...] = ()
    seeded: tuple[Seeding, ...] = ()

    @classmethod
    def of(cls, cause: Cause | None) -> "Problem | None":
        if not (cause and cause.experiment and cause.experiment.conditions.order):
            return None
        experiment = cause.experiment
        return cls(cause.cause, experiment.conditions, experiment.culprits, cause.seeded)

    @property
    def test(self) -> str:
        return self.conditions.order[-1]

    def in_order(self, *order: str, processes: int = 1) -> Conditions:
        return self.conditions.model_copy(update={"order": order, "processes": processes})


class Repairer:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    async def drafts(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        """Each adds to `base`."""
        ways = {
            "polluted": self._undo_leaks,
            "not-idempotent": self._undo_leaks,
            "needs-setup": self._borrow,
            "hash-order": self._sort,
            "timing": self._wait,
        }
        for way in filter(None, (self._seed, ways.get(problem.cause))):
            with suppress(CannotEdit):
                async for draft in way(problem, base):
                    yield draft

    async def side_effect(self, problem: Problem, draft: Draft) -> Problem | None:
        """What a borrowed set-up leaves behind, or finds already there, is a leak as well."""
        if problem.cause != "needs-setup":
            return None
        test, lenders, passes = problem.test, problem.culprits, self._trials.passes
        for order in ((*lenders, test), (test, test), (test, *lenders)):
            conditions = problem.in_order(*order)
            if not await passes(draft, conditions):
                if order == (test, test):
                    return Problem("not-idempotent", conditions)
                if await passes(Draft({}), conditions):
                    return Problem("polluted", conditions, order[:-1])
        return None

    async def _undo_leaks(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        culprits = problem.culprits or (problem.test,)
        order = problem.conditions.order if problem.conditions.processes == 1 else culprits * 2
        entries = await self._trials.watch(base, watched := problem.in_order(*order))
        if not entries:
            return
        *earlier, victim = await self._without_chance_names(entries, base, watched)
        if problem.cause == "not-idempotent":
            async for draft in self._renew_answers(problem, base):
                yield draft
            async for draft in self._reset(problem, base):
                yield draft
        # Of several culprits that it takes together, stopping one is enough.
        for culprit in reversed([each for each in earlier if each.test in culprits]):
            leaks = self._by_likelihood(culprit.leaks, problem, base)
            async for draft in self._unshare(problem, base, culprit, victim, leaks):
                yield draft
            async for draft in self._restore(problem, base, culprit, victim, leaks):
                yield draft
            if draft_of_class := await self._tried(
                problem,
                base,
                self._trials.file_of(problem.test),
                partial(sharing.set_up_for_each_test, owner=names_of(problem.test)[:-1]),
                "run the class's set-up for each of its tests",
            ):
                yield draft_of_class
        async for draft in self._reset(problem, base):
            yield draft

    async def _without_chance_names(
        self, entries: list[Entry], base: Draft, conditions: Conditions
    ) -> list[Entry]:
        """Experiments fix the seed, so a patch that spelt out a random name would pass them."""
        if any(leak.kind == "file" for each in entries for leak in each.leaks):
            other = conditions.model_copy(update={"random_seed": (conditions.random_seed or 0) + 1})
            again = {it.key for each in await self._trials.watch(base, other) for it in each.leaks}
            for each in entries:
                each.leaks = [it for it in each.leaks if it.kind != "file" or it.key in again]
        return entries

    async def _reset(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        """With a function that the project's tests already call for the purpose."""
        trials, file = self._trials, self._trials.file_of(problem.test)
        files = dict.fromkeys((file, *map(trials.file_of, problem.culprits)))
        steps = (step for each in files for step in borrowing.resets_in(trials.source(base, each)))
        for step in islice(steps, _MOST_RESETS):
            edit = partial(borrowing.lend, needy=names_of(problem.test), steps=[step])
            words = f"start {_short(problem.test)} with {step.code}"
            if draft := await self._tried(problem, base, file, edit, words):
                yield draft

    async def _renew_answers(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        file, test = self._trials.file_of(problem.test), names_of(problem.test)
        with suppress(CannotEdit):
            mocks = sharing.mocks_given_values(self._trials.source(base, file), test)
            for index, (name, _, _) in enumerate(mocks):
                edit = partial(sharing.fresh_answer, test=test, index=index)
                words = f"make the answer of {name} anew in each run"
                if draft := await self._tried(problem, base, file, edit, words):
                    yield draft

    async def _unshare(
        self, problem: Problem, base: Draft, culprit: Entry, victim: Entry, leaks: Sequence[Leak]
    ) -> AsyncIterator[Draft]:
        edits: list[tuple[str, Edit, str]] = []
        for leak in (each for each in leaks if each.is_default_argument):
            if at := re.fullmatch(r"((?:\.\w+)+)\.__defaults__\[(\d+)\]", "".join(leak.place[1:])):
                names = at[1].split(".")[1:]
                edit: Edit = partial(sharing.fresh_default, names=names, index=int(at[2]))
                files = dict.fromkeys(file for file, name in culprit.called if name == names[-1])
                words = f"give each call of {'.'.join(names)} a default value of its own"
                edits += [(file, edit, words) for file in files]
        for name in (each for each in culprit.fixtures if each in victim.fixtures):
            edit = partial(sharing.narrow_fixture, names=[name])
            words = f"make the fixture {name} anew for each test"
            edits.append((self._trials.file_of(problem.test), edit, words))
            edit = partial(sharing.copy_fixture, test=names_of(culprit.test), name=name)
            words = f"have {_short(culprit.test)} change a copy of {name}"
            edits.append((self._trials.file_of(culprit.test), edit, words))
        for each in edits:
            if draft := await self._tried(problem, base, *each):
                yield draft

    async def _restore(
        self, problem: Problem, base: Draft, culprit: Entry, victim: Entry, leaks: Sequence[Leak]
    ) -> AsyncIterator[Draft]:
        needed = await self._needed(problem, base, culprit, victim, leaks)
        if not needed:
            return
        what = listed(each.shown for each in needed)
        keys = {each.key for each in needed}
        others = await self._trials.watch(base, self._trials.whole_suite, needed)
        groups: dict[tuple[str, ...], list[Entry]] = {}
        for entry in (culprit, *(each for each in others if each.test != culprit.test)):
            if keys & {leak.key for leak in entry.leaks}:
                with suppress(CannotEdit):
                    groups.setdefault(self._group_of(base, entry.test), []).append(entry)

        def everywhere(alone: Way, together: Way) -> Draft | None:
            draft, tests = base, 0
            for entries in groups.values():
                first, tests = entries[0], tests + len(entries)
                way = alone if len({tuple(names_of(it.test)) for it in entries}) == 1 else together
                theirs = {leak.key for each in entries for leak in each.leaks}
                wanted = [leak for leak in needed if leak.key in theirs]
                if not (changed := self._with(draft, first, way, wanted)):
                    return None
                draft = changed
            where = (
                _short(culprit.test) if tests == 1 else f"the {count(tests, 'test')} that change it"
            )
            words = f"put back {what} after {where}"
            return Draft(draft.texts, (*base.changes, words)) if draft is not base else None

        def at(entry: Entry, way: Way, words: str) -> Draft | None:
            draft = self._with(base, entry, way, needed)
            return draft and Draft(draft.texts, (*base.changes, words))

        each_test, the_group = restoring.after_each_test, restoring.after_the_group
        makers: list[Callable[[], Draft | None]] = []
        if len({group[0] for group in groups}) <= _MOST_FILES:
            makers += [
                partial(everywhere, restoring.by_monkeypatch, each_test),
                partial(everywhere, restoring.after_the_test, each_test),
                partial(everywhere, each_test, each_test),
            ]
        afresh = f"start {_short(victim.test)} with {what} as in a fresh process"
        makers += [
            partial(at, victim, restoring.before_the_test, afresh),
            partial(at, victim, restoring.before_each_test, afresh),
            partial(
                at,
                culprit,
                restoring.after_the_test,
                f"put back {what} after {_short(culprit.test)}",
            ),
            partial(everywhere, the_group, the_group),
        ]
        for make in makers:
            if (draft := make()) and await self._trials.passes(draft, problem.conditions):
                yield draft

    async def _needed(
        self, problem: Problem, base: Draft, culprit: Entry, victim: Entry, leaks: Sequence[Leak]
    ) -> Sequence[Leak]:
        """The fewest leaks whose undoing cures the test."""
        # Between them these reach a leak from the test, from its set-up, and from its class's.
        for entry, way in (
            (culprit, restoring.after_each_test),
            (victim, restoring.before_the_test),
            (culprit, restoring.after_the_group),
        ):

            async def cures(some: Sequence[Leak], entry: Entry = entry, way: Way = way) -> bool:
                draft = self._with(base, entry, way, some) if some else None
                return bool(draft and await self._trials.passes(draft, problem.conditions))

            usable = [each for each in leaks if self._with(base, entry, way, [each])]
            if await cures(usable[:1]):
                return usable[:1]
            for some in (usable, [each for each in usable if each.is_own and not each.is_set_up]):
                if await cures(some):
                    return (await shrink(some[::-1], cures))[::-1]
            # One line that raises would have spoilt them all.
            for leak in usable[1:_MOST_SINGLE_LEAKS] if way is restoring.after_each_test else ():
                if await cures([leak]):
                    return [leak]
        return ()

    def _by_likelihood(self, leaks: Iterable[Leak], problem: Problem, base: Draft) -> list[Leak]:
        words = set()
        for test in (problem.test, *problem.culprits):
            with suppress(CannotEdit):
                source = self._trials.source(base, self._trials.file_of(test))
                words |= set(
                    re.findall(r"\w+", source.code(source.function(names_of(test))).lower())
                )
        unique = {each.key: each for each in leaks}.values()

        def rank(leak: Leak) -> tuple[int, ...]:
            doubts = leak.is_set_up, leak.kind != "patches", leak.word not in words, not leak.is_own
            return *doubts, len(leak.place)

        return sorted(unique, key=rank)[:_MOST_LEAKS]

    def _group_of(self, base: Draft, test: str) -> tuple[str, ...]:
        """The tests that one `setUp` or fixture covers."""
        file, names = self._trials.file_of(test), names_of(test)
        return (
            (file, *names[:-1]) if self._trials.source(base, file).is_unittest(names) else (file,)
        )

    async def _borrow(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        trials, needy = self._trials, names_of(problem.test)
        read = partial(trials.source, base)
        borrower = read(trials.file_of(problem.test))
        steps, at_import, helpers = [], [], []
        for test in problem.culprits:
            lender, names = read(trials.file_of(test)), names_of(test)
            with suppress(CannotEdit):
                steps += borrowing.inherited_steps(lender, names, borrower, needy, read)
                steps += borrowing.steps_of(lender, names, borrower, needy)
                helpers += borrowing.own_checks(lender, names)
            if lender.file != borrower.file:
                at_import += borrowing.steps_at_import(lender, borrower)
        pools = [steps, at_import, [*at_import, *steps], helpers]
        # It may be the test's own set-up that fails.
        for into in (needy, *borrowing.set_ups_of(borrower, needy)):
            for pool in pools:
                if draft := await self._fewest_steps(problem, base, into, pool):
                    yield draft
                    return

    async def _fewest_steps(
        self, problem: Problem, base: Draft, into: Sequence[str], steps: Sequence[borrowing.Step]
    ) -> Draft | None:
        lenders = listed(map(_short, problem.culprits)) if problem.culprits else ""
        words = f"give {_short(problem.test)} the set-up that it borrowed from {lenders}"

        def lent(some: Sequence[borrowing.Step]) -> Draft | None:
            edit = partial(borrowing.lend, needy=into, steps=some)
            return self._edited(base, self._trials.file_of(problem.test), edit, words)

        async def cures(some: Sequence[borrowing.Step]) -> bool:
            draft = lent(some) if some else None
            return bool(draft and await self._trials.passes(draft, problem.conditions))

        pool: list[borrowing.Step] = []
        for step in steps:
            pool += [step] if lent([*pool, step]) else []
        # Parts too, since a step may fail out of its place.
        beginnings = [pool[:length] for length in (len(pool), len(pool) // 2, 2, 3)]
        for part in (*beginnings, *([step] for step in pool[:_MOST_SINGLE_STEPS])):
            if await cures(part):
                fewest = await shrink(part, cures)
                lines = sum(step.code.count("\n") + 1 for step in fewest)
                return lent(fewest) if lines <= _MOST_BORROWED_LINES else None
        return None

    async def _seed(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        """Only ever with a seed that the project sets, and the test is proved to rely on."""
        # Under a polluter's seed the test fails, which is to fail for honest values.
        if not problem.seeded or problem.cause == "polluted":
            return
        trials = self._trials
        steps = [
            borrowing.seeding(trials.source(base, trials.file_of(each.file)), each)
            for each in problem.seeded
        ]
        edit = partial(borrowing.lend, needy=names_of(problem.test), steps=steps)
        words = f"have {_short(problem.test)} set the seed that it relies on"
        if draft := await self._tried(problem, base, trials.file_of(problem.test), edit, words):
            yield draft

    async def _sort(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        entries = await self._trials.watch(base, problem.conditions)
        called = entries[-1].called if entries else []
        for file, name in sorted(called, key=lambda each: holds_tests(each[0])):
            with suppress(CannotEdit):
                places = sorting.sets_read_in_order(self._trials.source(base, file), name)
                for index in range(len(places)):
                    edit = partial(sorting.sort, function_name=name, index=index)
                    words = f"sort the set whose order {name} depends on"
                    if draft := await self._tried(problem, base, file, edit, words):
                        yield draft

    async def _wait(self, problem: Problem, base: Draft) -> AsyncIterator[Draft]:
        file = self._trials.file_of(problem.test)
        source = self._trials.source(base, file)
        for words, edit in waiting.ways_to_wait(source, names_of(problem.test)):
            change = f"have {_short(problem.test)} {words}"
            if draft := await self._tried(problem, base, file, edit, change):
                yield draft

    async def _tried(
        self, problem: Problem, base: Draft, file: str, edit: Edit, words: str
    ) -> Draft | None:
        draft = self._edited(base, file, edit, words)
        return draft if draft and await self._trials.passes(draft, problem.conditions) else None

    def _with(self, base: Draft, entry: Entry, way: Way, leaks: Sequence[Leak]) -> Draft | None:
        def edit(source: Source) -> None:
            way(source, names_of(entry.test), leaks, entry.aliases)

        return self._edited(base, self._trials.file_of(entry.test), edit, "")

    def _edited(self, base: Draft, file: str, edit: Edit, words: str) -> Draft | None:
        try:
            source = self._trials.source(base, file)
            edit(source)
            draft = Draft({**base.texts, file: source.text}, (*base.changes, words))
            self._trials.patch(draft)  # which refuses one that changes nothing
        except (CannotEdit, Refused, SyntaxError):
            return None
        return draft


def _short(test: str) -> str:
    return (names_of(test) or [test])[-1]
