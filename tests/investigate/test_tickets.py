"""Claiming, releasing and commenting, on each tracker and through each kind of failure."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from datetime import UTC, date, datetime

import pytest
from investigate.hosted import TOKEN, document, paragraph
from support import ROOT

from shakeout.base.errors import InputError
from shakeout.flaky.investigate.rest import Api, ServiceError, api_address
from shakeout.flaky.investigate.tickets.choice import Trackers
from shakeout.flaky.investigate.tickets.claim import Claim, Unavailable
from shakeout.flaky.investigate.tickets.update import Update, history_in, is_update

HOSTILE = "a_b *c* <img src=x> [d](e) `f` @everyone #1 \\ | _g_ ### h"


def update(**fields):
    return Update("ABANDONED", date(2026, 3, 1), "Flake Bot", "TEST", "gave up", **fields)


class Desk:
    """One ticket, and what a person at its tracker sees and does."""

    def __init__(self, kind, request, folder):
        self.kind, self.path = kind, folder / "ticket.md"
        self.service = None if kind == "local" else request.getfixturevalue(kind)
        self.name = {"local": str(self.path), "jira": "SHOP-7", "github": "acme/shop#7"}[kind]

    def claim(self):
        return Claim(Trackers(os.environ, self.path.parent).open(self.name, "test_x"))

    @property
    def state(self):
        """Whether it is assigned, and whether it is in progress."""
        if self.kind == "jira":
            assert self.service.status in ("Open", "In Progress")
            return bool(self.service.assignee), self.service.status == "In Progress"
        if self.kind == "github":
            return bool(self.service.assignees), bool(self.service.assignees)
        text = self.path.read_text()
        return "assignee:\n" not in text, "status: In Progress" in text

    def hand_to(self, person):
        if self.kind == "jira":
            self.service.assignee, self.service.status = person, "In Progress"
        elif self.kind == "github":
            self.service.assignees = [person]
        else:
            self.path.write_text(f"---\nstatus: In Progress\nassignee: {person}\n---\n")


@pytest.fixture(params=["local", "jira", "github"])
def desk(request, tmp_path):
    return Desk(request.param, request, tmp_path)


def cycle(claim, **fields):
    async def both():
        await claim.take()
        return await claim.release(update(**fields))

    return asyncio.run(both())


def test_a_ticket_is_claimed_then_released_and_every_page_of_comments_is_history(desk):
    for number in range(5):
        claim = desk.claim()
        asyncio.run(claim.take())
        assert desk.state == (True, True)
        said = update(tried=[f"fix {number}", HOSTILE], why_not=[f"reason {number}\n### x\x1b"])
        assert asyncio.run(claim.release(said)) == []
        assert desk.state == (False, False)
    comments = asyncio.run(desk.claim().tracker.read()).comments
    assert all(map(is_update, comments))
    assert [history_in(each)[1] for each in comments] == [[f"reason {n} ### x"] for n in range(5)]
    assert history_in(comments[4])[0] == ["fix 4", HOSTILE]


def test_somebody_elses_ticket_is_never_taken_from_them(desk):
    desk.hand_to("another-account")
    claim = desk.claim()
    with pytest.raises(Unavailable, match="is assigned to another-account"):
        asyncio.run(claim.take())
    assert asyncio.run(claim.release(update())) == []
    ticket = asyncio.run(claim.tracker.read())
    assert (ticket.others, len(ticket.comments), desk.state) == (
        ["another-account"],
        1,
        (True, True),
    )


def test_a_ticket_taken_over_meanwhile_stays_with_its_new_owner(desk):
    claim = desk.claim()
    asyncio.run(claim.take())
    desk.hand_to("another-account")
    assert asyncio.run(claim.release(update())) == []
    assert desk.state == (True, True)


def test_the_comment_has_its_heading_and_five_sections_and_is_inert():
    text = update(tried=[HOSTILE]).markdown()
    assert [line for line in text.splitlines() if line.startswith("#")] == [
        "## Investigation Update — ABANDONED · 2026-03-01",
        "### What was investigated",
        "### Hypothesis",
        "### What was tried",
        "### Why it didn't hold",
        "### Recommended next step",
    ]
    assert text.count("\nN/A\n") == 4
    assert "Investigator: Flake Bot\n\nClassification: TEST" in text
    assert "\\<img" in text
    assert "@everyone" not in text


def test_a_long_story_still_fits_in_a_jira_comment(jira, request, tmp_path):
    long = [f"{n} " + "word " * 2000 for n in range(50)]
    fields = dict.fromkeys(("investigated", "hypothesis", "tried", "why_not", "next_step"), long)
    assert cycle(Desk("jira", request, tmp_path).claim(), **fields) == []
    assert len(jira.comments) == 1


def test_links_in_a_jira_description_are_spelt_out(jira, request, tmp_path):
    marked = {
        "type": "text",
        "text": "here",
        "marks": [{"type": "link", "attrs": {"href": f"{jira.url}/a"}}],
    }
    jira.description = document(
        paragraph(marked, {"type": "inlineCard", "attrs": {"url": f"{jira.url}/b"}})
    )
    ticket = asyncio.run(Desk("jira", request, tmp_path).claim().tracker.read())
    assert f"here ({jira.url}/a) {jira.url}/b" in ticket.description


def test_a_claim_that_fails_half_way_is_undone(jira, request, tmp_path):
    jira.fail(
        "POST", "/transitions", 400, {"errorMessages": [], "errors": {"sprint": "is required"}}
    )
    claim = Desk("jira", request, tmp_path).claim()
    with pytest.raises(ServiceError, match=r"400 .*sprint: is required"):
        asyncio.run(claim.take())
    assert jira.assignee == "bot"
    asyncio.run(claim.release(update()))
    assert (jira.assignee, jira.status) == (None, "Open")


def test_a_workflow_with_no_way_back_is_reported_and_the_rest_is_still_done(
    jira, request, tmp_path
):
    claim = Desk("jira", request, tmp_path).claim()
    asyncio.run(claim.take())
    del jira.statuses["Open"], jira.statuses["Backlog"]
    assert asyncio.run(claim.release(update())) == [
        "SHOP-7 was not released: the workflow of SHOP-7 has no transition to Open"
    ]
    assert (jira.assignee, len(jira.comments)) == (None, 1)


@pytest.mark.parametrize(
    ("before", "setting", "during"),
    [
        ("Selected", "", "Selected"),
        ("Selected", "in development", "In Development"),
        ("Blocked", "In Development", "Blocked"),
    ],
)
def test_a_transition_is_never_guessed(
    jira, request, tmp_path, monkeypatch, before, setting, during
):
    monkeypatch.setenv("JIRA_IN_PROGRESS_STATUS", setting)
    started = dict.fromkeys(("Blocked", "In Development"), "indeterminate")
    jira.statuses, jira.status = {"Backlog": "new", "Selected": "new"} | started, before
    claim = Desk("jira", request, tmp_path).claim()
    ticket = asyncio.run(claim.take())
    assert (jira.status, jira.assignee) == (during, "bot")
    assert ("Set JIRA_IN_PROGRESS_STATUS" in ticket.note) == (not setting)
    assert asyncio.run(claim.release(update())) == []
    assert (jira.status, jira.assignee) == (before, None)


def test_a_status_that_the_workflow_lacks_is_refused(jira, request, tmp_path, monkeypatch):
    monkeypatch.setenv("JIRA_IN_PROGRESS_STATUS", "Doing")
    with pytest.raises(InputError, match=r"from `Open` to `Doing`.* offers `Backlog`, `In Review`"):
        asyncio.run(Desk("jira", request, tmp_path).claim().take())


def test_a_ticket_that_somebody_moved_on_is_not_moved_back(jira, request, tmp_path):
    claim = Desk("jira", request, tmp_path).claim()
    asyncio.run(claim.take())
    jira.status = "In Review"
    assert asyncio.run(claim.release(update())) == []
    assert (jira.status, jira.assignee) == ("In Review", None)


@pytest.mark.parametrize("arrived", [True, False])
@pytest.mark.parametrize(("kind", "ending"), [("jira", "/comment"), ("github", "/comments")])
def test_a_comment_whose_answer_is_lost_appears_once(request, tmp_path, kind, ending, arrived):
    desk = Desk(kind, request, tmp_path)
    desk.service.fail("POST", ending, 502, after=arrived)
    assert cycle(desk.claim()) == []
    assert len(desk.service.comments) == 1


def test_closed_tickets_stay_closed(jira, github, request, tmp_path):
    jira.status, github.state = "Done", "closed"
    (tmp_path / "ticket.md").write_text("---\nstatus: closed\n---\n")
    for kind in ("local", "jira", "github"):
        with pytest.raises(Unavailable, match="is closed"):
            asyncio.run(Desk(kind, request, tmp_path).claim().take())
    assert jira.writes == github.writes == []


def test_an_assignment_that_github_silently_ignores_is_an_error(github, request, tmp_path):
    github.may_push = False
    with pytest.raises(ServiceError, match="needs push access"):
        asyncio.run(Desk("github", request, tmp_path).claim().take())


def test_a_workflows_token_acts_for_its_actor(github, request, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTOR", "starter")
    github.fail("GET", "/user", 403, {"message": "Resource not accessible by integration"})
    asyncio.run(Desk("github", request, tmp_path).claim().take())
    assert github.assignees == ["starter"]


def test_writes_follow_a_renamed_repository(github, tmp_path):
    tracker = Trackers(os.environ, tmp_path).open(f"{github.url}/acme/old-name/issues/7", "t")
    assert cycle(Claim(tracker)) == []
    assert len(github.comments) == 1


def get_user(github):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    api = Api("GitHub", f"{github.url}/api/v3", {"Authorization": f"Bearer {TOKEN}"}, sleep)
    try:
        return asyncio.run(api.get("/user"))["login"], waits
    except ServiceError as error:
        return str(error), waits


@pytest.mark.parametrize(
    ("status", "body", "headers", "wait"),
    [
        (429, {}, {"Retry-After": 7}, 7),
        (403, {}, {"retry-after": 9}, 9),
        (403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1_000_030}, 30),
        (429, {}, {"X-RateLimit-Reset": f"{datetime.fromtimestamp(1_000_020, UTC):%Y-%m-%dT%H:%MZ}"}, 20),
        (403, {"message": "You have exceeded a secondary rate limit"}, {"x-ratelimit-remaining": 9, "x-ratelimit-reset": 9**9}, 60),
        (503, {}, {"Retry-After": 5}, 5),
        (500, {}, {}, 1),
    ],
)  # fmt: skip
def test_rate_limits_and_passing_failures_are_waited_out(
    github, monkeypatch, status, body, headers, wait
):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    github.fail("GET", "/user", status, body, headers)
    assert get_user(github) == ("Flake-Bot", [wait])


@pytest.mark.parametrize(
    ("status", "body", "headers", "words", "waits"),
    [
        (429, {}, {"Retry-After": 1}, "answered 429", [1, 1, 1]),
        (429, {}, {"Retry-After": 3600}, "try again in 60 minutes", []),
        (403, {"message": "Forbidden"}, {}, "403 to GET /api/v3/user: Forbidden", []),
        (401, {"message": "Bad credentials"}, {}, "Bad credentials (check the token)", []),
        (200, b"<html>Sign in</html>", {}, "check its address", []),
        (302, {}, {"Location": "/api/v3/user"}, "redirects without end", []),
    ],
)
def test_lasting_failures_end_with_their_cause(github, status, body, headers, words, waits):
    github.fail("GET", "/user", status, body, headers, times=9)
    said, waited = get_user(github)
    assert words in said
    assert waited == waits


@pytest.mark.parametrize(
    ("ticket", "words"),
    [
        ("SHOP-7", "needs JIRA_URL, JIRA_EMAIL and JIRA_API_TOKEN"),
        ("seven", "expected KEY-123"),
        ("a/..#1", "expected KEY-123"),
    ],
)
def test_a_ticket_that_cannot_be_opened_says_why(tmp_path, ticket, words):
    with pytest.raises(InputError, match=words):
        Trackers(os.environ, tmp_path).open(ticket, "t")


def test_a_token_never_travels_unencrypted():
    with pytest.raises(InputError, match="must use https"):
        api_address("JIRA_URL", "http://jira.invalid")


def test_a_killed_runs_claim_on_a_local_ticket_lapses_and_a_live_one_holds(request, tmp_path):
    desk = Desk("local", request, tmp_path)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as run:
        desk.hand_to(f"shakeout, process {run.pid}")
        with pytest.raises(Unavailable):
            asyncio.run(desk.claim().take())
        run.communicate(b"\n")
    assert cycle(desk.claim()) == []
    assert desk.state == (False, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_ticket_written_by_hand_keeps_its_own_words(request, tmp_path, encoding):
    desk = Desk("local", request, tmp_path)
    desk.path.write_text(
        "---\nteam: café # ours\nStatus: 'open'\n---\nIt fails.\n", encoding, newline="\r\n"
    )
    cycle(desk.claim())
    assert "team: café # ours\nstatus: Open\n" in desk.path.read_text()
    assert asyncio.run(desk.claim().tracker.read()).description == "It fails."


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("schemaVersion: 2", ":2: schemaVersion 2 needs a newer"),
        ("status: Opne", ":2: .*did you mean `Open`"),
    ],
)
def test_a_bad_local_ticket_is_refused_with_its_line(request, tmp_path, line, words):
    desk = Desk("local", request, tmp_path)
    desk.path.write_text(f"---\n{line}\n---\n")
    with pytest.raises(InputError, match=words):
        asyncio.run(desk.claim().take())


def test_the_stored_sample_opens(request, tmp_path):
    desk = Desk("local", request, tmp_path)
    shutil.copy(ROOT / "tests/samples/investigate/ticket.md", desk.path)
    tried, why_not = history_in(asyncio.run(desk.claim().take()).comments[0])
    assert "drops or weakens the assertion" in why_not[0]
    assert len(tried) == len(why_not)
