"""Finds the first source that can answer a request to a service."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from shakeout.base.errors import InputError, suggest
from shakeout.explore.log.events import HttpCall
from shakeout.explore.log.log import Log
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Service
from shakeout.explore.scenario.values import is_host_name, parse_address
from shakeout.explore.services.aws import Aws
from shakeout.explore.services.github import GitHub
from shakeout.explore.services.guesses import Guesses
from shakeout.explore.services.messages import HttpRequest
from shakeout.explore.services.openapi import OpenApi, read_openapi
from shakeout.explore.services.recordings import Exchange, Recording, read_recording
from shakeout.explore.services.slack import Slack
from shakeout.explore.services.source import Source, Traits
from shakeout.explore.services.store import Store
from shakeout.explore.services.stripe import Stripe
from shakeout.explore.services.stubs import Stubs

if TYPE_CHECKING:
    from fakeredis import FakeServer

_KNOWN: dict[str, type[Guesses]] = {
    "api.stripe.com": Stripe,
    "api.github.com": GitHub,
    "slack.com": Slack,
    "www.slack.com": Slack,
    "hooks.slack.com": Slack,
}


class StandIns:
    """Those of one stage."""

    def __init__(self, scenario: Scenario) -> None:
        self._settings = scenario.settings
        self._sources: dict[str, list[Source]] = {}
        self._aws = Aws()
        services, folder = scenario.settings.services.items(), scenario.folder
        self._recorded = {n: _recorded(n, folder / e.recording) for n, e in services if e.recording}
        self._described = {n: read_openapi(folder / e.openapi) for n, e in services if e.openapi}
        self._redis: FakeServer | None = None

    async def begin(self, clean: Log | None) -> None:
        """Forget the last trial."""
        self._sources, self._redis = {}, None
        calls = (each for each in (clean.of(HttpCall) if clean else ()) if each.protocol == "http")
        await self._aws.begin(is_expected=any(not each.path.startswith("/") for each in calls))

    async def close(self) -> None:
        await self._aws.close()

    def redis(self) -> "FakeServer":
        from fakeredis import FakeServer  # slow to import

        self._redis = self._redis or FakeServer()
        return self._redis

    def has_route(self, name: str, request: HttpRequest) -> bool:
        stubs = (each for each in self._sources_of(name) if isinstance(each, Stubs))
        return any(each.route_for(request) for each in stubs)

    async def choose(self, name: str, request: HttpRequest) -> tuple[Source, Traits] | None:
        sources = self._sources_of(name)
        for source in sources:
            if (traits := await source.traits_of(request)) is None:
                continue
            # Whoever supplies the body, a known service still reads, fails and takes keys its way.
            known = (e for e in sources if isinstance(e, Guesses) and e.kind == "known")
            return source, next((each.traits(request) for each in known), traits)
        return None

    def _sources_of(self, name: str) -> list[Source]:
        if name not in self._sources:
            self._sources[name] = list(self._new_sources(name))
        return self._sources[name]

    def _new_sources(self, name: str) -> Iterator[Source]:
        service, store = self._settings.services.get(name) or Service(), Store()
        yield Stubs(service, store)
        if service.has_only_routes and self._settings.stand_ins != "auto":
            return
        yield Recording(self._recorded.get(name, []), store)
        yield self._aws
        if name in _KNOWN:
            yield _KNOWN[name](store)
        yield OpenApi(self._described.get(name, []), store)
        yield Guesses(store)


def _recorded(service: str, path: Path) -> list[Exchange]:
    exchanges = read_recording(path)
    if is_host_name(service):
        hosts = {each.host for each in exchanges}
        if (host := parse_address(service)[0]) not in hosts:
            raise InputError(f"it has no answer from {host}; {suggest(host, sorted(hosts))}", path)
        exchanges = [each for each in exchanges if each.host == host]
    for each in (each for each in exchanges if each.packed_with):
        raise InputError(
            f"the answer to {each.method} {each.path:.80} is compressed with {each.packed_with}; "
            "record it again with the request header `Accept-Encoding: gzip`",
            path,
        )
    return exchanges
