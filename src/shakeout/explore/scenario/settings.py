"""The scenario file: which agent to run, what the model does, and what the agent may touch."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from shakeout.base.documents import (
    LenientSection,
    SchemaVersion,
    problem,
)
from shakeout.base.errors import suggest
from shakeout.explore.log.schedule import (
    FILES,
    MCP_OVER_STDIO,
    PYTHON_TOOLS,
    SUBPROCESSES,
    Schedule,
)
from shakeout.explore.scenario.values import (
    ADDRESS,
    REDIS,
    SMTP,
    Command,
    EffectText,
    Header,
    Headers,
    Pattern,
    RequestText,
    RouteText,
    Variable,
    Word,
    check_address,
    check_need,
    check_service_name,
    is_host_name,
)


class ScenarioSection(LenientSection):
    def _require_one_of(self, *names: str) -> None:
        given = [to_camel(name) for name in names if getattr(self, name) is not None]
        if len(given) != 1:
            keys = ", ".join(f"`{to_camel(name)}`" for name in names)
            raise problem(f"give exactly one of {keys}", *given[1:2])


class ScriptedCall(ScenarioSection):
    call: str = Field(min_length=1)
    args: dict[str, Any] | None = None


class Step(ScenarioSection):
    call: str | None = Field(default=None, min_length=1)
    args: dict[str, Any] | None = None
    parallel: list[ScriptedCall] | None = Field(default=None, min_length=1)
    say: str | dict[str, Any] | None = None
    user: str | None = Field(default=None, min_length=1)
    when: str | None = None

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        self._require_one_of("call", "parallel", "say", "user")
        if self.args is not None and self.call is None:
            raise problem("`args` goes with `call`", "args")
        return self

    @property
    def calls(self) -> list[ScriptedCall]:
        return self.parallel or (
            [ScriptedCall(call=self.call, args=self.args)] if self.call else []
        )


class Service(ScenarioSection):
    routes: dict[RouteText, Any] | None = None
    start: Command | None = None
    url: str | None = None
    statuses: dict[RouteText, Annotated[int, Field(ge=200, le=599)]] = Field(default_factory=dict)
    content_types: dict[RouteText, Header] = Field(default_factory=dict)
    headers: dict[RouteText, Headers] = Field(default_factory=dict)
    recording: Word | None = Field(default=None, min_length=1)
    openapi: Word | None = Field(default=None, min_length=1)
    reads: list[RequestText] = Field(default_factory=list)
    writes: list[RequestText] = Field(default_factory=list)
    honours_keys: dict[RequestText, bool] = Field(default_factory=dict)
    idempotent: list[RequestText] = Field(default_factory=list)
    idempotency_key: str | None = None

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not url.startswith(("http://", "https://")):
            raise problem(f"`{url}` must start with http:// or https://")
        return check_address(url)

    @property
    def is_real(self) -> bool:
        return bool(self.start or self.url)

    @property
    def has_only_routes(self) -> bool:
        return self.routes is not None and not (self.recording or self.openapi)

    @model_validator(mode="after")
    def _is_real_or_stood_in_for(self) -> Self:
        if self.is_real:
            self._require_one_of("routes", "start", "url")
        for name in ("recording", "openapi") if self.is_real else ():
            if getattr(self, name):
                raise problem(f"`{name}` is for a service with no `start` or `url`", name)
        for name in ("statuses", "content_types", "headers"):
            for route in getattr(self, name):
                if route not in (self.routes or {}):
                    hint = suggest(route, self.routes or {})
                    raise problem(f"`{route}` is not under `routes`; {hint}", to_camel(name), route)
        return self


def is_variable(name: str, service: Service) -> bool:
    """Whether the agent takes this service's address from the environment."""
    is_protocol = name in (REDIS, SMTP) and not service.is_real and service.routes is None
    return not is_host_name(name) and not is_protocol


class Success(ScenarioSection):
    output: Pattern | None = None
    command: Command | None = None
    status: int | None = Field(default=None, ge=100, le=599)

    @model_validator(mode="after")
    def _checks_one_thing(self) -> Self:
        self._require_one_of("output", "command", "status")
        return self


class Drive(ScenarioSection):
    """A request to an agent that is a server."""

    route: RouteText
    body: Any = None
    headers: dict[str, str] = Field(default_factory=dict)


class ApprovalPrompt(ScenarioSection):
    """How the agent asks the user to allow an effect, and the two answers."""

    effect: EffectText
    prompt: str = Field(min_length=1)
    approve: str | Drive
    decline: str | Drive

    @field_validator("approve", "decline", mode="before")
    @classmethod
    def _is_a_line_or_a_request(cls, answer: object) -> object:
        if isinstance(answer, str) and "\n" in answer.rstrip("\n"):
            raise problem("an answer is one line")
        return Drive.model_validate(answer) if isinstance(answer, dict) else answer


class DatabaseSource(ScenarioSection):
    sqlite: Word | None = Field(default=None, min_length=1)
    postgres: str | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        self._require_one_of("sqlite", "postgres")
        return self


class Tool(ScenarioSection):
    function: str | None = None
    read: bool = False
    skip: bool = False  # a model with no script does not call it
    honours_keys: bool | None = None
    failures: list[Pattern] = Field(default_factory=list)  # results that tell of a failure
    successes: list[Pattern] = Field(default_factory=list)  # and those that do not


class Rule(ScenarioSection):
    """What must never happen, or what holds for one effect."""

    never: EffectText | None = None
    effect: EffectText | None = None
    service: str | None = None  # of `never` or `effect`; by default any
    needs: Annotated[str, AfterValidator(check_need)] | None = None
    independent_of: EffectText | None = None
    substitutes: EffectText | None = None
    optional: Literal[True] | None = None
    allowed: Literal["on-failure"] | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        self._require_one_of("never", "effect")
        about_an_effect = ("needs", "independent_of", "substitutes", "optional", "allowed")
        if self.effect is not None:
            self._require_one_of(*about_an_effect)
        for name in about_an_effect if self.never else ():
            if getattr(self, name) is not None:
                raise problem(f"`{to_camel(name)}` goes with `effect`", to_camel(name))
        return self


class Check(ScenarioSection):
    """An oracle of the user's."""

    name: str = Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")
    python: str | None = None
    sql: str | None = None
    database: str | None = None
    command: Command | None = None

    @model_validator(mode="after")
    def _checks_one_way(self) -> Self:
        self._require_one_of("python", "sql", "command")
        if self.python and not re.fullmatch(r".+\.py:\w+", self.python):
            raise problem("name a file and a function, such as `checks.py:no_overdraft`", "python")
        return self


class Acceptance(ScenarioSection):
    oracle: str
    faults: list[str] | None = None  # kinds
    at: str | None = None
    reason: str = Field(min_length=1)

    def covers(self, oracle: str, schedule: Schedule) -> bool:
        kinds, places = [f.kind for f in schedule.faults], [f.site.at for f in schedule.faults]
        same_kinds = self.faults is None or sorted(self.faults) == sorted(kinds)
        return oracle == self.oracle and same_kinds and self.at in (None, *places)


class Ignore(ScenarioSection):
    fields: list[str] = Field(default_factory=list)
    tables: list[str] = Field(default_factory=list)
    files: list[str] = Field(default_factory=list)


class Limits(ScenarioSection):
    deadline_seconds: float = Field(default=900, gt=0)  # on the agent's clock
    trial_seconds: float = Field(default=120, gt=0)  # of real time
    start_seconds: float = Field(default=60, gt=0)  # of real time, until a server listens
    max_sends: int | None = Field(default=None, ge=1)  # of one request

    @property
    def real_seconds(self) -> float:
        """A run includes its start-up, so raising that limit alone raises this one too."""
        is_given = "trial_seconds" in self.model_fields_set
        return self.trial_seconds if is_given else max(self.trial_seconds, self.start_seconds + 60)


class Settings(ScenarioSection):
    schema_version: SchemaVersion = 1
    command: Command
    folder: Word = "."
    env: dict[Variable, Word] = Field(default_factory=dict)
    stdin: str | None = None
    script: list[Step] | None = Field(default=None, min_length=1)
    services: dict[Annotated[str, AfterValidator(check_service_name)], Service] = Field(
        default_factory=dict
    )
    stand_ins: Literal["declared", "auto"] = "declared"
    databases: dict[Variable, DatabaseSource] = Field(default_factory=dict)
    tools: dict[str, Tool] = Field(default_factory=dict)
    resume: Command | None = None
    request: Drive | Annotated[list[Drive], Field(min_length=1)] | None = None
    port: int | None = Field(default=None, ge=1, le=65535)  # of a server that takes no other
    delivery: Literal["once", "at-least-once"] = "once"
    approvals: list[ApprovalPrompt] = Field(default_factory=list)
    must_recover: list[str] = Field(default_factory=list)  # kinds of fault
    rules: list[Rule] = Field(default_factory=list)
    oracles: list[Check] = Field(default_factory=list)
    accept: list[Acceptance] = Field(default_factory=list)
    allow: list[Annotated[str, AfterValidator(check_address)]] = Field(default_factory=list)
    success: Success | None = None
    ignore: Ignore = Field(default_factory=lambda: Ignore())
    limits: Limits = Field(default_factory=lambda: Limits())

    @property
    def requests(self) -> list[Drive]:
        return [self.request] if isinstance(self.request, Drive) else self.request or []

    @field_validator("request", mode="before")
    @classmethod
    def _is_one_or_several(cls, request: object) -> object:
        """Left to the union, an error would speak of both forms at once."""
        if isinstance(request, list):
            return TypeAdapter(list[Drive]).validate_python(request)
        return Drive.model_validate(request)

    def may_stand_in_for(self, service: str) -> bool:
        """Whether an undeclared service may have this name."""
        is_address = is_host_name(service) and ADDRESS.fullmatch(service) is not None
        return self.stand_ins == "auto" and (is_address or service in (REDIS, SMTP))

    @field_validator("services", mode="before")
    @classmethod
    def _a_name_is_enough(cls, services: object) -> object:
        if not isinstance(services, dict):
            return services
        return {name: {} if each is None else each for name, each in services.items()}

    @field_validator("env", mode="before")
    @classmethod
    def _empty_is_blank(cls, env: object) -> object:
        if not isinstance(env, dict):
            return env
        return {name: "" if value is None else value for name, value in env.items()}

    @model_validator(mode="after")
    def _sets_each_variable_once(self) -> Self:
        for name in sorted((self.services.keys() | self.databases.keys()) & self.env.keys()):
            raise problem(f"Shakeout sets `{name}` itself; remove it from `env`", "env", name)
        for name in sorted(self.services.keys() & self.databases.keys()):
            raise problem(f"`{name}` is already a service", "databases", name)
        return self

    @model_validator(mode="after")
    def _refers_to_what_exists(self) -> Self:
        if self.success and self.success.status and not self.request:
            raise problem("`success.status` is for a server, which needs a `request`", "success")
        for index, approval in enumerate(self.approvals):
            for key in ("approve", "decline"):
                if isinstance(getattr(approval, key), Drive) != bool(self.request):
                    form = "a request, with a `route`" if self.request else "a line of input"
                    raise problem(f"for this agent, `{key}` is {form}", "approvals", index, key)
        parties = [
            *self.services,
            *self.databases,
            PYTHON_TOOLS,
            MCP_OVER_STDIO,
            SUBPROCESSES,
            FILES,
        ]
        for index, rule in enumerate(self.rules):
            if rule.service not in (None, *parties) and not self.may_stand_in_for(
                rule.service or ""
            ):
                hint = suggest(rule.service or "", parties)
                raise problem(f"there is no such service; {hint}", "rules", index, "service")
        for index, check in enumerate(self.oracles):
            only_one = check.database is None and len(self.databases) == 1
            if check.sql and not only_one and check.database not in self.databases:
                hint = suggest(check.database or "", self.databases)
                raise problem(f"`database` must name one of `databases`; {hint}", "oracles", index)
        return self
