"""What a saved result leaves for the user to decide, and how each decision is shown."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from rich.console import Console

from shakeout.base.errors import InputError
from shakeout.base.files import check_version, read_json
from shakeout.explore.explain.result import Fragment
from shakeout.explore.log.frames import Frame, Frames
from shakeout.explore.scenario.answer_text import Layout
from shakeout.explore.scenario.answers import replaced
from shakeout.explore.scenario.yaml_text import flow
from shakeout.report import phrases
from shakeout.report.exploration import show_facts
from shakeout.report.style import say

_MAX_RESULT_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Choice:
    name: str  # its first letter is its key
    means: str
    fragment: Fragment


@dataclass(frozen=True)
class Item:
    kind: Literal["question", "finding"]
    about: str
    origin: Frames
    facts: dict[str, str]
    choices: list[Choice]


class _Stored(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Entry(_Stored):
    """The first release wrote none of these."""

    causes: list[str] = []
    origin: list[Frame] = []
    answer: Fragment | None = None
    answer_means: str | None = None

    def item(
        self, kind: Literal["question", "finding"], about: str, facts: dict[str, str], *more: Choice
    ) -> Item:
        intended = Choice("intended", self.answer_means or "", self.answer or {})
        choices = [each for each in (intended, *more) if each.fragment]
        facts = {"Fault": ", and ".join(self.causes)} | facts
        return Item(kind, about, tuple(self.origin), facts, choices)


class _Question(_Entry):
    about: str
    question: str
    otherwise: Fragment | None = None
    otherwise_means: str | None = None


class _Finding(_Entry):
    oracle: str
    message: str
    headline: str | None = None
    assumes: str | None = None
    story: list[str] = []


class SavedResult(_Stored):
    findings: list[_Finding]
    questions: list[_Question] = []
    scenario: str | None = None  # from the result's folder

    def items(self) -> list[Item]:
        items = []
        for q in self.questions:
            harmful = Choice("harmful", q.otherwise_means or "", q.otherwise or {})
            items.append(q.item("question", q.about, {"Asks": q.question}, harmful))
        for f in self.findings:
            facts = {"Then": phrases.aftermath(f.story), "Harm": f.message}
            title = (f.headline or f.oracle) + (" (a warning)" if f.assumes else "")
            items += [f.item("finding", title, facts)] if f.answer else []
        return items


def read_result(path: Path) -> SavedResult:
    document = read_json(path, _MAX_RESULT_BYTES)
    if not isinstance(document, dict) or "findings" not in document:
        raise InputError("this is not a result of `shakeout explore`", path)
    check_version(document.get("schemaVersion"), 1, path)
    try:
        return SavedResult.model_validate(document)
    except ValidationError as failure:
        error = failure.errors()[0]
        place = ".".join(map(str, error["loc"]))
        raise InputError(f"this result is damaged at {place}: {error['msg']}", path) from None


def show_item(to: Console, item: Item, position: str, folder: str, scenario: Any) -> None:
    """`scenario` is the document that a choice would be merged into."""
    colour = "blue" if item.kind == "question" else "red"
    say(to, f"{position} {item.kind.capitalize()}: {item.about}", f"bold {colour}")
    facts = {"Where": phrases.where(item.origin, folder)} | item.facts
    show_facts(to, {label: text for label, text in facts.items() if text})
    for choice in item.choices:
        to.print()
        say(to, f"{choice.name[0]}  {choice.name.capitalize()}: {choice.means}", "bold", indent=3)
        show_fragment(to, choice.fragment, indent=6)
        for name, value in replaced(scenario, choice.fragment):
            say(to, f"This replaces {name}: {flow(value)}", "yellow", indent=6)
    to.print()


def show_fragment(to: Console, fragment: Fragment, indent: int = 0) -> None:
    for line in Layout().entries(fragment):
        say(to, line, "green", indent)
