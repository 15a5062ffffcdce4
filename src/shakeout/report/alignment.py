"""A faulty run's steps lined up with the clean run's, and what differs between them."""

import re
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

from shakeout.explore.explain.result import Moment

Difference = Literal["extra", "missing", "changed"]

_FEWEST_FOLDED = 3
_WORDS = re.compile(r"\w+|\W")
_OMISSION = re.compile(r"\d+ more steps")


@dataclass(frozen=True)
class Pair:
    clean: Moment | None
    faulty: Moment | None
    effect: Difference | None = None

    @property
    def is_same(self) -> bool:
        if self.clean is None or self.faulty is None:
            return False
        return replace(self.clean, seconds=0) == replace(self.faulty, seconds=0)


@dataclass(frozen=True)
class Stretch:
    pairs: list[Pair]
    is_folded: bool


def align(clean: list[Moment], faulty: list[Moment]) -> list[Pair]:
    pairs = _paired(clean[:-1], faulty[:-1])
    if clean or faulty:
        # The last step is how the run ended, and endings belong side by side however they differ.
        pairs.append(Pair(clean[-1] if clean else None, faulty[-1] if faulty else None))
    return _with_effects(pairs, _is_abridged(clean), _is_abridged(faulty))


def stretches(pairs: list[Pair]) -> list[Stretch]:
    """Folds long runs of steps that add nothing, keeping one at either end for context."""
    telling = {0, len(pairs) - 1}
    faults_seen = set()
    for index, pair in enumerate(pairs):
        fault = pair.faulty and pair.faulty.fault
        if pair.effect or (fault and fault not in faults_seen):
            telling |= {index - 1, index, index + 1}
        faults_seen.add(fault)
    found = []
    for is_telling, indexes in groupby(range(len(pairs)), key=telling.__contains__):
        run = [pairs[index] for index in indexes]
        found.append(Stretch(run, not is_telling and len(run) >= _FEWEST_FOLDED))
    return found


def marked(text: str, other: str) -> list[tuple[str, bool]]:
    """`text` in pieces, each with whether `other` lacks it."""
    words = _WORDS.findall(text)
    changes = SequenceMatcher(None, words, _WORDS.findall(other), autojunk=False).get_opcodes()
    return [("".join(words[i:j]), tag != "equal") for tag, i, j, _, _ in changes if i < j]


def _likeness(clean: Moment, faulty: Moment) -> int:
    """Of several attempts at one step, the one that went as in the clean run is its match."""
    if (clean.party, clean.what) != (faulty.party, faulty.what):
        return 0
    return 4 + 2 * (clean.is_effect == faulty.is_effect) + (clean.detail == faulty.detail)


def _paired(clean: list[Moment], faulty: list[Moment]) -> list[Pair]:
    """A weighted longest common subsequence. Ties go to the earlier step: a repeat is the extra."""
    best = [[0] * (len(faulty) + 1) for _ in range(len(clean) + 1)]
    for i in reversed(range(len(clean))):
        for j in reversed(range(len(faulty))):
            together = _likeness(clean[i], faulty[j]) + best[i + 1][j + 1]
            best[i][j] = max(together, best[i + 1][j], best[i][j + 1])
    pairs, i, j = [], 0, 0
    while i < len(clean) and j < len(faulty):
        likeness = _likeness(clean[i], faulty[j])
        if likeness and best[i][j] == likeness + best[i + 1][j + 1]:
            pairs.append(Pair(clean[i], faulty[j]))
            i, j = i + 1, j + 1
        elif best[i][j] == best[i][j + 1]:
            pairs.append(Pair(None, faulty[j]))
            j += 1
        else:
            pairs.append(Pair(clean[i], None))
            i += 1
    return [*pairs, *(Pair(None, m) for m in faulty[j:]), *(Pair(m, None) for m in clean[i:])]


def _with_effects(pairs: list[Pair], clean_abridged: bool, faulty_abridged: bool) -> list[Pair]:
    differences: dict[int, Difference] = {}
    lost: dict[int, tuple[str, str, str]] = {}
    gained: dict[int, tuple[str, str, str]] = {}
    for index, pair in enumerate(pairs):
        before, after = _effect_of(pair.clean), _effect_of(pair.faulty)
        if before and after:
            if before != after:
                differences[index] = "changed"
        elif before:
            lost[index] = before
        elif after:
            gained[index] = after
    # An effect with no match may be among the steps that a long timeline leaves out.
    horizon = max((i for i, pair in enumerate(pairs) if _is_shared_call(pair)), default=-1)
    for index, effect in gained.items():
        # Parallel calls land in any order, and an effect that only moved is no difference.
        moved_from = next((i for i, each in lost.items() if each == effect), None)
        if moved_from is not None:
            del lost[moved_from]
        elif not clean_abridged or index <= horizon:
            differences[index] = "extra"
    for index in lost:
        if not faulty_abridged or index <= horizon:
            differences[index] = "missing"
    return [replace(pair, effect=differences.get(index)) for index, pair in enumerate(pairs)]


def _effect_of(moment: Moment | None) -> tuple[str, str, str] | None:
    return (moment.party, moment.what, moment.detail) if moment and moment.is_effect else None


def _is_shared_call(pair: Pair) -> bool:
    return pair.clean is not None and pair.faulty is not None and pair.clean.party != "process"


def _is_abridged(timeline: list[Moment]) -> bool:
    return any(each.party == "process" and _OMISSION.fullmatch(each.what) for each in timeline)
