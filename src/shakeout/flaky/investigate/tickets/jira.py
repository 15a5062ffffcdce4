"""A ticket in Jira Cloud, through version 3 of its REST API."""

import base64
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from shakeout.base.errors import InputError
from shakeout.base.wording import listed
from shakeout.flaky.investigate.rest import MAX_PAGES, Api, ServiceError, api_address
from shakeout.flaky.investigate.tickets.claim import Ticket
from shakeout.flaky.investigate.tickets.update import Update

Json = dict[str, Any]

# Workflows name their statuses as they like, but each status is in one of three categories.
_IN_PROGRESS, _DONE = "indeterminate", "done"
# A category cannot choose a status: "Blocked" and "In Review" are in progress too.
STATUS_VARIABLE, _USUAL_STATUS = "JIRA_IN_PROGRESS_STATUS", "In Progress"


def jira_api(env: Mapping[str, str]) -> Api:
    missing = [name for name in ("JIRA_URL", "JIRA_EMAIL", "JIRA_API_TOKEN") if not env.get(name)]
    if missing:
        raise InputError(f"a Jira ticket needs {listed(missing)} in the environment")
    pair = base64.b64encode(f"{env['JIRA_EMAIL']}:{env['JIRA_API_TOKEN'].strip()}".encode())
    headers = {"Authorization": f"Basic {pair.decode()}", "Accept": "application/json"}
    return Api("Jira", api_address("JIRA_URL", env["JIRA_URL"]) + "/rest/api/3", headers)


class JiraIssue:
    def __init__(self, api: Api, key: str, working_status: str | None = None) -> None:
        """`working_status` is what the workflow calls In Progress, if the user has said."""
        self.name = key
        self._working_status = working_status
        self._moved_from: str | None = None
        self._note = ""
        self._api = api
        self._path = f"/issue/{key}"
        self._myself: Json = {}

    async def whoami(self) -> str:
        self._myself = self._myself or await self._api.get("/myself")
        return str(self._myself.get("displayName") or self._myself.get("accountId"))

    async def read(self) -> Ticket:
        fields = await self._fields()
        return Ticket(
            description=f"{fields.get('summary', '')}\n\n{as_text(fields.get('description'))}",
            comments=await self._comments(),
            others=self._others(fields),
            closed=_category(fields.get("status")) == _DONE,
            note=self._note,
        )

    async def take(self) -> None:
        fields = await self._fields()
        if self._others(fields):
            return
        # Assigned first, because many workflows let only the assignee start or stop progress.
        await self._assign(self._myself.get("accountId"))
        status, wanted = fields.get("status") or {}, self._working_status or _USUAL_STATUS
        if _category(status) == _IN_PROGRESS or _is_called(status, wanted):
            return
        offered = await self._transitions()
        if transition := _leading_to(wanted, offered):
            self._moved_from = status.get("name")  # before the request, whose answer may be lost
            await self._follow(transition)
            return
        names = dict.fromkeys(f"`{each['to'].get('name')}`" for each in offered)
        lack = (
            f"{self.name} has no transition from `{status.get('name')}` to `{wanted}`. "
            f"Set {STATUS_VARIABLE} to the status for work in progress; "
            f"the workflow offers {listed(names) if names else 'none'}"
        )
        if self._working_status:
            raise InputError(lack)
        self._note = f"the ticket is assigned but not moved: {lack}"

    async def give_back(self) -> None:
        fields = await self._fields()
        if self._others(fields):
            return
        # If somebody has moved it on since, their status stands.
        is_where_we_put_it = _is_called(fields.get("status"), self._working_status or _USUAL_STATUS)
        try:
            if self._moved_from and is_where_we_put_it:
                await self._move_back(self._moved_from)
        finally:
            if fields.get("assignee"):
                await self._assign(None)

    async def comment(self, update: Update) -> None:
        await self._api.call("POST", f"{self._path}/comment", {"body": as_document(update)})

    async def _fields(self) -> Json:
        await self.whoami()
        issue = await self._api.get(f"{self._path}?fields=summary,description,status,assignee")
        return dict(issue.get("fields") or {})

    def _others(self, fields: Json) -> list[str]:
        assignee = fields.get("assignee")
        if not assignee or assignee.get("accountId") == self._myself.get("accountId"):
            return []
        return [assignee.get("displayName") or "somebody else"]

    async def _comments(self) -> list[str]:
        comments: list[str] = []
        for _ in range(MAX_PAGES):
            # Jira may send fewer than were asked for, so count those that came.
            query = f"startAt={len(comments)}&maxResults=100&orderBy=created"
            page = await self._api.get(f"{self._path}/comment?{query}")
            comments += [as_text(each.get("body")) for each in page.get("comments") or ()]
            if not page.get("comments") or len(comments) >= page.get("total", 0):
                break
        return comments

    async def _assign(self, account: str | None) -> None:
        await self._api.call("PUT", f"{self._path}/assignee", {"accountId": account})

    async def _transitions(self) -> list[Json]:
        offered = (await self._api.get(f"{self._path}/transitions")).get("transitions") or ()
        return [each for each in offered if each.get("to")]

    async def _move_back(self, status: str) -> None:
        if not (transition := _leading_to(status, await self._transitions())):
            raise ServiceError(f"the workflow of {self.name} has no transition to {status}", 400)
        await self._follow(transition)

    async def _follow(self, transition: Json) -> None:
        body = {"transition": {"id": transition["id"]}}
        await self._api.call("POST", f"{self._path}/transitions", body)


def _leading_to(status: str, transitions: list[Json]) -> Json | None:
    return next((each for each in transitions if _is_called(each["to"], status)), None)


def _is_called(status: Json | None, name: str) -> bool:
    return str((status or {}).get("name")).strip().casefold() == name.strip().casefold()


def _category(status: Json | None) -> str:
    return str((status or {}).get("statusCategory", {}).get("key"))


def as_document(update: Update) -> Json:
    """In Atlassian Document Format, whose text nodes are never read as markup."""

    def node(kind: str, text: str, **more: object) -> Json:
        return {"type": kind, **more, "content": [{"type": "text", "text": text or "N/A"}]}

    content: list[Json] = []
    for kind, run in groupby(update.blocks(), key=lambda block: block[0]):
        texts = [text for _, text in run]
        if kind == "item":
            items = [{"type": "listItem", "content": [node("paragraph", text)]} for text in texts]
            content.append({"type": "bulletList", "content": items})
        elif kind == "text":
            content += [node("paragraph", text) for text in texts]
        else:
            content += [node("heading", text, attrs={"level": int(kind[1])}) for text in texts]
    return {"version": 1, "type": "doc", "content": content}


def as_text(node: Json | str | None) -> str:
    """A document's words, with headings and items as in Markdown and every link spelt out."""
    if not isinstance(node, dict):
        return node or ""
    kind, attrs = node.get("type"), node.get("attrs") or {}
    if kind == "text":
        text = str(node.get("text", ""))
        links = [(mark.get("attrs") or {}).get("href") for mark in node.get("marks") or ()]
        return text + "".join(f" ({link})" for link in links if link and link != text)
    if kind in ("inlineCard", "blockCard", "embedCard", "mention", "emoji", "status"):
        return f" {attrs.get('url') or attrs.get('text') or ''} "
    inner = "".join(map(as_text, node.get("content") or ()))
    if kind == "heading":
        return f"{'#' * attrs.get('level', 1)} {inner}\n"
    if kind == "listItem":
        return f"- {inner}"
    return inner + "\n" if kind in ("paragraph", "codeBlock", "hardBreak") else inner
