"""Finds the first source that can answer a request to a service."""

from collections.abc import Iterator

from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Service
from shakeout.explore.services.github import GitHub
from shakeout.explore.services.guesses import Guesses
from shakeout.explore.services.messages import HttpRequest
from shakeout.explore.services.slack import Slack
from shakeout.explore.services.source import Source, Traits
from shakeout.explore.services.store import Store
from shakeout.explore.services.stripe import Stripe
from shakeout.explore.services.stubs import Stubs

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

    def begin(self) -> None:
        """Forget the last trial."""
        self._sources = {}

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
        yield _KNOWN.get(name, Guesses)(store)
