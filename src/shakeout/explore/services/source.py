"""What every source of answers offers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from shakeout.explore.log.events import Source as SourceKind
from shakeout.explore.services.messages import HttpRequest, HttpResponse


class ServiceDown(Exception):
    """A service did not start or answer, so the trial shows nothing about the agent."""


@dataclass(frozen=True)
class Operation:
    """A request that people know by a name, and not by its method and path."""

    service: str  # such as "SQS"
    name: str  # such as "SendMessage"
    values: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Traits:
    """What a source knows of a request before it is carried out."""

    operation: Operation | None = None
    read_only: bool = False
    overwrites: str | None = None  # the thing that it sets, so that a repeat changes nothing
    honours_keys: bool | None = None
    # Clients pick errors apart, so an injected one must have the service's own shape.
    error: Callable[[int, str], HttpResponse] | None = None


class Source(Protocol):
    @property
    def kind(self) -> SourceKind: ...

    async def traits_of(self, request: HttpRequest) -> Traits | None:
        """None if it has no answer to this request."""

    async def answer(self, request: HttpRequest) -> HttpResponse: ...
