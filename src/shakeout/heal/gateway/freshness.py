"""Whether RFC 9111 lets a shared cache answer one request with the reply to another."""

import re
from email.utils import mktime_tz, parsedate_tz

from multidict import MultiMapping

_DIRECTIVE = re.compile(r'([^\s,=]+)\s*(?:=\s*(?:"([^"]*)"|([^,]*)))?')
_ASKS_FOR_THE_ORIGIN = frozenset({"no-cache", "no-store", "max-age", "min-fresh"})


def directives(headers: MultiMapping[str]) -> dict[str, str]:
    """One that is given twice with different values has none, which makes a reply stale."""
    found: dict[str, str] = {}
    text = ",".join(headers.getall("Cache-Control", ())).lower()
    for name, quoted, bare in _DIRECTIVE.findall(text):
        value = (quoted or bare).strip()
        found[name] = value if found.get(name, value) == value else ""
    return found


def accepts_a_stored_reply(request: MultiMapping[str]) -> bool:
    insists = "no-cache" in request.get("Pragma", "").lower()
    return not insists and not _ASKS_FOR_THE_ORIGIN & directives(request).keys()


def is_public_and_fresh(reply: MultiMapping[str], seconds_on_the_way: float) -> bool:
    """Stricter than the RFC, which would also guess a lifetime, and reuse what is not `public`."""
    control = directives(reply)
    if not control.keys() & {"public", "s-maxage"}:
        return False
    if (stated := control.get("s-maxage", control.get("max-age"))) is not None:
        lifetime = _seconds(stated)
    else:
        expires, date = (parsedate_tz(reply.get(name, "")) for name in ("Expires", "Date"))
        try:
            lifetime = mktime_tz(expires) - mktime_tz(date) if expires and date else None
        except (ValueError, OverflowError):
            lifetime = None
    age = _seconds(reply.get("Age", "0"))
    return lifetime is not None and age is not None and lifetime > age + seconds_on_the_way


def _seconds(text: str) -> int | None:
    return int(text[:12]) if text.isascii() and text.isdecimal() else None
