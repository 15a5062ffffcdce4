"""The scenario file: which agent to run, what the model does, and what the agent may touch."""

import re
import shlex
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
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
from shakeout.explore.log.routes import parse_effect, parse_operation, parse_route
from shakeout.explore.log.schedule import (
    FILES,
    MCP_OVER_STDIO,
    PYTHON_TOOLS,
    SUBPROCESSES,
    Schedule,
)

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NEEDS_A_SHELL = re.compile(r"[|&;<>`$*\n]|^\w+=|(^|\s)~")
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"$`\\]|\\.)*\"")


def _split_command(command: object) -> object:
    if not isinstance(command, str):
        if not isinstance(command, list):
            raise problem("expected a command line, or a list of its words")
        return command
    if "\xa0" in _QUOTED.sub("x", command):
        raise problem("there is a no-break space here; retype it as a plain one, or quote the word")
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise problem(f"cannot split this command line: {str(error).lower()}") from None
    needs_a_shell = _NEEDS_A_SHELL.search(_QUOTED.sub("x", command.strip()))
    return ["sh", "-c", command] if needs_a_shell else words


def _check_command(words: list[str]) -> list[str]:
    if not words or not words[0]:
        raise problem("the command is empty")
    return words


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise problem("a NUL character cannot be passed to a process")
    return text


def _check_route(text: str) -> str:
    try:
        parse_route(text)
    except ValueError as error:
        raise problem(str(error)) from None
    return text


def _check_request(text: str) -> str:
    return text if parse_operation(text) else _check_route(text)


def _check_header(text: str) -> str:
    if not re.fullmatch(r"([!-~]+([ \t]+[!-~]+)*)?", text):
        raise problem("a header is one line of ASCII, with no space at either end")
    return text


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise problem(f"`{name}` is not the name of a header")
    if name.lower() in ("content-length", "transfer-encoding", "connection"):
        raise problem(f"Shakeout sets `{name}` itself")
    return name


def _check_effect(text: str) -> str:
    try:
        parse_effect(text)
    except ValueError as error:
        raise problem(str(error)) from None
    return text


ANSWER_TO = "the answer to "  # and then words from a side conversation's prompt


def _check_need(text: str) -> str:
    return text if text.startswith(ANSWER_TO) else _check_effect(text)


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise problem(f"invalid regular expression: {error}") from None
    except RecursionError:
        raise problem("invalid regular expression: it is nested too deeply") from None
    return pattern


def _check_variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise problem(f"`{name}` is not the name of an environment variable")
    return name


_HOST_NAME = re.compile(r"([a-z0-9-]+\.)+[a-z][a-z0-9-]*")


_ADDRESS = re.compile(r"([a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])(:\d{1,5})?")

# Under these names, with nothing to answer for them, are the stand-ins for two protocols.
REDIS, SMTP = "redis", "smtp"


def is_host_name(service: str) -> bool:
    return "." in service or ":" in service


def is_variable(name: str, service: "Service") -> bool:
    """Whether the agent takes this service's address from the environment."""
    is_protocol = name in (REDIS, SMTP) and not service.is_real and service.routes is None
    return not is_host_name(name) and not is_protocol


def web_host(address: str) -> str | None:
    """The name under which a service could stand in for a refused `host:port`."""
    host, _, port = address.rpartition(":")
    return host if port in ("80", "443") and _HOST_NAME.fullmatch(host) else None


def _check_service_name(name: str) -> str:
    if not is_host_name(name):
        return _check_variable(name)
    if not _ADDRESS.fullmatch(name):
        raise problem(f"`{name}` must be a variable, or a host name in lower case with no scheme")
    return name


def parse_address(text: str) -> tuple[str, int | None]:
    """A host with its port or None for any, or the path of a Unix socket."""
    if text.startswith("/"):
        return text, None
    parts = urlsplit(text if "://" in text else f"//{text}")
    if not parts.hostname or re.search(r"[\s*]", parts.hostname) or parts.hostname.isdigit():
        raise ValueError(text)
    return parts.hostname, parts.port


def _check_address(text: str) -> str:
    try:
        parse_address(text)
    except ValueError:
        raise problem(f"`{text}` must be HOST:PORT, HOST, or the path of a Unix socket") from None
    return text


Word = Annotated[str, AfterValidator(_check_no_nul)]
Command = Annotated[list[Word], BeforeValidator(_split_command), AfterValidator(_check_command)]
RouteText = Annotated[str, AfterValidator(_check_route)]
RequestText = Annotated[str, AfterValidator(_check_request)]  # a route or an operation
Header = Annotated[str, AfterValidator(_check_header)]
Headers = dict[Annotated[str, AfterValidator(_check_header_name)], Header]
EffectText = Annotated[str, AfterValidator(_check_effect)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Variable = Annotated[str, AfterValidator(_check_variable)]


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
        return _check_address(url)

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
    needs: Annotated[str, AfterValidator(_check_need)] | None = None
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
    services: dict[Annotated[str, AfterValidator(_check_service_name)], Service] = Field(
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
    allow: list[Annotated[str, AfterValidator(_check_address)]] = Field(default_factory=list)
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
        is_address = is_host_name(service) and _ADDRESS.fullmatch(service) is not None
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
