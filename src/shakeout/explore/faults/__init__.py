"""The catalogue of faults."""

from shakeout.base.errors import suggest
from shakeout.explore.faults.model import MODEL_FAULTS, ModelFault
from shakeout.explore.faults.service import SERVICE_FAULTS, ServiceFault
from shakeout.explore.log.history import Exchange, History, ModelExchange
from shakeout.explore.log.schedule import Fault

FaultType = ModelFault | ServiceFault

CATALOGUE: tuple[FaultType, ...] = (*SERVICE_FAULTS, *MODEL_FAULTS)
_BY_NAME = {(each.kind, each.variant): each for each in CATALOGUE}


def type_of(fault: Fault) -> FaultType:
    return _BY_NAME[fault.kind, fault.variant]


def suits(kind: FaultType, exchange: Exchange, history: History) -> bool:
    if isinstance(kind, ModelFault):
        turn = exchange.turn if isinstance(exchange, ModelExchange) else None
        return turn is not None and kind.strike(turn) is not None
    if kind.symptom == "kill":
        return history.can_resume
    if isinstance(exchange, ModelExchange):
        return False
    if kind.symptom == "silence" and not exchange.can_block:
        return False
    return exchange.layer in kind.layers and (kind.symptom != "death" or exchange.can_die)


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
