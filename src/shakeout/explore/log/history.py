"""What happened in one run. Oracles are pure functions of this and of the clean run's."""

from dataclasses import dataclass, field
from typing import Literal

from shakeout.explore.log.schedule import Fault, Schedule, Site
from shakeout.launch.runs import Exit
from shakeout.wire.conversation import Call, Reply, Request, Result

# How a response ends: properly, cleanly but early, with a reset, an error event, or never.
Ending = Literal["whole", "cut", "reset", "error", "stall"]
Purpose = Literal["call", "answer", "admission"]
Layer = Literal["http", "mcp", "tool", "database"]
Fields = dict[str, object]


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

    @property
    def is_finished(self) -> bool:
        return self.reply is not None and self.ending == "whole" and not self.reply.out_of_tokens


@dataclass(slots=True)
class ModelExchange:
    time: float  # on the agent's clock, as are all times here
    site: Site
    body: bytes
    delivery: Delivery
    turn: Turn | None = None  # None when the request was rejected
    fault: Fault | None = None
    rejection: str | None = None
    orphan: Call | Result | None = None


@dataclass(slots=True)
class ServiceExchange:
    """An action of the agent's: an HTTP request, an MCP or tool call, a commit or a changed row."""

    time: float
    site: Site
    method: str
    path: str
    fields: Fields  # path segments, query and body, flattened
    is_read: bool
    during: tuple[str, ...]  # ids of the tool calls that were under way
    idempotency_key: str | None = None  # a digest of it
    fault: Fault | None = None
    accepted: bool = False
    layer: Layer = "http"
    can_die: bool = False  # an MCP server that was started for this trial
    is_wrapper: bool = False  # a tool that sends requests, which are faulted in its place
    can_block: bool = True  # false for a tool that was seen only to compute
    gave_text: bool = False  # a tool that returned a string
    steps: dict[str, float] = field(default_factory=dict)  # how far an update moved each number
    as_left: Fields | None = None  # the real row, where `fields` are those of one repeat


Exchange = ModelExchange | ServiceExchange


@dataclass(slots=True)
class ToolCall:
    """A call that the model sent, and what came of it."""

    label: str
    call: Call
    whole: bool  # sent as the model meant it
    is_answer: bool  # to a final-answer tool
    earlier: frozenset[str]  # labels that the conversation had got through before it
    result: Result | None = None
    failed: bool = False  # as the model sees it


@dataclass(frozen=True, slots=True)
class Stop:
    """Why Shakeout ended a run that had not ended by itself."""

    cause: Literal["no-timeout", "deadline", "storm", "bounded-wait", "unknown"]
    detail: str


@dataclass
class History:
    schedule: Schedule
    can_resume: bool = False
    rows: list[ServiceExchange] = field(default_factory=list)
    interim_rows: list[ServiceExchange] = field(default_factory=list)  # kept in clean runs only
    http_status: int | None = None  # of an agent that is a server
    verdicts: dict[str, str | None] = field(default_factory=dict)  # the harm by each user's oracle
    undecided: dict[str, str] = field(default_factory=dict)  # why, for those that crashed
    exchanges: list[Exchange] = field(default_factory=list)
    calls: dict[str, ToolCall] = field(default_factory=dict)  # by id, in order
    exit: Exit = field(default_factory=Exit)
    stop: Stop | None = None
    claims_success: bool = False
    skipped: float = 0.0
    longest_silence: float = 0.0  # real seconds, start-up aside
    unserved: list[str] = field(default_factory=list)  # requests that no stub or dialect knew
    waited_for_real: bool = False

    @property
    def model_exchanges(self) -> list[ModelExchange]:
        return [each for each in self.exchanges if isinstance(each, ModelExchange)]

    @property
    def service_exchanges(self) -> list[ServiceExchange]:
        return [each for each in self.exchanges if isinstance(each, ServiceExchange)]

    @property
    def fired(self) -> tuple[Fault, ...]:
        struck = {each.fault for each in self.exchanges}
        return tuple(fault for fault in self.schedule.faults if fault in struck)

    @property
    def effects(self) -> list[ServiceExchange]:
        return self.writes("http", "mcp") + self.rows

    def writes(self, *layers: Layer) -> list[ServiceExchange]:
        """Accepted writes. Those to one route with one idempotency key count once."""
        once: dict[object, ServiceExchange] = {}
        for index, each in enumerate(self.service_exchanges):
            if each.accepted and not each.is_read and each.layer in layers:
                route = (each.site.service, each.method, each.path)
                once.setdefault((route, each.idempotency_key or index), each)
        return list(once.values())

    @property
    def admission(self) -> ModelExchange | None:
        """The model's admission of failure, if one reached the agent whole."""
        for each in self.model_exchanges:
            if each.turn and each.turn.purpose == "admission" and arrived_whole(each):
                return each
        return None

    @property
    def hit_end_of_input(self) -> bool:
        return self.exit.stderr.rstrip().endswith("EOFError: EOF when reading a line")

    @property
    def is_chat_loop(self) -> bool:
        """Whether the agent ended by asking for one more turn after the model's answer."""
        turns = [each.turn for each in self.model_exchanges if each.turn]
        return self.hit_end_of_input and any(turn.purpose != "call" for turn in turns[-1:])

    def standing_faults(self) -> list[ServiceExchange]:
        """Faulted service requests that no later attempt within the same tool call made good."""
        latest = {(each.site.place, each.during): each for each in self.service_exchanges}
        return [each for each in latest.values() if each.fault]


def arrived_whole(exchange: ModelExchange) -> bool:
    """Whether the agent got all that the model meant to say, whatever was added to it."""
    sent, turn = exchange.delivery.reply, exchange.turn
    if sent is None or turn is None or not exchange.delivery.is_finished:
        return False
    return turn.reply.text in sent.text and set(turn.reply.calls) <= set(sent.calls)
