"""GitHub's REST API, in outline."""

import re

from shakeout.explore.services.guesses import Guesses
from shakeout.explore.services.messages import HttpRequest, HttpResponse, Json, json_response
from shakeout.explore.services.source import Traits

_API, _SITE = "https://api.github.com", "https://github.com"
_USER = {"login": "shakeout", "id": 1, "type": "User", "url": f"{_API}/users/shakeout"}
_REPOSITORY = re.compile(r"/repos/([^/]+)/([^/]+)")
_NAMED = re.compile(
    r"/user|/(users|orgs|gists)/[^/]+|/repos/[^/]+/[^/]+"
    r"(/(branches|commits|labels|contents|git/refs?|releases/tags)/.+(?<!/comments)|/readme)?"
)
_ONLY_READ = re.compile(r"/markdown(/raw)?|/app/installations/\d+/access_tokens")
_SETS = re.compile(r".*/\d+/(labels|assignees|requested_reviewers|reactions)|.*/git/(blob|tree)s")
# GitHub refuses a second one of these with the same value.
_UNIQUE = {"pulls": "head", "refs": "ref", "repos": "name", "releases": "tag_name"}
_NUMBERED = ("issues", "pulls", "milestones")
_SHA = "0123456789" * 4


class GitHub(Guesses):
    kind = "known"
    created_status = 201

    def traits(self, request: HttpRequest) -> Traits:
        path = request.path
        return Traits(
            read_only=bool(_ONLY_READ.fullmatch(path)),
            overwrites=path if request.method == "PATCH" or _SETS.fullmatch(path) else None,
            honours_keys=False,
            error=self.error,
        )

    def special(self, request: HttpRequest, values: Json) -> HttpResponse | None:
        path = request.path
        if path.endswith("/access_tokens"):
            return json_response(201, {"token": "shakeout", "expires_at": "2099-01-01T00:00:00Z"})
        if path.startswith("/search/"):
            words = request.query.get("q", "")
            repository = re.search(r"\brepo:(\S+)", words)
            issues = f"/repos/{repository[1]}/issues" if repository else ""
            items = self.store.records(issues, {"q": re.sub(r"\b\w+:\S+", "", words)})
            found = {"total_count": len(items), "incomplete_results": False, "items": items}
            return json_response(200, found)
        unique = _UNIQUE.get(path.rpartition("/")[2]) if request.method == "POST" else None
        if unique in values and self.store.records(path, {unique: str(values[unique])}):
            return self.error(422, f"Validation Failed: this {unique} already exists")
        return super().special(request, values)

    def is_item(self, path: str) -> bool:
        return bool(_NAMED.fullmatch(path)) or path.rpartition("/")[2].isdigit()

    def created(self, collection: str, values: Json) -> tuple[object, Json]:
        number = self.store.next_number(collection)
        record = self.assumed(f"{collection}/{number}") | values
        for name, key in (("labels", "name"), ("assignees", "login")):
            if isinstance(values.get(name), list):
                record[name] = [{key: e} if isinstance(e, str) else e for e in values[name]]
        return number, record

    def assumed(self, path: str) -> Json:
        collection, _, name = path.rpartition("/")
        number = int(name) if re.fullmatch(r"[0-9]{1,18}", name) else 1
        page = _SITE + path.removeprefix("/repos").replace("/pulls/", "/pull/")
        record: Json = {"id": number, "url": _API + path, "html_url": page}
        if named := _REPOSITORY.fullmatch(path):
            owner = _USER | {"login": named[1]}
            about = {"name": name, "full_name": f"{named[1]}/{name}", "owner": owner}
            return record | about | {"default_branch": "main", "private": False}
        if collection.rpartition("/")[2] in _NUMBERED:
            empty: Json = {"title": "", "body": "", "labels": [], "assignees": []}
            return record | {"number": number, "state": "open", "user": _USER} | empty
        if collection in ("", "/users", "/orgs"):
            return record | {"login": name if collection else _USER["login"]}
        commit = {"sha": _SHA}
        return record | commit | {"name": name, "commit": commit, "object": commit}

    def listing(self, request: HttpRequest, records: list[Json]) -> object:
        return records[::-1]

    def deleted(self, path: str) -> HttpResponse:
        return HttpResponse(204, b"")

    def error(self, status: int, message: str) -> HttpResponse:
        return json_response(status, {"message": message, "status": str(status)})
