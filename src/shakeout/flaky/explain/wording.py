"""Says in a sentence what the experiments showed."""

import os
import re
from datetime import datetime

from shakeout.base.secrets import HIDDEN, looks_secret
from shakeout.base.wording import clip, listed
from shakeout.flaky.explain.case import Verdict
from shakeout.flaky.explain.lab import Seen
from shakeout.flaky.explain.survey import TIMINGS, moments
from shakeout.flaky.report import Conditions, Seeding

_MOST_LEAKS = 3
_CONTEXT = 15
_NOT_THE_TESTS = re.compile(r"\.pytest_cache|\.hypothesis|\.coverage|pytest-of-|\.benchmarks")


def detail(verdict: Verdict, leaks: list[str], now: datetime) -> str:
    culprits = listed(verdict.culprits) if verdict.culprits else ""
    leaves = f" Left behind: {'; '.join(leaks)}." if leaks else ""
    if verdict.seeded:
        leaves = f" It relies on {listed(map(_seeded_state, verdict.seeded))}."
    match verdict.cause:
        case "randomness" if verdict.seeded:
            return f"Passes alone, and fails once other code has used the same generator.{leaves}"
        case "polluted":
            return f"Passes alone, and fails after {culprits}.{leaves}"
        case "needs-setup":
            return f"Fails alone, and passes after {culprits}.{leaves}"
        case "not-idempotent":
            where = "folder" if verdict.failing.processes > 1 else "process"
            return f"Passes once, and fails the second time in the same {where}.{leaves}"
        case "race":
            company = f" when it runs with {culprits}" if culprits else ""
            between = f", between {listed(leaks)}" if leaks else ""
            return f"Go's race detector finds a data race{company}{between}."
        case "unknown":
            return (
                "Both passed and failed, and no order, seed, clock or timing decides which. If it "
                "uses files or servers outside the project, reset them with --iteration-setup."
            )
    if verdict.rates:
        (factor,) = verdict.factors
        changed = verdict.failing if getattr(verdict.failing, factor) else verdict.passing
        setting = _setting(changed, factor, now)
        return f"{setting[0].upper()}{setting[1:]}, {verdict.rates} otherwise."
    failing, passing = (
        listed(_setting(side, name, now) for name in verdict.factors)
        for side in (verdict.failing, verdict.passing)
    )
    return f"Fails {failing}, and passes {passing}."


def leaks_in(watched: Seen, files: list[str], clues: str) -> list[str]:
    """What was left changed. `clues` is text in which the names that matter are likely to be."""
    found = [(name, _change(name, *values)) for name, *values in watched.facts.get("leaks", [])]
    found += [(path, f"the file {path}") for path in files if not _NOT_THE_TESTS.search(path)]
    words = set(re.findall(r"\w+", clues))

    def is_mentioned(name: str) -> bool:
        return any(word in words for word in re.findall(r"\w+", name)[-1:])

    return ([text for name, text in found if is_mentioned(name)] or [text for _, text in found])[
        :_MOST_LEAKS
    ]


def _seeded_state(seeding: Seeding) -> str:
    return f"the state of `{seeding.generator}`, seeded at {seeding.file}:{seeding.line}"


def _change(name: str, before: str | None, after: str | None) -> str:
    if looks_secret(re.sub(r"\W+", "_", name), after or before or ""):
        before, after = before and HIDDEN, after and HIDDEN
    if before is None or after is None:
        return f"{name} removed" if after is None else f"{name} set to {clip(after, 60)}"
    if clip(before, 60) == clip(after, 60):  # long values: begin near the difference
        start = len(os.path.commonprefix([before, after])) - _CONTEXT  # noqa: RUF071 (not paths)
        before, after = (f"…{each[start:]}" if start > 0 else each for each in (before, after))
    return f"{name} changed from {clip(before, 60)} to {clip(after, 60)}"


def _setting(conditions: Conditions, factor: str, now: datetime) -> str:
    value = getattr(conditions, factor)
    match factor:
        case "hash_seed":
            return f"with PYTHONHASHSEED={value}"
        case "random_seed":
            return f"with the random seed {value}"
        case "cpu":
            return f"with -cpu={value}" if value else "with this machine's number of CPUs"
        case "race":
            return "with -race, which slows it down" if value else "without -race"
        case "timezone":
            return f"with TZ={value}" if value else "in this machine's time zone"
        case "moment" if value:
            return f"at {value[:19].replace('T', ' ')} ({moments(now)[value]})"
        case "moment":
            return "at present"
    return f"when {TIMINGS[value]}" if value else "with the usual timing"
