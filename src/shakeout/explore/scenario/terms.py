"""From a scenario's keys to the terms by which its runs are judged."""

from collections.abc import Callable, Iterable

from shakeout.explore.judge.terms import Pairs, Selector, Terms
from shakeout.explore.log.fields import leaves_of
from shakeout.explore.log.routes import (
    MCP_CALL,
    TOOL_RUN,
    EffectPattern,
    parse_effect,
    parse_operation,
    parse_route,
)
from shakeout.explore.scenario.settings import Rule, Service, Settings
from shakeout.explore.scenario.values import ANSWER_TO


def terms_of(settings: Settings) -> Terms:
    services, tools, rules = settings.services, settings.tools, settings.rules

    def routes(listed: Callable[[Service], Iterable[str]]) -> tuple[Selector, ...]:
        return tuple(_route(text, name) for name, each in services.items() for text in listed(each))

    def effects(applies: Callable[[Rule], object]) -> tuple[Selector, ...]:
        return tuple(_subject(each) for each in rules if applies(each))

    def pairs(other: Callable[[Rule], str | None]) -> Pairs:
        texts = ((each, other(each)) for each in rules)
        return tuple(
            (_subject(rule), Selector(text, parse_effect(text))) for rule, text in texts if text
        )

    keyed_routes = [
        (_route(text, name), honoured)
        for name, service in services.items()
        for text, honoured in service.honours_keys.items()
    ]
    keyed_tools = [
        (Selector(name, EffectPattern(verb, name, None)), tool.honours_keys)
        for name, tool in tools.items()
        for verb in (MCP_CALL, TOOL_RUN)
        if tool.honours_keys is not None
    ]
    return Terms(
        services=tuple(services),
        stubs=frozenset(
            n for n, each in services.items() if each.routes is not None or each.recording
        ),
        reads=routes(lambda each: each.reads),
        writes=routes(lambda each: each.writes),
        idempotent=routes(lambda each: each.idempotent),
        honours_keys=(*keyed_routes, *keyed_tools),
        key_names={name: each.idempotency_key for name, each in services.items()},
        never=effects(lambda each: each.never),
        optional=effects(lambda each: each.optional),
        allowed_on_failure=effects(lambda each: each.allowed),
        needs=pairs(lambda each: None if _side_conversation(each) else each.needs),
        needs_answer=tuple((_subject(r), words) for r in rules if (words := _side_conversation(r))),
        approved=tuple(Selector(a.effect, parse_effect(a.effect)) for a in settings.approvals),
        must_recover=frozenset(settings.must_recover),
        is_server=bool(settings.request),
        request_texts=frozenset(
            text
            for each in settings.requests
            for _, text in leaves_of(each.body)
            if isinstance(text, str)
        ),
        redelivers=settings.delivery == "at-least-once",
        independent=pairs(lambda each: each.independent_of),
        substitutes=pairs(lambda each: each.substitutes),
        ignored_fields=tuple(settings.ignore.fields),
        reading_tools=frozenset(name for name, each in tools.items() if each.read),
        failures={name: each.failures for name, each in tools.items()},
        successes={name: each.successes for name, each in tools.items()},
        has_success=settings.success is not None,
        success_output=settings.success.output if settings.success else None,
        success_status=settings.success.status if settings.success else None,
        max_sends=settings.limits.max_sends,
        can_resume=settings.resume is not None,
    )


def _side_conversation(rule: Rule) -> str | None:
    needed = rule.needs or ""
    return needed.removeprefix(ANSWER_TO) if needed.startswith(ANSWER_TO) else None


def _route(text: str, service: str) -> Selector:
    if operation := parse_operation(text):
        return Selector(text, operation, service)
    route = parse_route(text)
    return Selector(text, EffectPattern(route.method, route, None), service)


def _subject(rule: Rule) -> Selector:
    text = rule.never or rule.effect or ""
    return Selector(text, parse_effect(text), rule.service)
