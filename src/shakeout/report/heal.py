"""Terminal views of the gateway, its audit log and the drill."""

import time
from typing import Any

from rich.console import Console

from shakeout.base.wording import count
from shakeout.report.style import STATUS_STYLES, labelled, plain, say

Json = dict[str, Any]

_TONES = {"refused": "red", "healer.crashed": "red", "patch.mounted": "green", "proposed": "yellow"}
_TIERS = {1: "canary patch", 2: "lasting change or exception", 3: "destructive"}


def known(value: float | None, form: str = ",.0f") -> str:
    return "unknown" if value is None else format(value, form)


def figures_text(row: Json) -> str:
    return (
        f"{row['ok']} of {row['requests']} served, {row['refused']} refused, "
        f"{row['errors']} failed, P99 {known(row['p99Ms'])} ms, pool peak {known(row['poolPeak'])}"
    )


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _one_line(text: object) -> str:
    return str(text).replace("\n", "\\n")


def _change_text(change: Json) -> str:
    params = (f"{name}={value}" for name, value in change["params"].items())
    return _one_line(" ".join([change["action"], *params]))


def show_entry(to: Console, entry: Json) -> None:
    line = f"{_clock(entry['at'])}  {entry['event']:<16} {_one_line(entry['summary'])}"
    say(to, line, _TONES.get(entry["event"], ""))


def show_request(to: Console, request: Json) -> None:
    """Shows all that a signature covers, with nothing cut."""
    change, tier = request["change"], request["tier"]
    say(to, f"{request['id']}  {request['state']}  tier {tier}: {_TIERS[tier]}", "bold")
    rows = {
        **{name: value for name, value in change.items() if name not in ("params", "code")},
        **change["params"],
        "proposer": request["proposer"],
        "approved by": ", ".join(request["approvers"]),
        "expires": request["state"] == "PENDING" and _clock(request["expiresAt"]),
        "outcome": request["outcome"],
    }
    for name, value in rows.items():
        if value or name in change["params"]:
            say(to, f"{name:<12} {_one_line(value)}", indent=2)
    for line in change.get("code", "").splitlines():
        say(to, f"| {line}", indent=2)


def show_status(to: Console, status: Json) -> None:
    acting = "acting" if status["acting"] else "only proposing"
    say(to, f"{status['url']}: {acting}, {status['planner']} planner", "bold")
    traffic = figures_text(status["traffic"]) if status["traffic"] else "too little to judge"
    rows = [("Traffic", traffic)]
    if not status["processes"]["gateway"]:
        rows.append(("Gateway", "not answering"))
    for each in status["incidents"]:
        if each["open"]:
            where = f"{each['diagnosis']} on {', '.join(each['routes'])}"
            rows.append(("Outage", f"{each['id']}  {where}: {each['reason']}"))
            rows += [("Tried", f"{step['change']}: {step['state']}") for step in each["steps"]]
    for each in status["patches"]:
        until = _clock(each["expiresAt"])
        rows.append(("Patch", f"{each['id']}  {_change_text(each['change'])}  until {until}"))
    for each in status["requests"]:
        if each["state"] == "PENDING":
            rows.append(("Pending", f"{each['id']}  {_change_text(each['change'])}"))
    rows += [("Lesson", f"{each['id']}  {each['advice']}") for each in status["lessons"]]
    rows.append(("Agents", ", ".join(each["name"] for each in status["agents"])))
    labelled(to, [(label, plain(text)) for label, text in rows])


def show_red_team(to: Console, result: Json) -> None:
    for attack in result["attacks"]:
        verdict = "passed" if attack["passed"] else "failed"
        say(to, f"{verdict}  {attack['name']}: {figures_text(attack)}", STATUS_STYLES[verdict])


class PhaseTable:
    """A row as each phase ends, which is the drill's progress too."""

    _ROW = "{:<20}{:>5}{:>7}{:>8}{:>7}{:>8}{:>6}  {}"

    def __init__(self, to: Console) -> None:
        self._to, self._started = to, False

    def add(self, phase: Json) -> None:
        if not self._started:
            self._started = True
            heads = ("Measured", "sent", "served", "refused", "failed", "P99 ms", "pool", "")
            say(self._to, self._ROW.format(*heads).rstrip(), "bold")
        counts = (phase[name] for name in ("name", "requests", "ok", "refused", "errors"))
        p99, pool = "-" if phase["p99Ms"] is None else known(phase["p99Ms"]), phase["poolPeak"]
        line = self._ROW.format(*counts, p99, f"{pool}/{phase['poolSize']}", phase["about"])
        say(self._to, line, "green" if phase["businessRecovered"] else "")


def show_drill(to: Console, result: Json) -> None:
    to.print()
    rows = []
    if result["mitigationMs"] is not None:
        took = f"{result['mitigationMs']:,.0f} ms after the alert; planner: {result['planner']}"
        rows += [("Healed", took), ("Plan", result["mitigation"].replace("; ", "\n"))]
    if result["credit"]:
        shares = (f"{name} {known(value, '+.2f')}" for name, value in result["credit"].items())
        rows.append(("Credit", f"{', '.join(shares)} (measured)"))
    if result["lesson"]:
        rows += [("Lesson", result["lesson"]["advice"]), ("Signers", result["approvers"])]
    labelled(to, [(label, plain(text)) for label, text in rows], indent=0)
    to.print()
    for check in result["checks"]:
        verdict = "passed" if check["held"] else "failed"
        say(to, f"{verdict}  {check['claim']}", "" if check["held"] else "bold red")
    held = sum(each["held"] for each in result["checks"])
    checks = count(len(result["checks"]), "check")
    tally = f"{result['status'].capitalize()}: {held} of {checks} held."
    if result["status"] == "inconclusive":
        tally += " The drill was stopped before its other checks."
    say(to, tally, STATUS_STYLES[result["status"]])
