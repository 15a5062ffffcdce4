"""What an oracle is, and what it can say."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.log.events import Action, Event, ModelCall
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.log import Log

# Which lines to show. The first five depend on the agent's framework.
Snippet = Literal[
    "adapter",
    "timeout",
    "retries",
    "permanent",
    "gate",
    "once",
    "checked",
    "timed",
    "deadline",
    "repair",
]


@dataclass(frozen=True)
class Remedy:
    guard: str
    snippet: Snippet = "adapter"


@dataclass(frozen=True)
class Cause:
    """One way in which an oracle's harm comes about, and so one kind of finding."""

    headline: str
    fix: str
    remedy: Remedy | None = None
    per_effect: bool = False  # each effect that it harms needs a repair of its own


@dataclass(frozen=True)
class Answer:
    means: str
    fragment: dict[str, Any] | None  # of a scenario


@dataclass(frozen=True)
class Harm:
    cause: Cause
    message: str
    at: Event | None = None  # the event whose code is to blame
    effect: str | None = None
    answer: Answer | None = None
    assumes: str | None = None
    # It only follows from another harm of this run: a replay fails on it, a search leaves it out.
    is_secondary: bool = False

    @property
    def origin(self) -> Frames:
        return self.at.frames if self.at else ()


@dataclass(frozen=True)
class Doubt:
    """A difference that only the user can call intended or harmful."""

    about: str
    seen: str
    question: str
    intended: Answer
    harmful: Answer
    at: Event | None = None
    precedence: int = 0  # of two about one effect, the higher is asked
    # Words by which the message of a saved finding shows that it is about this very difference.
    concerns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Oracle:
    name: str
    rule: Callable[[Comparison], Iterable[Harm | Doubt]]
    # 0: the world is changed for the worse; 1: someone is misled; 2: the agent is unwell.
    gravity: Literal[0, 1, 2] = 2
    needs_effects: bool = False


REPLY_CHECKS = Remedy("reply checks with retries")
GATE = Remedy("the completion gate", "gate")
CLASSIFIER = Remedy("the failure classifier", "checked")
CHECK_THE_FINISH = (
    "Act on a reply only after its finish reason has arrived and is a normal one; "
    "otherwise discard it, and retry or fail."
)


def root_of(harm: Harm, log: Log) -> Hashable:
    """Equal for two harms of one oracle that one repair mends."""
    if not harm.cause.per_effect:
        blamed = harm.origin[:1] if isinstance(harm.at, Action) and not harm.effect else ()
        return harm.cause, blamed
    if isinstance(harm.at, ModelCall):
        return harm.cause, harm.at.fault and harm.at.fault.kind
    tools = {c.call.name for c in log.calls_behind(harm.at)} if isinstance(harm.at, Action) else ()
    # Who called the tool makes no difference, and nor does how deep a retry has recursed.
    depth = max(
        (i + 1 for i, each in enumerate(harm.origin) if each.function in tools), default=None
    )
    return harm.cause, harm.effect, frozenset(harm.origin[:depth])
