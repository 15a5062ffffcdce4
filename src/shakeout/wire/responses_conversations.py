"""OpenAI's conversations: lists of items that both the agent and its responses add to."""

import json
import re
from collections.abc import Iterable
from itertools import count
from urllib.parse import parse_qsl

from shakeout.wire.conversation import Json, Rejection
from shakeout.wire.dialect import CREATED_AT, string

_PATH = re.compile(r"/conversations(?:/([^/]+)(/items)?(?:(?<=/items)/([^/]+))?)?$")
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
_PAGE = 20


def kind_of(item: Json) -> str:
    return item.get("type") or ("message" if "role" in item else "item_reference")


class Conversations:
    """An id that we did not make may be of a real conversation, which starts out empty here."""

    def __init__(self, stored: dict[str, Json]) -> None:
        self._stored = stored  # every item that a request may refer to, by its id
        self._items: dict[str, list[Json]] = {}
        self._metadata: dict[str, Json] = {}
        self._deleted: set[str] = set()
        self._conversation_numbers, self._item_numbers = count(1), count(1)

    def items_of(self, name: str) -> list[Json]:
        if name in self._deleted:
            raise Rejection(f"Conversation with id '{name}' not found.", status=404)
        return self._items.setdefault(name, [])

    def add(self, name: str, given: Iterable[Json]) -> list[Json]:
        added = [self._completed(item) for item in given]
        self._items.setdefault(name, []).extend(added)
        self._stored |= {item["id"]: item for item in added}
        return added

    def _completed(self, item: Json) -> Json:
        kind = kind_of(item)
        if kind == "item_reference":
            return self._stored[item["id"]]
        made_up = f"{_ID_PREFIXES.get(str(kind), 'item')}_item{next(self._item_numbers)}"
        item = item | {"type": kind, "id": str(item.get("id") or made_up)}
        if kind == "message" and isinstance(text := item["content"], str):
            said = {"type": "output_text", "annotations": []}
            part = said if item["role"] == "assistant" else {"type": "input_text"}
            item["content"] = [part | {"text": text}]
        return item if kind == "reasoning" else item | {"status": item.get("status") or "completed"}

    def answer(self, method: str, path: str, query: str, data: bytes) -> Json | None:
        if (found := _PATH.search(path)) is None:
            return None
        name, is_about_items, item_id = found.groups()
        body = json.loads(data or b"{}")
        if name is None:
            if method != "POST":
                return None
            name = f"conv_{next(self._conversation_numbers)}"
            self.add(name, body.get("items") or ())
        items = self.items_of(name)
        match method, bool(is_about_items), item_id:
            case "POST", True, None:
                return _page(self.add(name, body["items"]), has_more=False)
            case "GET", True, None:
                return _listing(items, dict(parse_qsl(query)))
            case "GET", True, _:
                return next((item for item in items if item["id"] == item_id), None)
            case "DELETE", True, str():
                items[:] = [item for item in items if item["id"] != item_id]
            case "DELETE", False, None:
                self._deleted.add(name)
                return {"id": name, "object": "conversation.deleted", "deleted": True}
            case "POST", False, None:
                self._metadata[name] = body.get("metadata") or {}
            case "GET", False, None:
                pass
            case _:
                return None
        about = {"id": name, "object": "conversation", "created_at": CREATED_AT}
        return about | {"metadata": self._metadata.get(name, {})}


def _listing(items: list[Json], options: dict[str, str]) -> Json:
    items = items if options.get("order") == "asc" else items[::-1]
    # The last item with the id, so that paging ends even where an agent has added one twice.
    ends = {item["id"]: place for place, item in enumerate(items, 1)}
    start = ends[options["after"]] if "after" in options else 0
    end = start + max(1, int(options.get("limit", _PAGE)))
    return _page(items[start:end], has_more=end < len(items))


def _page(items: list[Json], *, has_more: bool) -> Json:
    ids = [string(item, "id") for item in items] or [""]
    ends = {"first_id": ids[0], "last_id": ids[-1]}
    return {"object": "list", "data": items, "has_more": has_more, **ends}
