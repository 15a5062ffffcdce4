"""A goal in the terminal: its graph, what is waiting on whom, and its log."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from shakeout.base.wording import clip, count
from shakeout.report.style import STATUS_STYLES, plain, say

Json = Mapping[str, Any]

_GOOD, _BAD, _HELD = (STATUS_STYLES[each] for each in ("passed", "failed", "inconclusive"))
_STYLES = {
    **dict.fromkeys(("achieved", "resolved", "passed", "accepted"), _GOOD),
    **dict.fromkeys(("failed", "canceled", "rejected", "error", "abandoned"), _BAD),
    **dict.fromkeys(("review", "paused", "waiting", "errored", "skipped"), _HELD),
}
_MARKS = {"resolved": "✓", "active": "▶", "waiting": "◷", "proposed": "○"}
_MOST_LANES = 12
_QUESTION_LINES = 40


def _state(status: str, width: int = 0) -> Text:
    return Text(status.ljust(width), _STYLES.get(status, ""))


def _line(to: Console, *parts: Text | str) -> None:
    line = Text.assemble(*(part if isinstance(part, Text) else plain(part) for part in parts))
    line.rstrip()
    to.print(line, soft_wrap=True)


def show_goals(to: Console, goals: Sequence[Json]) -> None:
    width = max((len(goal["id"]) for goal in goals), default=0)
    for goal in goals:
        created = goal["createdAt"][:16].replace("T", " ")
        _line(to, f"{goal['id']:<{width}}  ", _state(goal["status"], 11), f"created {created} UTC")
    if not goals:
        say(to, "There are no goals yet.")


def show_status(to: Console, goal: Json, flags: Sequence[str] = ()) -> None:
    """`flags` are what a suggested command needs to reach the same database."""
    _line(to, plain(goal["id"], "bold"), "  ", _state(goal["status"]), f"  {_spending(goal)}")
    for text in filter(None, (goal["requirement"], goal["reason"])):
        say(to, clip(text, 300), "dim")
    to.print()
    _show_graph(to, goal)
    _show_criteria(to, goal)
    for decision in goal["decisions"]:
        if decision["status"] == "pending":
            _show_decision(to, goal["id"], decision, flags)
    for notice in goal["notices"]:
        if notice["status"] == "pending" and notice["error"]:
            untold = f"Nobody has been told of {notice['id']} yet: {notice['error']}"
            say(to, f"\n{untold}\nA worker, or another run, will try again.", _HELD)
    if any(wait["text"].startswith("cannot start") for wait in goal["waiting"]):
        say(to, "\nRaise the limit in the goal file, then run it again with --update.", _HELD)


def _spending(goal: Json) -> str:
    most_rounds, most_cost = goal["maxRounds"], goal["maxTotalCost"]
    parts = [
        f"{goal['rounds']} of {count(most_rounds, 'round')}"
        if most_rounds
        else count(goal["rounds"], "round")
    ]
    if goal["cost"] or most_cost is not None:
        parts.append(
            f"cost {goal['cost']:.4g}" + ("" if most_cost is None else f" of {most_cost:g}")
        )
    if goal["deadline"]:
        parts.append(f"deadline {goal['deadline'][:16].replace('T', ' ')} UTC")
    return ", ".join(parts)


def _show_graph(to: Console, goal: Json) -> None:
    works = {work["id"]: work for work in goal["works"]}
    waits = {wait["work"]: wait["text"] for wait in goal["waiting"]}
    checks = {check["id"]: check for each in goal["acceptances"] for check in each["checks"]}
    rows = _drawn(_edges(works))
    lanes, names = max((len(a + b) for _, a, b in rows), default=0), max(map(len, works), default=0)
    for name, left, right in rows:
        work, notes = works[name], []
        if work["repairs"]:
            notes.append(f"for the gap in {checks[work['repairs']]['criterion']}")
        if work["attempts"] > 1:
            notes.append(count(work["attempts"], "attempt"))
        if name in waits:
            notes.append(clip(waits[name], 200))
        mark = Text(_MARKS.get(work["status"], "✗"), _STYLES.get(work["status"], ""))
        after = Text(right.ljust(lanes - len(left)), "dim")
        label = f" {name:<{names}}  "
        _line(
            to,
            "  ",
            Text(left, "dim"),
            mark,
            after,
            label,
            _state(work["status"], 10),
            "; ".join(notes),
        )


def _edges(works: Mapping[str, Json]) -> dict[str, list[str]]:
    """Each Work after those that it needs, with the order that the runtime's own Works imply."""
    needs = {name: list(dict.fromkeys(work["dependsOn"])) for name, work in works.items()}
    ordinary = [name for name, work in works.items() if work["kind"] == "work"]
    if "plan" in works:
        needs |= {name: ["plan"] for name in ordinary if not needs[name]}
    if "acceptance" in works:
        needed = {need for name in ordinary for need in needs[name]}
        needs["acceptance"][:0] = [name for name in ordinary if name not in needed]
    ordered: dict[str, list[str]] = {}
    stack = list(reversed(needs))
    while stack:
        if missing := [need for need in needs[stack[-1]] if need not in ordered]:
            stack += reversed(missing)
        else:
            name = stack.pop()
            ordered[name] = needs[name]
    return ordered


def _drawn(needs: Mapping[str, list[str]]) -> list[tuple[str, str, str]]:
    """One row a Work, as its name and the lines on either side of its mark.

    A Work's line runs down its own lane to the last Work that needs it, as in `git log --graph`.
    """
    last_use = {need: name for name in needs for need in needs[name]}
    lanes: list[str | None] = []
    rows = []
    for name, needed in needs.items():
        sources = [lanes.index(need) for need in needed]
        ending = [lane for lane in sources if last_use[lanes[lane] or ""] == name]
        own = min(ending) if ending else [*lanes, None].index(None)
        lanes += [None] * (own + 1 - len(lanes))
        if len(lanes) > _MOST_LANES:
            # Wider than anyone could follow. Each row still says which Works it waits for.
            return [(each, "", "") for each in needs]
        low, high = min([own, *sources]), max([own, *sources])
        cells = []
        for lane, held in enumerate(lanes):
            if lane in sources:
                shapes = "╰┴╯" if lane in ending else "├┼┤"
                cell = shapes[0 if lane == low else 2 if lane == high else 1]
            else:
                cell = "│" if held else "─" if low < lane < high else " "
            cells.append(cell + ("─" if low <= lane < high else " "))
        rows.append((name, "".join(cells[:own]), "".join(cells[own:])[1:]))
        for lane in ending:
            lanes[lane] = None
        lanes[own] = name if name in last_use else None
    return rows


def _show_criteria(to: Console, goal: Json) -> None:
    latest = {each["work"]: each["checks"] for each in goal["acceptances"]}
    if latest:
        to.print()
    for work, checks in latest.items():
        for check in checks:
            notes = "" if check["required"] else " (optional)"
            if check["status"] != "passed" and check["detail"]:
                notes += f": {clip(check['detail'], 200)}"
            if successor := check["successor"] or check["decision"]:
                notes += f" → {successor}"
            _line(to, "  ", _state(check["status"], 9), f"{work}: {check['criterion']}{notes}")


def _show_decision(to: Console, goal_id: str, decision: Json, flags: Sequence[str]) -> None:
    lines = decision["question"].split("\n")
    # What is to be approved is shown whole.
    if len(lines) > _QUESTION_LINES and decision["kind"] == "failure":
        lines[5 : -_QUESTION_LINES + 5] = ["…"]
    to.print()
    _line(to, Text(f"{decision['id']:<4}", _HELD), lines[0])
    for line in lines[1:]:
        say(to, line, indent=4)
    if decision["dependents"]:
        also = clip(", ".join(decision["dependents"]), 300)
        say(to, f"To retire it is also to retire: {also}", "dim", indent=4)
    for option in decision["options"]:
        words = ["shakeout", "goal", "decide", goal_id, decision["id"], option, *flags]
        say(to, shlex.join(words), "cyan", indent=6)


def show_event(to: Console, event: Json) -> None:
    moment = event["at"][:19].replace("T", " ")
    subject = f"{event['kind']} {clip(event['id'][: 8 if event['kind'] == 'call' else 200])} "
    why = f"  {clip(event['why'], 200)}" if event["why"] else ""
    _line(
        to,
        Text(f"{moment}  {event['actor']:<7}", "dim"),
        subject,
        _state(event["status"] or ""),
        why,
    )


def show_step(to: Console, at: str, subject: str, status: str, why: str) -> None:
    """One line of a running commentary."""
    _line(
        to, Text(f"{at[11:19]}  ", "dim"), f"{subject} ", _state(status), why and f": {clip(why)}"
    )
