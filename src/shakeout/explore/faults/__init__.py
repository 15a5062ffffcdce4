"""The catalogue of faults."""

from shakeout.base.errors import suggest
from shakeout.explore.faults.model import MODEL_FAULTS, ModelFault
from shakeout.explore.faults.service import SERVICE_FAULTS, ServiceFault
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.events import Action, Attempt, McpCall, ModelCall, RejectedCall, ToolRun
from shakeout.explore.log.schedule import Fault, Schedule

FaultType = ModelFault | ServiceFault

CATALOGUE: tuple[FaultType, ...] = (*SERVICE_FAULTS, *MODEL_FAULTS)
_BY_NAME = {(each.kind, each.variant): each for each in CATALOGUE}


def type_of(fault: Fault) -> FaultType:
    return _BY_NAME[fault.kind, fault.variant]


def rarity_of(schedule: Schedule) -> tuple[int, int]:
    """Sorts the faults that an agent is likeliest to meet first."""
    return len(schedule.faults), sum(type_of(each).rarity for each in schedule.faults)


def suits(kind: FaultType, call: Attempt, terms: Terms) -> bool:
    if isinstance(call, RejectedCall):
        return False
    if isinstance(kind, ModelFault):
        return isinstance(call, ModelCall) and kind.strike(call.turn) is not None
    match kind.symptom.ending:
        case "kill":
            return terms.can_resume
        case "death":
            return isinstance(call, McpCall) and call.can_die
        case "silence" if isinstance(call, ToolRun) and not call.can_block:
            return False
    return isinstance(call, Action) and call.layer in kind.layers


def find_type(kind: str, variant: str | None) -> FaultType:
    """Without a variant, the kind's first. Raises LookupError with a message for the user."""
    of_kind = [each for each in CATALOGUE if each.kind == kind]
    if not of_kind:
        raise LookupError(f"unknown fault `{kind}`; {suggest(kind, (f.kind for f in CATALOGUE))}")
    if variant is None:
        return of_kind[0]
    if (kind, variant) not in _BY_NAME:
        known = (each.variant for each in of_kind if each.variant)
        raise LookupError(f"`{kind}` has no variant `{variant}`; {suggest(variant, known)}")
    return _BY_NAME[kind, variant]
