"""Telling from what `--ticket` says where a ticket is kept."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.flaky.investigate.attempts import slug
from shakeout.flaky.investigate.github import REPOSITORY, GitHub
from shakeout.flaky.investigate.rest import Api
from shakeout.flaky.investigate.tickets.claim import Tracker
from shakeout.flaky.investigate.tickets.github_issues import GitHubIssue
from shakeout.flaky.investigate.tickets.jira import STATUS_VARIABLE, JiraIssue, jira_api
from shakeout.flaky.investigate.tickets.local import LocalTicket

LOCAL = "local"
_JIRA_KEY = r"(?P<key>[A-Za-z][A-Za-z0-9_]+-\d+)"


class Trackers:
    def __init__(self, env: Mapping[str, str], out: Path) -> None:
        self._env = env
        self._out = out

    @cached_property
    def github(self) -> GitHub:
        return GitHub(self._env)

    @cached_property
    def _jira(self) -> Api:
        return jira_api(self._env)

    def open(self, ticket: str, test: str) -> Tracker:
        if ticket == LOCAL:
            return LocalTicket(self._out / "tickets" / f"{slug(test)}.md", test)
        if ticket.lower().endswith(".md") and "://" not in ticket:
            return LocalTicket(Path(ticket), test)
        site = re.escape(self._env.get("JIRA_URL", "").rstrip("/"))
        if found := re.fullmatch(rf"(?:{site}/browse/)?{_JIRA_KEY}(?:\?.*)?", ticket):
            return JiraIssue(self._jira, found["key"].upper(), self._env.get(STATUS_VARIABLE))
        found = re.fullmatch(rf"{REPOSITORY}#(?P<number>\d+)", ticket, re.ASCII)
        if found := found or self.github.link_pattern(r"/issues/(?P<number>\d+)").match(ticket):
            if not self.github.has_token:
                raise InputError("a GitHub issue needs GITHUB_TOKEN in the environment")
            return GitHubIssue(self.github, found["repository"], int(found["number"]))
        raise InputError(
            f"--ticket {ticket}: expected KEY-123, OWNER/REPO#123, a .md file, `{LOCAL}`, or a "
            "link under JIRA_URL or GITHUB_SERVER_URL"
        )
