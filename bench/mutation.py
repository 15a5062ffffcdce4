"""How many generated defects the explorer finds, and how many harmless changes it fails."""

import argparse
import contextlib
import math
import os
import random
import sys
import tempfile
import textwrap
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

from mutants import truth, verdicts
from mutants.generation import Mutant, generate
from mutants.styles import STYLES
from targets import judge, show

CACHE = Path(__file__).parent.parent / ".shakeout/mutation-truth"
EQUIVALENTS = 4  # of each style that are explored, since each costs a whole search
GROUPS = {
    "careful": "Careful agents",
    "defect": "Defects",
    "rewrite": "Harmless rewrites",
    "equivalent": "Equivalent mutants",
    "broken": "Mutants that fail with no fault, left out",
    "mislabelled": "Careful agents and rewrites that do harm",
}


@dataclass
class Case:
    mutant: Mutant
    truth: truth.Truth
    result: dict | None = None  # of `shakeout explore`
    verdict: str | None = None

    @property
    def group(self) -> str:
        if self.mutant.origin == "operator":
            return "equivalent" if self.truth.kind == "harmless" else self.truth.kind
        return self.mutant.origin if self.truth.kind == "harmless" else "mislabelled"

    def tell(self) -> None:
        print(f"\n{self.mutant.name}: {self.verdict or self.group}")
        harm = f"{self.truth.harm} ({self.truth.fault})" if self.truth.harm else "no harm"
        lines = [self.mutant.diff, f"Ledger: {harm}"]
        lines += [f"Shakeout: {e}" for e in verdicts.remarks(self.result)] if self.result else []
        print(textwrap.indent("\n".join(lines).strip(), "    "))


def with_truth(mutant: Mutant, cache: Path) -> Case:
    return Case(mutant, truth.cached(mutant.style, mutant.source, cache))


def search(mutant: Mutant, folder: Path) -> dict:
    mutant.style.lay_out(folder / mutant.name, mutant.source)
    return verdicts.explore(folder / mutant.name)


def sample(mutants: list[Mutant], size: int, cache: Path) -> list[Case]:
    """The first `size` defects and rewrites of each style, with no more ground truth than that."""
    cases, taken = [], Counter()
    for mutant in mutants:
        if mutant.origin != "careful" and taken[mutant.style.name, mutant.origin] < size:
            case = with_truth(mutant, cache)
            if case.group not in ("equivalent", "broken"):
                taken[mutant.style.name, mutant.origin] += 1
                cases.append(case)
    return cases


def worth_exploring(cases: list[Case], equivalents: float) -> list[Case]:
    chosen, taken = [], Counter()
    for case in cases:
        taken[case.mutant.style.name, case.group] += 1
        is_spare = (
            case.group == "equivalent" and taken[case.mutant.style.name, case.group] > equivalents
        )
        if not is_spare and case.group not in ("broken", "mislabelled"):
            chosen.append(case)
    return chosen


def explore(cases: list[Case], pool: Executor, folder: Path) -> None:
    results = pool.map(search, [each.mutant for each in cases], repeat(folder))
    for done, (case, result) in enumerate(zip(cases, results, strict=True), 1):
        case.result = result
        print(f"{done}/{len(cases)} {case.mutant.name}: {result['status']}", file=sys.stderr)
    # A sample saves a search: its rewrite stands in for the careful agent.
    careful = {
        each.mutant.style.name: each.result
        for group in ("rewrite", "careful")
        for each in cases
        if each.group == group
    }
    for case in cases:
        baseline = careful.get(case.mutant.style.name, case.result)
        case.verdict = verdicts.verdict(case.result, baseline, harmful=case.group == "defect")


def report(cases: list[Case], *, whole: bool, verbose: bool) -> int:
    unanswered = [e for e in cases if e.group == "careful" and e.verdict not in (None, "passed")]
    for case in sorted(cases, key=lambda each: each.mutant.name):
        is_wrong = case.verdict in ("missed", "falsely failed", "inconclusive")
        if verbose or is_wrong or case.group == "mislabelled" or case in unanswered:
            case.tell()
    print()
    sizes, seen = Counter(e.group for e in cases), Counter(e.verdict for e in cases)
    for group, title in GROUPS.items():
        said = Counter(each.verdict for each in cases if each.group == group and each.verdict)
        show(title, sizes[group], f"({said.total()} explored)")
        names = verdicts.OF_DEFECTS if group == "defect" else verdicts.OF_THE_HARMLESS
        for name in names if said else ():
            show(f"  {name}", 100 * said[name] / said.total(), f"% ({said[name]})")
    targets = [(GROUPS["mislabelled"], sizes["mislabelled"], "<=", 0)]
    if whole:
        targets += [
            ("Defects", sizes["defect"], ">=", 60),
            ("Rewrites", sizes["rewrite"], ">=", 20),
        ]
    if any(seen):
        targets += [
            ("Missed", seen["missed"], "<=", 0),
            ("Falsely failed", seen["falsely failed"], "<=", 0),
            ("Inconclusive", seen["inconclusive"], "<=", 0),
            ("Careful agents that do not simply pass", len(unanswered), "<=", 0),
        ]
    return judge(*targets)


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="styles or mutants: saga, saga/drop-key-1, '*/rename'")
    add("--sample", type=int, metavar="N", help="only N defects and N rewrites of each style")
    add("--seed", default="0", help="picks the sample, and the equivalent mutants")
    add("--all", action="store_true", help="explore every equivalent mutant")
    add("--truth-only", action="store_true", help="ask the ledger, and explore nothing")
    add("--verbose", action="store_true", help="show every mutant, not only the misjudged")
    add("--keep", type=Path, metavar="DIR", help="leave each project and its result in a new DIR")
    add("--cache", type=Path, default=CACHE, metavar="DIR", help="where ground truth is kept")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="mutants side by side")
    return parser


def named(names: list[str]) -> list[Mutant]:
    """With the careful agent of each, which they are compared with."""
    everything = [each for style in STYLES.values() for each in generate(style)]
    chosen = []
    for name in names or STYLES:
        matches = [e for e in everything if fnmatch(e.name, name) or e.style.name == name]
        if not matches:
            arguments().error(f"nothing is named {name}; the styles are {', '.join(STYLES)}")
        chosen += matches
    styles = {each.style for each in chosen}
    return [e for e in everything if e in chosen or (e.origin == "careful" and e.style in styles)]


def main() -> int:
    options = arguments().parse_args()
    if options.keep and options.keep.exists():
        arguments().error(f"{options.keep} already exists")
    mutants = named(options.names)
    mutants.sort(key=lambda each: random.Random(f"{options.seed} {each.name}").random())
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The ground truth forks, which is safe only in a process with no threads.
        pool = ProcessPoolExecutor(options.jobs, get_context("spawn"))
        stack.callback(pool.shutdown, cancel_futures=True)
        if options.sample:
            cases = pool.submit(sample, mutants, options.sample, options.cache).result()
        else:
            cases = list(pool.map(with_truth, mutants, repeat(options.cache)))
        if not options.truth_only:
            equivalents = math.inf if options.all or options.names else EQUIVALENTS
            explore(worth_exploring(cases, equivalents), pool, folder)
    return report(cases, whole=not (options.names or options.sample), verbose=options.verbose)


if __name__ == "__main__":
    sys.exit(main())
