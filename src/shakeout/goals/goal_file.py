"""The goal file: what is to be done, by whom, within which limits, and what proves it done."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from shakeout.base.documents import LenientSection, Location, SchemaVersion, problem
from shakeout.base.errors import suggest
from shakeout.base.notify import Notify
from shakeout.base.secrets import Redactor
from shakeout.base.wording import clip

MAX_WORKS = 1000
# The runtime adds Works of its own under these names.
PLAN, FINAL, REPAIR = "plan", "acceptance", "repair-"

_NAME = re.compile(r"[^\W_][\w.-]{0,79}")
_TOOL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_FUNCTION = re.compile(r"([^\0\n]+\.py:|\w+(\.\w+)*:)?[^\W\d]\w*")
_VARIABLE = re.compile(r"\$\{?\w+\}?")
_TEN_YEARS_MS = 10 * 366 * 86_400_000


def name_problem(name: str) -> str | None:
    if _NAME.fullmatch(name):
        return None
    return f"`{clip(name)}` must be 1 to 80 letters, digits, `-`, `_` or `.`, with no spaces"


def _check_name(name: str) -> str:
    if cause := name_problem(name):
        raise problem(cause)
    return name


def _check_function(reference: str) -> str:
    if not _FUNCTION.fullmatch(reference):
        raise problem(f"`{clip(reference)}` must be FILE.py:FUNCTION or MODULE:FUNCTION")
    return reference


def _check_storable(text: str) -> str:
    if not text.strip():
        raise problem("this is empty")
    if "\0" in text:
        raise problem("a NUL character cannot be passed on")
    literal = _VARIABLE.sub("", text)
    if Redactor()(literal) != literal:
        raise problem("this looks like a key, and goals are stored; use a $VARIABLE in its place")
    return text


def _check_moment(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise problem(f"`{clip(text)}` must be a time with its zone, such as 2030-01-31T17:00:00Z")
    return text


def _check_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    try:
        data = json.dumps(inputs, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise problem(f"this must be JSON data: {error}") from None
    return dict(json.loads(_check_storable(data.decode())))


def _check_notify(notify: Notify) -> Notify:
    _check_storable(notify.command or notify.webhook or "")
    return notify


Name = Annotated[str, AfterValidator(_check_name)]
Function = Annotated[str, AfterValidator(_check_function)]
Code = Annotated[str, AfterValidator(_check_storable)]
Prose = Annotated[str, AfterValidator(lambda text: Redactor()(text))]
Milliseconds = Annotated[float, Field(gt=0, le=_TEN_YEARS_MS)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class GoalSection(LenientSection):
    _alternatives: ClassVar[tuple[str, ...]] = ()
    _needs_one: ClassVar[bool] = True

    @model_validator(mode="after")
    def _gives_one_alternative(self) -> Self:
        given = [key for key in self._alternatives if getattr(self, key) is not None]
        if len(given) > 1:
            raise problem(f"give either `{given[0]}` or `{given[1]}`, not both", given[1])
        if self._alternatives and self._needs_one and not given:
            raise problem("one of these is required: " + ", ".join(self._alternatives))
        return self


class Price(GoalSection):
    """For a million tokens."""

    input: Money
    output: Money


class Planner(GoalSection):
    model: Code
    instructions: Prose = ""
    price: Price | None = None
    max_requests: int = Field(default=50, ge=1)


class Agent(Planner):
    tools: list[str] | None = None  # all of the goal's, unless given


class Doer(GoalSection):
    """What carries out a Work."""

    _alternatives = ("command", "python", "agent")

    command: Code | None = None
    python: Function | None = None
    agent: Agent | None = None
    approval: bool = False
    timeout_ms: Milliseconds | None = None

    @property
    def is_given(self) -> bool:
        return bool(self.command or self.python or self.agent)


class Criterion(GoalSection):
    _alternatives = ("command", "sql", "python", "ask")

    name: Name
    command: Code | None = None
    sql: Code | None = None
    database: Code | None = None
    python: Function | None = None
    ask: Prose | None = None
    required: bool = True
    timeout_ms: Milliseconds = 600_000
    repair: Doer | None = None

    @model_validator(mode="after")
    def _has_a_database_for_sql(self) -> Self:
        if (self.sql is None) != (self.database is None):
            raise problem("`sql` and `database` go together")
        return self


def _check_criteria(criteria: list[Criterion]) -> list[Criterion]:
    seen = set()
    for index, criterion in enumerate(criteria):
        if criterion.name in seen:
            raise problem(f"there are two criteria named `{criterion.name}`", index, "name")
        seen.add(criterion.name)
    return criteria


Criteria = Annotated[list[Criterion], AfterValidator(_check_criteria)]


class WorkEntry(Doer):
    _needs_one = False  # the goal's `worker` does it otherwise

    id: Name
    instructions: Prose = ""
    inputs: Annotated[dict[str, Any], AfterValidator(_check_inputs)] = Field(default_factory=dict)
    depends_on: list[str] = Field(default_factory=list)
    priority: int = 0
    delay_ms: Milliseconds | None = None
    criteria: Criteria = Field(default_factory=list)


class Tool(GoalSection):
    python: Function
    approval: bool = False
    repeatable: bool = False
    failed_if: Function | None = None


class Limits(GoalSection):
    max_rounds: int | None = Field(default=None, ge=1)
    max_total_cost: Money | None = None
    deadline: Annotated[str, AfterValidator(_check_moment)] | None = None
    max_duration_ms: Milliseconds | None = None
    max_attempts_per_task: int = Field(default=8, ge=1)
    max_concurrent_tasks: int = Field(default=3, ge=1, le=10)
    operation_lease_timeout_ms: Milliseconds = 300_000
    verification_timeout_ms: Milliseconds = 3_600_000


class GoalFile(GoalSection):
    schema_version: SchemaVersion = 1
    id: Name
    requirement: Prose = ""
    works: list[WorkEntry] = Field(default_factory=list, max_length=MAX_WORKS)
    criteria: Criteria = Field(default_factory=list)
    tools: dict[str, Tool] = Field(default_factory=dict)
    worker: Doer | None = None
    planner: Planner | None = None
    limits: Limits = Field(default_factory=Limits)
    queue: Name = "default"
    while_deciding: Literal["wait", "continue"] = "wait"
    notify: Annotated[Notify, AfterValidator(_check_notify)] | None = None

    @model_validator(mode="after")
    def _can_be_carried_out(self) -> Self:
        if not self.works and self.planner is None:
            raise problem("`works` is required, or a `planner` to propose them")
        if self.works and self.planner is not None:
            raise problem("give either `works` or a `planner`, not both", "planner")
        if self.planner and not (self.requirement and self.worker):
            raise problem("a `planner` needs a `requirement`, and a `worker`", "planner")
        if found := graph_problem([(work.id, work.depends_on) for work in self.works]):
            raise problem(found[0], "works", *found[1])
        for index, work in enumerate(self.works):
            if not work.is_given and self.worker is None:
                cause = f"`{work.id}` needs `command`, `python` or `agent`, or the goal a `worker`"
                raise problem(cause, "works", index)
        return self

    @model_validator(mode="after")
    def _names_known_tools(self) -> Self:
        for name in self.tools:
            if not _TOOL_NAME.fullmatch(name):
                cause = f"the tool `{clip(name)}` must be named in ASCII letters, digits, - and _"
                raise problem(cause, "tools", name)
        for at, doer in self.doers():
            for name in (doer.agent and doer.agent.tools) or ():
                if name not in self.tools:
                    cause = f"unknown tool `{name}`; {suggest(name, self.tools)}"
                    raise problem(cause, *at, "agent", "tools")
        return self

    def all_criteria(self) -> Iterator[tuple[Location, Criterion]]:
        for index, criterion in enumerate(self.criteria):
            yield ("criteria", index), criterion
        for position, work in enumerate(self.works):
            for index, criterion in enumerate(work.criteria):
                yield ("works", position, "criteria", index), criterion

    def doers(self) -> Iterator[tuple[Location, Doer]]:
        if self.worker:
            yield ("worker",), self.worker
        for index, work in enumerate(self.works):
            yield ("works", index), work
        for at, criterion in self.all_criteria():
            if criterion.repair:
                yield (*at, "repair"), criterion.repair


def graph_problem(works: Sequence[tuple[str, Sequence[str]]]) -> tuple[str, Location] | None:
    """Why these Works, each a name and its dependencies, cannot be done, and where."""
    places: dict[str, int] = {}
    for index, (name, _) in enumerate(works):
        if cause := name_problem(name):
            return cause, (index, "id")
        if name in (PLAN, FINAL) or name.startswith(REPAIR):
            return f"`{name}` is kept for the runtime's own Works; choose another id", (index, "id")
        if places.setdefault(name, index) != index:
            return f"there are two Works named `{name}`", (index, "id")
    for index, (_, needs) in enumerate(works):
        for position, need in enumerate(needs):
            if need not in places:
                cause = f"unknown Work `{clip(need)}`; {suggest(need, places)}"
                return cause, (index, "dependsOn", position)
    edges: Mapping[str, Sequence[str]] = dict(works)
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        cause = "these Works wait for each other: " + clip(" → ".join(circle), 300)
        return cause, (places[circle[0]], "dependsOn")
    return None
