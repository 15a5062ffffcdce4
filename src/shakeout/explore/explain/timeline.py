"""A history as the steps that a report shows."""

from dataclasses import replace

from shakeout.base.wording import clip
from shakeout.explore.explain.result import Moment
from shakeout.explore.faults import type_of
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.history import Exchange, History, ModelExchange

_MOST_STEPS = 60


def timeline_of(history: History) -> list[Moment]:
    effects = {id(each) for each in history.effects}
    moments = [_moment(each, id(each) in effects) for each in history.exchanges[:_MOST_STEPS]]
    last = history.exchanges[-1].time if history.exchanges else 0.0
    if more := len(history.exchanges) - len(moments):
        moments.append(Moment(last, "process", f"{more} more steps"))
    moments += [replace(_moment(each, True), seconds=last) for each in history.rows[:_MOST_STEPS]]
    ended = history.exit
    if history.stop:
        return [*moments, Moment(last, "process", "stopped by Shakeout", history.stop.detail)]
    said = (ended.stdout if ended.code == 0 else ended.stderr or ended.stdout).strip()
    return [*moments, Moment(last, "process", f"exit {ended.code}", clip(said.rpartition("\n")[2]))]


def _moment(exchange: Exchange, is_effect: bool) -> Moment:
    fault = type_of(exchange.fault).story.format(at=exchange.site.at) if exchange.fault else None
    if not isinstance(exchange, ModelExchange):
        fields = exchange.as_left or exchange.fields
        sent = (f"{k.lstrip('?')}={v!r}" for k, v in fields.items() if not is_path_field(k))
        detail = clip(", ".join(sent), 200)
        return Moment(
            exchange.time, exchange.site.service, exchange.site.at, detail, fault, is_effect
        )
    reply = exchange.delivery.reply
    parts = [reply.text, *(f"{c.name}({c.arguments})" for c in reply.calls)] if reply else []
    detail = clip(exchange.rejection or " ".join(parts), 200)
    return Moment(exchange.time, "model", exchange.site.at, detail, fault)
