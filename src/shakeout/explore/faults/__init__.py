"""The catalogue of faults."""

from shakeout.base.errors import suggest
from shakeout.explore.faults import symptoms
from shakeout.explore.faults.model import MODEL_FAULTS, ModelFault
from shakeout.explore.faults.moves import MOVES, Move
from shakeout.explore.faults.service import (
    MISSING_FIELD,
    SERVICE_FAULTS,
    ServiceFault,
    missing_field,
)
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.events import (
    Action,
    Attempt,
    HttpCall,
    McpCall,
    ModelCall,
    ProcessRun,
    RejectedCall,
    ToolRun,
    UserRequest,
)
from shakeout.explore.log.schedule import MCP_OVER_STDIO, Fault, Schedule

FaultType = ModelFault | ServiceFault | Move

CATALOGUE: tuple[FaultType, ...] = (*SERVICE_FAULTS, *MODEL_FAULTS, *MOVES)
KINDS = tuple(dict.fromkeys([*(each.kind for each in CATALOGUE), MISSING_FIELD]))
_BY_NAME = {(each.kind, each.variant): each for each in CATALOGUE}
_MOST_MISSING_FIELDS = 3


def type_of(fault: Fault) -> FaultType:
    return find_type(fault.kind, fault.variant)


def rarity_of(schedule: Schedule) -> tuple[int, int]:
    """Sorts the faults that an agent is likeliest to meet first."""
    return len(schedule.faults), sum(type_of(each).rarity for each in schedule.faults)


def can_strike(kind: FaultType, call: Attempt, baseline: Baseline) -> bool:
    if isinstance(call, RejectedCall):
        return False
    if isinstance(kind, Move):
        return kind.suits(call, baseline)
    if isinstance(kind, ModelFault):
        return isinstance(call, ModelCall) and kind.strike(call.turn) is not None
    match kind.symptom.ending:
        case "kill" if isinstance(call, UserRequest):
            # Between two requests. Before the first, there is nothing to lose.
            is_later = any(each.site == call.site for each in baseline.log.of(UserRequest)[1:])
            return baseline.terms.can_resume and is_later and not kind.acts
        case "kill":
            return baseline.terms.can_resume and isinstance(call, ModelCall | Action)
        case "death":
            return isinstance(call, McpCall) and call.can_die
        case "midway" if call.place.service == MCP_OVER_STDIO:
            return False
    return isinstance(call, Action) and call.layer in kind.layers


def worth_trying(call: Attempt, baseline: Baseline) -> list[FaultType]:
    """The faults that a call which has ended could really have met. A saved one strikes anyway."""
    kinds = [k for k in CATALOGUE if can_strike(k, call, baseline) and _is_true_to_life(k, call)]
    if isinstance(call, ToolRun) and any(
        e.cause == call.cause and e.has_exited for e in baseline.log.of(ProcessRun)
    ):
        # Its subprocess is what would never end.
        kinds = [each for each in kinds if each.kind != "silent"]
    if isinstance(call, HttpCall) and call.protocol == "http" and baseline.terms.is_read(call):
        kinds += map(missing_field, _fields_that_matter(call, baseline))
    return kinds


def find_type(kind: str, variant: str | None, *, of_a_service: bool = False) -> FaultType:
    """Without a variant, the kind's first. Raises LookupError with a message for the user."""
    if kind == MISSING_FIELD:
        if variant is None:
            raise LookupError(f"`{kind}` needs the name of the field as its `variant`")
        return missing_field(variant)
    known = _BY_NAME.get((kind, variant))
    if known and not (of_a_service and variant is None and isinstance(known, ModelFault)):
        return known
    of_kind = [each for each in CATALOGUE if each.kind == kind]
    if not of_kind:
        raise LookupError(f"unknown fault `{kind}`; {suggest(kind, KINDS)}")
    if variant is not None:
        variants = (each.variant for each in of_kind if each.variant)
        raise LookupError(f"`{kind}` has no variant `{variant}`; {suggest(variant, variants)}")
    return of_kind[0]


def _is_true_to_life(kind: FaultType, call: Attempt) -> bool:
    if not isinstance(kind, ServiceFault) or not isinstance(call, Action):
        return True
    usual = call.reply.fields if call.reply else {}
    if isinstance(call, ProcessRun):
        return call.has_exited
    if isinstance(call, ToolRun):
        return call.can_block or kind.symptom is not symptoms.SILENCE
    if isinstance(call, HttpCall) and call.protocol != "http":
        return kind.symptom in symptoms.OF_ANY_PROTOCOL
    if kind.symptom is symptoms.DECLINED and isinstance(call, HttpCall):
        return symptoms.in_its_own_shape(call, usual) is not None
    has_no_body = call.reply is not None and call.reply.status == 204
    return not (has_no_body and kind.symptom in (symptoms.BROKEN_OFF, symptoms.GARBAGE))


def _fields_that_matter(read: HttpCall, baseline: Baseline) -> list[str]:
    """Those whose values go into an effect, and then those that a tool picks out for the model."""
    log = baseline.log
    sent = "\n".join(str(v) for each in baseline.required for v in each.action.fields.values())
    results = (baseline.results.get(each.label, ()) for each in log.tool_calls.values())
    told = "\n".join(text for each in results for text in each[:1])
    asked = set(map(str, read.fields.values()))
    fields = {
        name: str(value)
        for name, value in baseline.reply_at(read.place).items()
        if "[" not in name and not name.endswith(".length") and name not in ("body", "location")
        if str(value) not in asked
    }
    ranked = sorted(fields, key=lambda name: (fields[name] not in sent, fields[name] not in told))
    return ranked[:_MOST_MISSING_FIELDS]
