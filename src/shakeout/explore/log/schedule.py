"""Which faults a trial gets, and where. Plain data, so it can be shrunk, saved and replayed."""

from dataclasses import dataclass, field
from typing import Any, Literal

from shakeout.base.wording import ordinal

# What the stand-in model does after a failed tool call.
Reaction = Literal["admit", "retry", "ignore"]

# The `service` of sites that no variable names.
PYTHON_TOOLS = "tool"
MCP_OVER_STDIO = "mcp"
SUBPROCESSES = "subprocess"
FILES = "files"


@dataclass(frozen=True, slots=True, order=True)
class Site:
    """The address of a fault: a place's text, so that it survives changes to the agent."""

    at: str  # "the reply that calls refund", "POST /refunds"
    service: str = ""  # the service's variable; empty for the model
    occurrence: int = 1

    def __str__(self) -> str:
        return self.at if self.occurrence == 1 else f"{self.at} ({ordinal(self.occurrence)} time)"

    @property
    def place(self) -> tuple[str, str]:
        return self.at, self.service


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    variant: str | None
    site: Site


@dataclass(frozen=True, slots=True)
class Schedule:
    faults: tuple[Fault, ...] = ()
    reaction: Reaction = "admit"
    # The user sends one more message at the end. Seeds come from the repr, so it is left out.
    asks_again: bool = field(default=False, repr=False)

    @property
    def assumes(self) -> str | None:
        return None if self.reaction == "admit" else self.reaction


def fault_json(fault: Fault) -> dict[str, Any]:
    site = fault.site
    fields = {"kind": fault.kind, "variant": fault.variant, "at": site.at, "service": site.service}
    repeat = {"occurrence": site.occurrence} if site.occurrence > 1 else {}
    return {name: value for name, value in fields.items() if value} | repeat
