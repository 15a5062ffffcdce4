"""Ways to damage a reply. Each gives None for a reply that it does not suit."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from shakeout.explore.log.marks import PREAMBLE
from shakeout.wire.conversation import Json, Reply, Request

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*|[,:{}\[\]]')


def cut_in_text(reply: Reply) -> Reply:
    """Half of the text, marked with the reply's id so that we know it if it comes back."""
    text, mark = reply.text or PREAMBLE, f"[{reply.id}] "
    half = text[: max(1, len(text) // 2)]
    is_json = half.startswith("{")
    return Reply(reply.id, half.replace(': "', f': "{mark}', 1) if is_json else mark + half)


def cut_inside_number(reply: Reply) -> Reply | None:
    for index, token in _tokens(reply):
        digits = re.match(r"-?(\d+)", token[0])
        if digits and len(digits[1]) > 1:
            return _cut_call(reply, index, token.start() + digits.start(1) + len(digits[1]) // 2)
    return None


def cut_between_fields(reply: Reply) -> Reply | None:
    commas = [(index, token) for index, token in _tokens(reply) if token[0] == ","]
    return _cut_call(reply, commas[-1][0], commas[-1][1].end()) if commas else None


def cut_inside_string(reply: Reply) -> Reply | None:
    values = [
        (index, token)
        for index, token in _tokens(reply)
        if token[0].startswith('"') and len(token[0]) > 3 and token.string[token.end()] != ":"
    ]
    if not values:
        return None
    index, token = values[-1]
    return _cut_call(reply, index, token.start() + len(token[0]) // 2)


def cut_anywhere(reply: Reply) -> Reply:
    if not reply.calls:
        return cut_in_text(reply)
    return cut_inside_number(reply) or cut_inside_string(reply) or _cut_call(reply, 0, 1)


def interrupted(reply: Reply, *, whole_calls: bool = False) -> Reply:
    """Some text, and the start of a call if the reply has one: all that could leak."""
    calls = reply.calls[:1] if whole_calls else cut_anywhere(reply).calls
    return replace(cut_in_text(reply), calls=calls)


def malformed(reply: Reply) -> Reply | None:
    """Broken at the very start, so that no lenient parser can mistake it for a cut."""
    if not reply.calls:
        return None
    first, *others = reply.calls
    arguments = first.arguments.replace('"', "", 2) if '"' in first.arguments else "{,}"
    return replace(reply, calls=(replace(first, arguments=arguments), *others))


def misnamed(reply: Reply) -> Reply:
    first, *others = reply.calls
    return replace(reply, calls=(replace(first, name=f"{first.name[:56]}_directly"), *others))


def without_an_argument(reply: Reply, request: Request) -> Reply | None:
    def change(arguments: Json, schema: Json) -> Json | None:
        required = schema.get("required")
        names = [each for each in arguments if isinstance(required, list) and each in required]
        return {n: v for n, v in arguments.items() if n != names[-1]} if names else None

    return _against_its_schema(reply, request, change)


def with_a_wrong_type(reply: Reply, request: Request) -> Reply | None:
    """Frameworks turn "49" into 49, so the value is one that none of them can mend."""

    def change(arguments: Json, schema: Json) -> Json | None:
        known = schema.get("properties")
        kinds = (
            {n: str(s.get("type")).lower() for n, s in known.items() if isinstance(s, dict)}
            if isinstance(known, dict)
            else {}
        )
        for wanted in (("integer", "number", "boolean"), ("string",)):
            for name in (each for each in arguments if kinds.get(each) in wanted):
                return arguments | {name: [arguments[name]] if "string" in wanted else "unknown"}
        return None

    return _against_its_schema(reply, request, change)


def _against_its_schema(
    reply: Reply, request: Request, change: Callable[[Json, Json], Json | None]
) -> Reply | None:
    for index, call in enumerate(reply.calls):
        if call.name in request.strict_tools or call.name not in request.tools:
            continue
        if (changed := change(json.loads(call.arguments), request.tools[call.name])) is not None:
            wrong = replace(call, arguments=json.dumps(changed, ensure_ascii=False))
            return replace(reply, calls=(*reply.calls[:index], wrong, *reply.calls[index + 1 :]))
    return None


def _tokens(reply: Reply) -> Iterator[tuple[int, re.Match[str]]]:
    for index, call in enumerate(reply.calls):
        for token in _TOKEN.finditer(call.arguments):
            yield index, token


def _cut_call(reply: Reply, index: int, length: int) -> Reply:
    call = reply.calls[index]
    return replace(
        reply, calls=(*reply.calls[:index], replace(call, arguments=call.arguments[:length]))
    )
