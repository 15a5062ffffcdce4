"""What the clean runs teach about the files in the agent's folder."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from shakeout.explore.log.events import FileChange, ProcessRun
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import FILES

Subjects = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class UsualFiles:
    required: Subjects  # tool calls change them
    own: Subjects  # the agent changes them between its tool calls, or keeps its session there
    unsteady: Subjects  # they get more changes in one clean run than in the other
    names: frozenset[str]
    names_vary: bool
    steady_names: frozenset[str]
    patterns: tuple[str, ...]  # for names with a random part, such as receipt-*.txt

    @classmethod
    def learn(cls, first: Log, second: Log) -> "UsualFiles":
        one, other = ([e for e in log.of(FileChange) if e.lasting] for log in (first, second))
        ours, theirs = (
            {e.place.target for e in each if e.place.service == FILES} for each in (one, other)
        )
        steady = frozenset(ours & theirs)
        pairs = zip(sorted(ours - steady), sorted(theirs - steady), strict=False)
        patterns = tuple(dict.fromkeys(_pattern_for(*each) for each in pairs))
        one, other = ([_named(e, steady, patterns) for e in each] for each in (one, other))
        counts = [Counter((e.subject, e.place.verb) for e in each) for each in (one, other)]
        unequal = (counts[0] - counts[1]) + (counts[1] - counts[0])
        names = [frozenset(e.file for e in each) for each in (one, other)]
        return cls(
            required=frozenset(each.subject for each in one),
            own=frozenset(e.subject for e in first.of(FileChange) if e.is_own),
            unsteady=frozenset(subject for subject, _ in unequal),
            names=names[0],
            names_vary=names[0] != names[1] or any("<" in each for each in names[0]),
            steady_names=steady,
            patterns=patterns,
        )

    def named(self, change: FileChange) -> FileChange:
        return _named(change, self.steady_names, self.patterns)


def _named(change: FileChange, steady: frozenset[str], patterns: tuple[str, ...]) -> FileChange:
    name = change.place.target
    if change.place.service == FILES and name not in steady:
        name = next((each for each in patterns if fnmatchcase(name, each)), name)
    return replace(change, place=replace(change.place, target=name))


def _pattern_for(one: str, other: str) -> str:
    ours, theirs = (re.split(r"([\W_])", each) for each in (one, other))
    differ = [a != b for a, b in zip(ours, theirs, strict=False)]
    from_the_end = [a != b for a, b in zip(ours[::-1], theirs[::-1], strict=False)]
    head, tail = ([*each, True].index(True) for each in (differ, from_the_end))
    return "".join([*ours[:head], "*", *ours[max(head, len(ours) - tail) :]])


def without_files(log: Log) -> Log:
    """As it would be if neither files nor subprocesses were watched."""
    events = (each for each in log.events if not isinstance(each, FileChange | ProcessRun))
    return replace(log, events=tuple(events))
