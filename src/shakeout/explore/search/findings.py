"""What the trials showed: one finding for each root cause, and one question for each effect."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from shakeout.explore.explain.result import Cell, ExploreResult, Finding, Question, Trigger
from shakeout.explore.explain.story import Narrator, causes_of
from shakeout.explore.faults import rarity_of
from shakeout.explore.judge.oracles import Judgement
from shakeout.explore.judge.verdicts import Harm, Oracle
from shakeout.explore.log.schedule import Reaction, Schedule
from shakeout.explore.scenario.settings import Acceptance
from shakeout.explore.search.saved_findings import Archive
from shakeout.explore.search.shrinking import Shrinker, Sighting

REPLAYS = 4
OTHER_REACTIONS: tuple[Reaction, ...] = ("retry", "ignore")
_MOST_TRIGGERS = 50
_MOST_FILES_FOR_AN_EFFECT = 4
_MOST_TRIES_TO_CONFIRM = 3


@dataclass(frozen=True)
class _Key:
    oracle: str
    root: Hashable
    assumes: str | None
    excuse: str | None  # why the user accepts it


@dataclass
class _Entry:
    gravity: int
    lead: Finding
    triggers: dict[tuple[Schedule, str | None], Trigger] = field(default_factory=dict)
    tries: int = 0


class Findings:
    def __init__(
        self, shrinker: Shrinker, narrator: Narrator, archive: Archive, accepted: list[Acceptance]
    ) -> None:
        self._shrinker = shrinker
        self._narrator = narrator
        self._archive = archive
        self._accepted = accepted
        self._entries: dict[_Key, _Entry] = {}
        self._questions: dict[str, tuple[int, Question]] = {}  # with its precedence

    def __len__(self) -> int:
        return len(self._entries)

    async def take(self, judgement: Judgement, depth: int) -> bool:
        """Whether anything was saved. A harm that needs over `depth` faults is left out."""
        log, saved = judgement.run.log, self._archive.saved
        for _, doubt in judgement.doubts:
            known = self._questions.get(doubt.about)
            is_settled = any(
                doubt.intended.fragment == q.answer for _, q in self._questions.values()
            )
            if (known is None and not is_settled) or (known and doubt.precedence > known[0]):
                self._questions[doubt.about] = doubt.precedence, self._narrator.ask(doubt, log)
        for oracle, harm in judgement.primary_harms:
            await self._take_harm(oracle, harm, judgement, depth)
        return self._archive.saved > saved

    def report_to(self, result: ExploreResult) -> None:
        for key, entry in self._entries.items():
            others = (
                t
                for (s, e), t in entry.triggers.items()
                if (s, e) != (entry.lead.schedule, entry.lead.effect)
            )
            entry.lead.other_triggers = sorted(others, key=lambda each: rarity_of(each.schedule))
            entry.lead.accepted_because = key.excuse
        ranked = [
            each.lead
            for each in sorted(
                self._entries.values(),
                key=lambda e: (e.lead.assumes is not None, e.gravity, rarity_of(e.lead.schedule)),
            )
        ]
        result.accepted = [each for each in ranked if each.accepted_because]
        result.findings = [f for f in ranked if f.is_stable and not f.accepted_because]
        result.unstable = [f for f in ranked if not f.is_stable and not f.accepted_because]
        result.questions = [question for _, question in self._questions.values()]
        unknown = {each.schedule for each in result.unknown}
        for cell in result.cells:
            self._fill_in(cell, unknown, strict=result.strict)

    async def _take_harm(self, oracle: Oracle, harm: Harm, first: Judgement, depth: int) -> None:
        log = first.run.log
        sighting, schedule = await self._shrinker.shrink(
            Sighting.of(oracle, harm, log), log.schedule
        )
        if len(schedule.faults) > depth:
            return
        key = self._key(sighting, schedule)
        entry = self._entries.get(key)
        if entry is None:
            # It is listed before its replays, so that an interrupt does not lose it.
            lead = self._narrator.tell(oracle, harm, first.run, key.assumes)
            entry = self._entries[key] = _Entry(oracle.gravity, lead)
        if (schedule, sighting.effect) in entry.triggers:
            return
        leads, trigger = (
            self._may_lead(entry, schedule),
            Trigger(schedule, causes_of(schedule), sighting.effect),
        )
        wants_a_file = key.excuse is None and _is_of_a_new_kind(trigger, entry.triggers.values())
        if leads or wants_a_file or len(entry.triggers) < _MOST_TRIGGERS:
            entry.triggers[schedule, sighting.effect] = trigger
        if not leads and not wants_a_file:
            return
        replays = await self._shrinker.replay(schedule, REPLAYS if leads else 1)
        failures = [(found, each) for each in replays if (found := _harm_in(each, sighting))]
        harm, example = failures[0] if failures and schedule != log.schedule else (harm, first)
        finding = self._narrator.tell(oracle, harm, example.run, key.assumes)
        finding.replays, finding.failed_replays = len(replays), len(failures)
        if finding.is_stable and key.excuse is None:
            self._archive.save(finding, example.run.log)
            trigger.fixture = finding.fixture
        entry.tries += leads
        if leads and (finding.is_stable or not entry.lead.replays):
            entry.lead = finding

    def _may_lead(self, entry: _Entry, schedule: Schedule) -> bool:
        """The best example replays every time, has ordinary faults, and does no other harm."""

        def rank(each: Schedule) -> tuple[tuple[int, int], bool]:
            outcome = self._shrinker.outcomes.get(each)
            return rarity_of(each), outcome is None or len(
                {s.oracle for s in outcome.sightings}
            ) > 1

        if entry.tries >= _MOST_TRIES_TO_CONFIRM:
            return False
        return not entry.lead.is_stable or rank(schedule) < rank(entry.lead.schedule)

    def _key(self, sighting: Sighting, schedule: Schedule) -> _Key:
        excuses = (each.reason for each in self._accepted if each.covers(sighting.oracle, schedule))
        assumes = schedule.assumes or sighting.assumes
        return _Key(sighting.oracle, sighting.root, assumes, next(excuses, None))

    def _fill_in(self, cell: Cell, unknown: set[Schedule], *, strict: bool) -> None:
        outcomes = self._shrinker.outcomes
        schedules = [Schedule((cell.fault,), each) for each in ("admit", *OTHER_REACTIONS)]
        schedules.append(Schedule((cell.fault,), asks_again=True))
        tried = [each for each in schedules if each in outcomes]
        keys = [
            self._key(sighting, each) for each in tried for sighting in outcomes[each].sightings
        ]
        if (alone := outcomes.get(Schedule((cell.fault,)))) and alone.succeeded:
            cell.recovered = None if alone.skipped_a_tool else True
        keys.sort(key=lambda each: (each.excuse is not None, each.assumes is not None))
        cell.oracles = tuple(dict.fromkeys(each.oracle for each in keys))
        cell.finding = next((self._entries[k].lead for k in keys if k in self._entries), None)
        if keys and keys[0].excuse is None:
            cell.outcome = "failed" if strict or keys[0].assumes is None else "warning"
        elif unknown.intersection(tried):
            cell.outcome = "unknown"
        elif tried:
            cell.outcome = "accepted" if keys else "passed"


def _is_of_a_new_kind(trigger: Trigger, known: Iterable[Trigger]) -> bool:
    """Each harmed effect gets files of its own, so that mending one leaves the others failing."""

    def kinds(each: Trigger) -> list[str]:
        return sorted(fault.kind for fault in each.schedule.faults)

    saved = [kinds(each) for each in known if each.fixture and each.effect == trigger.effect]
    return kinds(trigger) not in saved and len(saved) < _MOST_FILES_FOR_AN_EFFECT


def _harm_in(judgement: Judgement, sighting: Sighting) -> Harm | None:
    seen = [(Sighting.of(o, harm, judgement.run.log), harm) for o, harm in judgement.primary_harms]
    alike = [(each != sighting, harm) for each, harm in seen if each.resembles(sighting)]
    return min(alike, key=lambda each: each[0])[1] if alike else None
