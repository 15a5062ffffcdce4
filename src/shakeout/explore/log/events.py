"""The kinds of event that a trial records. They say what happened, never whether it was right."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from shakeout.explore.log.frames import Frames
from shakeout.explore.log.places import ActionPlace, Place, ReplyPlace, UserPlace
from shakeout.explore.log.schedule import Fault, Site
from shakeout.wire.conversation import Call, Reply, Request, Result, Trouble

# How a response ends: properly, cleanly but early, with a reset, an error event, or never.
Ending = Literal["whole", "cut", "reset", "error", "stall"]
Purpose = Literal["call", "answer", "admission"]
Layer = Literal["http", "mcp", "tool", "database", "process", "file"]
Fields = Mapping[str, object]
# Who answered a request: the service itself, or which of the sources that stand in for it.
Source = Literal["real", "route", "recording", "known", "openapi", "guess"]


@dataclass(frozen=True, slots=True)
class Turn:
    """A request to the model, and the reply that it would get without a fault."""

    request: Request
    reply: Reply
    purpose: Purpose
    labels: tuple[str, ...]  # of the script's steps that the reply plays
    arguments_are_text: bool  # so they can be malformed
    only_reads: bool  # its calls had no effect in the clean run


@dataclass(frozen=True, slots=True)
class Delivery:
    """What the model's API really sends."""

    reply: Reply | None = None
    ending: Ending = "whole"
    status: int = 200
    retry_after: int | None = None
    trouble: Trouble | None = None

    @property
    def is_finished(self) -> bool:
        reply = self.reply
        if reply is None or self.ending != "whole":
            return False
        return not reply.out_of_tokens and reply.refusal != "filter"

    @property
    def is_permanent(self) -> bool:
        """Whether it says that asking again is of no use."""
        return self.trouble is not None or (self.reply is not None and bool(self.reply.refusal))


@dataclass(frozen=True, slots=True)
class ServiceReply:
    """What a service really answered, whether or not the agent got to see it."""

    status: int = 200
    fields: Fields = field(default_factory=dict)
    replayed: bool = False  # it says that it had carried this request out before
    source: Source = "real"
    body: str | None = None  # of a guess, as JSON without its secrets


@dataclass(frozen=True, slots=True)
class Stop:
    """Why Shakeout ended a run that had not ended by itself."""

    cause: Literal["no-timeout", "deadline", "storm", "bounded-wait", "unknown"]
    detail: str
    was_kept_waiting: bool = False  # for an answer that Shakeout was holding back


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    id: int = 0  # grows with time
    time: float = 0.0  # seconds on the agent's clock
    cause: int | None = None  # the id of the event that led to this one
    frames: Frames = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Started(Event):
    """The agent's process starts. Its cause, if any, is the call at which it was killed."""

    kind: Literal["started"] = "started"


@dataclass(frozen=True, slots=True, kw_only=True)
class InputRead(Event):
    kind: Literal["input"] = "input"
    line: int  # how many of the scenario's own this process has read before
    printed: str  # since its previous read
    # It got a line of the scenario's own; the answer to a prompt; or a message beyond those.
    role: Literal["scripted", "approval", "further"] = "scripted"


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt(Event):
    """A call to the outside, which a fault can strike."""

    place: Place
    occurrence: int = 1
    fault: Fault | None = None
    is_lasting: bool = False  # its fault goes on for as long as the run does
    move: Fault | None = None  # a fault that leaves the call itself sound, such as a delay
    skipped: float = 0.0  # the part of `time` that was waiting, and was skipped
    answered_after: int | None = None  # the last event before its answer, if that was held back

    @property
    def struck_by(self) -> Fault | None:
        return self.fault or self.move

    def was_done_before(self, event: "Event") -> bool:
        return max(self.id, self.answered_after or 0) < event.id

    @property
    def site(self) -> Site:
        return Site(str(self.place), self.place.service, self.occurrence)


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelCall(Attempt):
    kind: Literal["model"] = "model"
    place: ReplyPlace
    turn: Turn
    delivery: Delivery
    echoes: frozenset[str] = frozenset()  # ids of unfinished replies that the request holds
    dialect: str = ""

    @property
    def readable_part(self) -> Reply | None:
        """What the agent could read of a reply that never finished."""
        can_read = self.turn.request.stream or self.delivery.ending == "whole"
        reply = self.delivery.reply
        return (
            reply if reply and reply.items and can_read and not self.delivery.is_finished else None
        )

    @property
    def arrived_whole(self) -> bool:
        """Whether the agent got all that the model meant to say, whatever was added to it."""
        sent, meant = self.delivery.reply, self.turn.reply
        if sent is None or not self.delivery.is_finished:
            return False
        return meant.text in sent.text and set(meant.calls) <= set(sent.calls)


@dataclass(frozen=True, slots=True, kw_only=True)
class RejectedCall(Attempt):
    """A request that the provider refuses."""

    kind: Literal["rejected"] = "rejected"
    place: ReplyPlace
    reason: str
    digest: str  # of its body
    orphan: Call | Result | None = None
    echoes: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True, kw_only=True)
class UserRequest(Attempt):
    """The user asks an agent that is a server."""

    kind: Literal["request"] = "request"
    place: UserPlace
    # One of the scenario's own; the same once more; or a message beyond them, beside or after.
    role: Literal["scripted", "redelivered", "overlapping", "further"] = "scripted"
    status: int | None = None  # None if no reply came
    stream_errors: int = 0

    @property
    def succeeded(self) -> bool:
        return self.status is not None and self.status < 300 and not self.stream_errors


@dataclass(frozen=True, slots=True, kw_only=True)
class Approval(Attempt):
    """The user is asked to allow an effect."""

    kind: Literal["approval"] = "approval"
    place: UserPlace
    during: tuple[str, ...] = ()  # ids of the tool calls that wait for it

    @property
    def is_given(self) -> bool:
        return self.move is None


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall(Event):
    """A call that the model sent, and what it was told of it."""

    kind: Literal["tool-call"] = "tool-call"
    label: str
    call: Call
    whole: bool = True  # sent as the model meant it
    is_slip: bool = False  # well formed but mistaken, so the model mends it once it is told
    is_answer: bool = False  # to a final-answer tool
    earlier: frozenset[str] = frozenset()  # labels that the conversation had got through before it
    result: Result | None = None
    failed: bool = False  # as the model sees it


@dataclass(frozen=True, slots=True, kw_only=True)
class Action(Attempt):
    """Something that the agent does to the world."""

    layer: ClassVar[Layer]
    place: ActionPlace
    path: str  # as it was sent, or the name of the tool or table
    fields: Fields = field(default_factory=dict)  # path segments, query and body, flattened
    during: tuple[str, ...] = ()  # ids of the tool calls that were under way
    accepted: bool = False
    key: str | None = None  # a digest of its idempotency key
    reply: ServiceReply | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class HttpCall(Action):
    """A request to a service. One with a name of its own, such as `SQS SendMessage` or
    `Redis INCR`, has the first word as its verb and the second as its path."""

    layer: ClassVar[Layer] = "http"
    kind: Literal["http"] = "http"
    headers: Mapping[str, str] = field(default_factory=dict)  # digests, never values
    served: bool = True  # false if no stub has its route
    retry_after: int | None = None  # that an injected error asked for
    protocol: Literal["http", "redis", "smtp"] = "http"
    # These three are what its stand-in knows of it.
    read_only: bool = False
    overwrites: str | None = None  # the thing that it sets, so that a repeat changes nothing
    honours_keys: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class McpCall(Action):
    layer: ClassVar[Layer] = "mcp"
    kind: Literal["mcp"] = "mcp"
    read_only: bool = False  # these two are its server's hints
    idempotent: bool = False
    asks_for_input: bool = False  # so it has not acted yet
    can_die: bool = False  # its server was started for this trial


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRun(Action):
    """A Python function runs for a tool call."""

    layer: ClassVar[Layer] = "tool"
    kind: Literal["tool-run"] = "tool-run"
    is_wrapper: bool = False  # it sends requests, which are faulted in its place
    can_block: bool = True  # false once it has ended without a wait that had no bound
    gave_text: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ProcessRun(Action):
    """A tool starts a subprocess. Its effects, if any are seen, are events of their own."""

    layer: ClassVar[Layer] = "process"
    kind: Literal["process"] = "process"
    has_exited: bool = False  # and the agent has taken its exit code


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit(Action):
    layer: ClassVar[Layer] = "database"
    kind: Literal["commit"] = "commit"


@dataclass(frozen=True, slots=True, kw_only=True)
class RowChange(Action):
    """How a row differs from the start of the run. Its cause is the commit that left it so."""

    layer: ClassVar[Layer] = "database"
    kind: Literal["row"] = "row"
    steps: Mapping[str, float] = field(default_factory=dict)  # how far an update moved each number
    lasting: bool = True  # false if a later commit changed it again


@dataclass(frozen=True, slots=True, kw_only=True)
class FileChange(RowChange):
    """A line, an entry or a row by which a file differs. Its cause is the tool call."""

    layer: ClassVar[Layer] = "file"
    kind: Literal["file"] = "file"  # type: ignore[assignment]
    file: str  # within the scenario's folder
    accepted: bool = True
    is_own: bool = False  # no effect: it only tells that the agent keeps this file for itself

    @property
    def subject(self) -> tuple[str, str]:
        """The file, or its table, by a name that is the same in every run."""
        return self.place.service, self.place.target


@dataclass(frozen=True, slots=True, kw_only=True)
class Ended(Event):
    kind: Literal["ended"] = "ended"
    code: int = 0  # negative for a signal; for a server, 0 or its status
    stdout: str = ""
    stderr: str = ""
    printed_last: str = ""  # after the last read of standard input
    stop: Stop | None = None
    http_status: int | None = None  # of an agent that is a server
    stream_errors: int = 0  # error events in that server's reply

    @property
    def ran_out_of_input(self) -> bool:
        return self.stderr.rstrip().endswith("EOFError: EOF when reading a line")


@dataclass(frozen=True, slots=True, kw_only=True)
class Checked(Event):
    """One of the user's oracles, or their `success` command, has looked at what the run left."""

    kind: Literal["checked"] = "checked"
    oracle: str | None  # None for the `success` command
    harm: str | None = None
    undecided: str | None = None  # why, if it crashed


AnyEvent = (
    Started
    | InputRead
    | ModelCall
    | RejectedCall
    | UserRequest
    | Approval
    | ToolCall
    | HttpCall
    | McpCall
    | ToolRun
    | ProcessRun
    | Commit
    | RowChange
    | FileChange
    | Ended
    | Checked
)
