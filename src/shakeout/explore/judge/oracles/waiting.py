"""Oracles about waiting too long, and not long enough."""

from collections import Counter, defaultdict
from itertools import pairwise

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.history import History, ModelExchange

MOST_SENDS = 6
MOST_TURNS = 100
# Clocks on both sides of a socket agree only so well.
_GRACE_SECONDS = 0.05


def hang(history: History, _: Baseline) -> str | None:
    stop = history.stop
    return stop.detail if stop and stop.cause in ("no-timeout", "deadline") else None


def retry_storm(history: History, baseline: Baseline) -> str | None:
    if history.stop and history.stop.cause == "storm":
        return history.stop.detail
    attempts: dict[object, list[ModelExchange]] = defaultdict(list)
    for exchange in history.model_exchanges:
        # Going to another model is a failover, which neither limit forbids.
        request = exchange.turn and exchange.turn.request
        attempts[(request.model, request.items) if request else exchange.body].append(exchange)
    for same in attempts.values():
        failures = [each for each in same if not each.delivery.is_finished]
        sends = len(failures) + same[-1].delivery.is_finished
        if sends > MOST_SENDS * max(1, _clean_sends(same[0], baseline)):
            return f"the request for {same[0].site.at} was sent {sends} times"
    return _too_many_service_requests(history, baseline) or _early_retry(attempts, baseline)


def _clean_sends(exchange: ModelExchange, baseline: Baseline) -> int:
    """An agent may send one request several times on purpose, as for a vote."""
    items = exchange.turn and exchange.turn.request.items
    return sum(
        e.turn is not None and e.turn.request.items == items
        for e in baseline.history.model_exchanges
    )


def _too_many_service_requests(history: History, baseline: Baseline) -> str | None:
    failures = Counter((e.site.place, e.during) for e in history.service_exchanges if e.fault)
    for (place, _), sends in failures.items():
        if sends > MOST_SENDS * max(1, sum(site.place == place for site in baseline.sites)):
            return f"{place[0]} was sent {sends} times for one tool call"
    return None


def _early_retry(attempts: dict[object, list[ModelExchange]], baseline: Baseline) -> str | None:
    for same in attempts.values():
        for refused, retry in pairwise(same):
            wait = refused.delivery.retry_after
            early = wait and retry.time - refused.time < wait - _GRACE_SECONDS
            if early and _clean_sends(refused, baseline) <= 1:
                return (
                    f"the request for {refused.site.at} came again before its Retry-After of "
                    f"{wait} s"
                )
    return None
