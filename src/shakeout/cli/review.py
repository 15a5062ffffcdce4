"""`shakeout review`."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shakeout.base.errors import InputError
from shakeout.base.wording import clip, count
from shakeout.cli.common import DEFAULT_OUT, HELD, INCONCLUSIVE, INTERRUPTED, AsJson, show_error
from shakeout.cli.explore import scenario_from

if TYPE_CHECKING:
    from rich.console import Console

    from shakeout.explore.scenario.reading import Scenario
    from shakeout.report.review import Choice, Item


@dataclass
class _Decision:
    item: "Item"
    choice: str | None = None  # None while it is open
    written: bool = False
    problem: str | None = None  # why a choice could not be written


def review(
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="The --out folder of `shakeout explore`.")
    ] = DEFAULT_OUT,
    scenario: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the answers here. [default: the one explored]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Go through a search's questions and findings, and write your answers into the scenario."""
    from shakeout.base.files import json_text
    from shakeout.report.review import read_result
    from shakeout.report.style import console, say

    file = out if os.path.isfile(out) else out / "result.json"
    if not os.path.lexists(file):
        raise InputError(f"there is no {file}; run `shakeout explore` first, or name its --out")
    result, to = read_result(file), console(stderr=as_json)
    decisions = [_Decision(each) for each in result.items()]
    path, interrupted = None, False
    if decisions:
        chosen = scenario_from([str(scenario or _explored(result.scenario, file))], None, "review")
        path = chosen.path
        try:
            _go_through(to, decisions, chosen)
        except KeyboardInterrupt:
            interrupted = True
            to.print()
        _conclude(to, decisions, str(path))
    else:
        say(to, "Nothing to review: there is no question, and no finding that has an answer.")
    if as_json:
        items = [
            {"kind": e.item.kind, "about": e.item.about}
            | {"choice": e.choice, "written": e.written, "problem": e.problem}
            for e in decisions
        ]
        print(
            json_text({"schemaVersion": 1, "scenario": path and str(path), "items": items}), end=""
        )
    unwritten = any(each.problem for each in decisions)
    raise typer.Exit(INTERRUPTED if interrupted else INCONCLUSIVE if unwritten else HELD)


def _explored(scenario: str | None, result: Path) -> str:
    if scenario is None:
        raise InputError(
            "answers go into a scenario, and this search was of a bare command. Write one with "
            "`shakeout init -- COMMAND`, and explore it or name it here with --scenario FILE"
        )
    path = os.path.relpath(os.path.join(result.parent.resolve(), scenario))
    if not os.path.isfile(path):
        raise InputError(f"its scenario {path} is not there; name it with --scenario FILE", result)
    return path


def _go_through(to: "Console", decisions: list[_Decision], scenario: "Scenario") -> None:
    """Each answer is written at once, so that however this ends, none is lost."""
    from shakeout.base.documents import Document
    from shakeout.explore.scenario.answers import holds
    from shakeout.report.review import show_item

    assert scenario.path is not None
    has_quit = False
    for number, decision in enumerate(decisions, 1):
        # Read anew, since an earlier answer or the user's editor may have settled this one.
        document, item = Document(scenario.path).unchecked(), decision.item
        decision.choice = next((c.name for c in item.choices if holds(document, c.fragment)), None)
        if decision.choice or has_quit:
            continue
        position = f"[{number}/{len(decisions)}]"
        show_item(to, item, position, os.path.relpath(scenario.folder), document)
        choices = {each.name: each for each in item.choices}
        name = _ask(to, [*choices, "skip", "quit"])
        has_quit = name == "quit"
        if name in choices:
            _write(to, decision, choices[name], scenario.path)
        to.print()


def _ask(to: "Console", names: list[str]) -> str:
    from shakeout.report.style import plain, say

    keys = ", ".join(f"[{name[0]}]{name[1:]}" for name in names)
    while True:
        to.print(plain(f"{keys}? ", "bold"), end="")
        line = sys.stdin.buffer.readline(1000) if sys.stdin else b""
        typed = line.decode("utf-8-sig", "replace").strip().lower() or ("skip" if line else "quit")
        is_echoed = bool(line) and sys.stdin.isatty()
        if not is_echoed:
            say(to, clip(typed, 40))
        for name in names:
            if typed in (name, name[0]):
                return name
        if not is_echoed:
            # Asking again would give this item the answer that was meant for the next.
            raise InputError(f"`{clip(typed, 40)}` is not one of {keys}; earlier answers are kept")


def _write(to: "Console", decision: _Decision, choice: "Choice", path: Path) -> None:
    from shakeout.explore.scenario.answer_file import add_answer
    from shakeout.report.review import show_fragment
    from shakeout.report.style import say

    try:
        add_answer(path, choice.fragment)
    except InputError as error:
        decision.problem = str(error)
        show_error(error)
        say(to, f"{path} is unchanged. Add this to it by hand:")
        show_fragment(to, choice.fragment)
    else:
        decision.written = True
    decision.choice = choice.name


def _conclude(to: "Console", decisions: list[_Decision], path: str) -> None:
    from shakeout.report.style import say

    written = sum(each.written for each in decisions)
    others = {
        "answered already": sum(
            bool(e.choice and not e.written and not e.problem) for e in decisions
        ),
        "to add by hand": sum(bool(each.problem) for each in decisions),
        "left open": sum(not each.choice for each in decisions),
    }
    first = f"Wrote {count(written, 'answer')} to {path}" if written else f"{path} is unchanged"
    say(to, "; ".join([first, *(f"{n} {what}" for what, n in others.items() if n)]) + ".")
    if written:
        say(to, f"To see what they change:  {shlex.join(['shakeout', 'explore', path])}")
