"""What was written to one service in one trial, by the path under which it can be read back."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from shakeout.explore.log.fields import last_name, leaves_of
from shakeout.explore.services.messages import HttpRequest, Json

_VERSION = re.compile(r"v\d+\w*|\d+\.\d+|\d{4}-\d\d(-\d\d)?|oauth2")
_NOT_A_FILTER = re.compile(
    r"(per)?page.*|limit|offset|count|max.*|size|top|skip|cursor|(starting)?after|(ending)?before"
    r"|since|until|from|start.*|end.*|oldest|latest|sort.*|orderby|direction|expand.*|include.*"
    r"|fields|format|.*version|.*token|(api)?key|(created|updated).*"
)
_SEARCHES = ("q", "query", "search", "filter")


class Store:
    def __init__(self) -> None:
        self._collections: dict[str, dict[str, Json]] = defaultdict(dict)
        self._deleted: set[str] = set()
        self._minted: Counter[str] = Counter()

    def next_number(self, collection: str) -> int:
        """Counted apart for each collection, so that parallel calls get the same ids every time."""
        self._minted[collection] += 1
        return 1000 + self._minted[collection]

    def find(self, path: str) -> Json | None:
        collection, _, name = path.rpartition("/")
        return self._collections.get(collection, {}).get(name)

    def put(self, path: str, record: Json) -> Json:
        collection, _, name = path.rpartition("/")
        self._collections[collection][name] = record
        self._deleted.discard(path)
        return record

    def delete(self, path: str) -> None:
        collection, _, name = path.rpartition("/")
        self._collections[collection].pop(name, None)
        self._deleted.add(path)

    def was_deleted(self, path: str) -> bool:
        return path in self._deleted

    def records(self, collection: str, query: Mapping[str, str]) -> list[Json]:
        """Also those that were written elsewhere: /orders/7/refunds lists /refunds for order 7."""
        found = list(self._collections.get(collection, {}).values())
        owner, _, name = collection.rpartition("/")
        for other, records in self._collections.items():
            elsewhere, _, other_name = other.rpartition("/")
            if other == collection or other_name != name:
                continue
            if owner.startswith(f"{elsewhere}/"):
                found += [r for r in records.values() if _holds(r, owner.rpartition("/")[2])]
            elif elsewhere.startswith(f"{owner}/"):
                *_, kind, which = elsewhere.split("/")
                found += [{f"{singular(kind)}_id": which} | each for each in records.values()]
        return [each for each in found if all(_fits(each, *pair) for pair in query.items())]

    def note_write(self, request: HttpRequest, reply: object) -> None:
        """For a write that another source has answered."""
        path, said = request.path, reply if isinstance(reply, dict) else {}
        if request.method == "DELETE":
            self.delete(path)
        elif request.method != "POST" or self.is_item(path):
            self.put(path, (self.find(path) or {}) | request.values())
        else:
            record = said | request.values()
            name = str(record.get("id", ""))
            is_free = name and "/" not in name and self.find(f"{path}/{name}") is None
            self.put(f"{path}/{name if is_free else self.next_number(path)}", record)

    def with_written(self, canned: Any, request: HttpRequest) -> Any:
        """A canned list, or an object around one, with what has been written there since."""
        written = self.records(request.path, request.query)
        if not written:
            return canned
        if isinstance(canned, list):
            # The agent may rely on any field that the canned members have.
            model = next((each for each in canned if isinstance(each, dict)), None)
            if canned and model is None:
                return canned
            return [*canned, *((model or {}) | each for each in written)]
        if (name := list_in(canned, request.path)) is None:
            return canned
        members = self.with_written(canned[name], request)
        counts = (n for n in canned if re.fullmatch(r"(total_?)?count|total", n, re.IGNORECASE))
        more = len(members) - len(canned[name])
        return (
            canned
            | {name: members}
            | {n: canned[n] + more for n in counts if type(canned[n]) is int}
        )

    def is_item(self, path: str) -> bool:
        """Whether the path is that of one thing, and not of a collection or an action."""
        collection, _, name = path.rpartition("/")
        if self.find(path) is not None or self.was_deleted(path):
            return True
        return bool(collection and re.search(r"[\d@]", name)) and not _VERSION.fullmatch(name)


def list_in(document: object, path: str) -> str | None:
    """The member of an object that holds the collection at `path`."""
    if not isinstance(document, dict):
        return None
    names = [str(name) for name, value in document.items() if isinstance(value, list)]
    usual = (path.rpartition("/")[2], "data", "items", "results")
    return next((each for each in usual if each in names), names[0] if len(names) == 1 else None)


def singular(name: str) -> str:
    return re.sub(r"ies$", "y", name) if name.endswith("ies") else name.removesuffix("s")


def _fits(record: Json, name: str, wanted: str) -> bool:
    leaves = [(_bare(last_name(each)), str(value).lower()) for each, value in leaves_of(record)]
    if name in _SEARCHES:
        # Search languages differ, but in all of them a value follows its field and an operator.
        terms = re.findall(r"[\w@.-]+", re.sub(r"[^\s:=~]+\s*[:=~]|\b(AND|OR)\b", " ", wanted))
        return all(any(term.lower() in value for _, value in leaves) for term in terms)
    if values := [value for each, value in leaves if each == _bare(last_name(name))]:
        return wanted.lower() in (*values, "all") or not set(wanted.split(",")).isdisjoint(values)
    names_something = re.search(r"[\d@]", wanted) and not _NOT_A_FILTER.fullmatch(_bare(name))
    # A key that went in a header is not in the record.
    return not names_something or "idempoten" in name.lower() or _holds(record, wanted)


def _holds(record: Json, text: str) -> bool:
    return any(str(value) == text for _, value in leaves_of(record))


def _bare(name: str) -> str:
    """`order` for `order_id` and `orderId`."""
    plain = re.sub(r"[^a-z0-9]", "", name.lower())
    return plain.removesuffix("id") or plain
