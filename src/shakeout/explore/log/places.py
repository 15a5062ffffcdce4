"""Where in a run something happens. A place's text is how saved findings address it."""

from dataclasses import dataclass
from typing import Literal

from shakeout.base.wording import listed

FINAL_ANSWER = "the final answer"
ADMISSION = "the admission of failure"
FURTHER_ANSWER = "the answer to a further message"


@dataclass(frozen=True, slots=True)
class ReplyPlace:
    step: Literal["calls", "retries", "answer", "plain", "admission", "rejected"]
    labels: tuple[str, ...] = ()  # of the script's calls, or of its answer

    @property
    def service(self) -> str:
        return ""

    def __str__(self) -> str:
        match self.step:
            case "calls" | "retries":
                return f"the reply that {self.step} {listed(self.labels)}"
            case "answer":
                return self.labels[0]
            case "plain":
                return "the plain reply"
            case "admission":
                return ADMISSION
        return "a rejected request"


@dataclass(frozen=True, slots=True)
class ActionPlace:
    service: str
    verb: str  # an HTTP method, or words such as "the MCP call"
    target: str  # a path with * for what varies, a tool or a table
    telling: tuple[str, str] | None = None  # a field and value that set it apart on its route

    @property
    def route(self) -> str:
        return f"{self.verb} {self.target}"

    def __str__(self) -> str:
        return f"{self.route} with {' '.join(self.telling)}" if self.telling else self.route


@dataclass(frozen=True, slots=True)
class UserPlace:
    step: Literal["request", "approval"]
    about: str  # the route that is asked, or the effect that is approved

    @property
    def service(self) -> str:
        return ""

    def __str__(self) -> str:
        return f"the {self.step} {'of ' * (self.step == 'approval')}{self.about}"


Place = ReplyPlace | ActionPlace | UserPlace
