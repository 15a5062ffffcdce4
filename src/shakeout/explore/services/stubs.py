"""The scenario's own routes."""

import json

from shakeout.explore.log.events import Source as SourceKind
from shakeout.explore.log.routes import parse_route
from shakeout.explore.scenario.settings import Service
from shakeout.explore.services.aws import scope_of
from shakeout.explore.services.messages import HttpRequest, HttpResponse
from shakeout.explore.services.source import Traits
from shakeout.explore.services.store import Store


class Stubs:
    kind: SourceKind = "route"

    def __init__(self, service: Service, store: Store) -> None:
        self._service = service
        self._store = store
        self._bodies = service.routes or {}
        self._routes = sorted(self._bodies, key=lambda each: parse_route(each).looseness)

    def route_for(self, request: HttpRequest) -> str | None:
        fitting = (
            r for r in self._routes if parse_route(r).matches(request.method, request.target)
        )
        return next(fitting, None)

    async def traits_of(self, request: HttpRequest) -> Traits | None:
        return Traits() if self.route_for(request) else None

    async def answer(self, request: HttpRequest) -> HttpResponse:
        route = self.route_for(request)
        assert route is not None
        body, status = self._bodies[route], self._service.statuses.get(route, 200)
        content_type = self._service.content_types.get(route)
        if request.method not in ("GET", "HEAD", "OPTIONS"):
            if status < 300:
                self._store.note_write(request, body)
        elif status == 404 and (written := self._store.find(request.path)) is not None:
            body, status, content_type = written, 200, None
        elif status < 300:
            body = self._store.with_written(body, request)
        if body == {} and content_type is None and "s3" in (scope_of(request) or ()):
            body, content_type = "", "application/xml"  # its clients take any JSON for an error
        is_raw = content_type is not None and isinstance(body, str | None)
        text = (body or "") if is_raw else json.dumps(body)
        given = {name.lower(): each for name, each in self._service.headers.get(route, {}).items()}
        headers = {"content-type": content_type or "application/json"} | given
        return HttpResponse(status, text.encode(errors="replace"), list(headers.items()))
