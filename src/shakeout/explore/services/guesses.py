"""The last resort: answers as a plain REST service would, from what has been written to it."""

from shakeout.base.secrets import dummy_for
from shakeout.explore.log.events import Source as SourceKind
from shakeout.explore.services.messages import HttpRequest, HttpResponse, Json, json_response
from shakeout.explore.services.source import Traits
from shakeout.explore.services.store import Store, singular

_READS = ("GET", "HEAD", "OPTIONS")


class Guesses:
    """A known service is these guesses, with its own shapes in place of the plain ones."""

    kind: SourceKind = "guess"
    created_status = 200

    def __init__(self, store: Store) -> None:
        self.store = store
        self._asked_to_write: set[str] = set()
        self._assumed: set[str] = set()
        self._blobs: dict[str, HttpResponse] = {}

    async def traits_of(self, request: HttpRequest) -> Traits:
        if request.method not in _READS:
            self._asked_to_write.add(request.path)
        return self.traits(request)

    async def answer(self, request: HttpRequest) -> HttpResponse:
        path, values = request.path, request.values()
        if (special := self.special(request, values)) is not None:
            return special
        if request.method in _READS:
            return self._blobs.get(path) or self._read(request)
        self._blobs.pop(path, None)
        if request.method == "DELETE":
            self.store.delete(path)
            return self.deleted(path)
        if request.method == "POST" and not self.is_item(path):
            name, record = self.created(path, values)
            return json_response(self.created_status, self.store.put(f"{path}/{name}", record))
        if request.method == "PUT" and request.body and not values:
            kind = request.headers.get("content-type", "application/octet-stream")
            self._blobs[path] = HttpResponse(200, request.decoded_body(), [("content-type", kind)])
        before = self.store.find(path) if request.method != "PUT" else None
        return json_response(200, self.store.put(path, (before or self.assumed(path)) | values))

    def traits(self, request: HttpRequest) -> Traits:
        return Traits(honours_keys=False)

    def special(self, request: HttpRequest, values: Json) -> HttpResponse | None:
        """The answer to a request that neither reads nor writes a record."""
        if "grant_type" in values | request.query:
            token = {"access_token": dummy_for(""), "token_type": "Bearer", "expires_in": 3600}
            return json_response(200, token)
        return json_response(200, {"data": {}}) if request.path.endswith("/graphql") else None

    def is_item(self, path: str) -> bool:
        return self.store.is_item(path)

    def created(self, collection: str, values: Json) -> tuple[object, Json]:
        """The last segment of its path, and the record."""
        kind = singular(collection.rpartition("/")[2].partition(".")[0]) or "item"
        record = {"id": f"{kind}_{self.store.next_number(collection)}"} | values
        return record["id"], record

    def assumed(self, path: str) -> Json:
        """A thing that the agent names, and that nobody has written in this trial."""
        return {"id": path.rpartition("/")[2]}

    def listing(self, request: HttpRequest, records: list[Json]) -> object:
        is_plural = request.path.partition(".json")[0].endswith("s")
        return records if records or is_plural or request.path in self._asked_to_write else {}

    def deleted(self, path: str) -> HttpResponse:
        return json_response(200, self.assumed(path) | {"deleted": True})

    def error(self, status: int, message: str) -> HttpResponse:
        return json_response(status, {"error": message})

    def _read(self, request: HttpRequest) -> HttpResponse:
        path = request.path
        if not self.is_item(path):
            records = self.store.records(path.removesuffix("/search"), request.query)
            return json_response(200, self.listing(request, records))
        collection, _, name = path.rpartition("/")
        found = self.store.find(path)
        if found is None and not self.store.was_deleted(path):
            # After a write, the agent is asking whether it went through, perhaps by its own name.
            if path in self._assumed or self._asked_to_write.isdisjoint((path, collection)):
                self._assumed.add(path)
                return json_response(200, self.assumed(path))
            found = next(iter(self.store.records(collection, {"named": name})), None)
        return json_response(200, found) if found else self.error(404, "Not Found")
