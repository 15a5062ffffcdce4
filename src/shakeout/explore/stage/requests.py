"""What is recorded of a service's request and reply. No credential is."""

import json
import re
from collections.abc import Callable, Mapping

from shakeout.base.secrets import HIDDEN, is_credential_field, looks_secret
from shakeout.explore.judge.dates import is_about_now
from shakeout.explore.log.conventions import is_key_name, is_transport_header
from shakeout.explore.log.events import ServiceReply, Source
from shakeout.explore.log.fields import digest_of, fields_of
from shakeout.explore.log.log import Calendar
from shakeout.explore.services.messages import HttpResponse, json_in
from shakeout.guard import failure_reason
from shakeout.wire.conversation import Json

REPLAYED = "idempotent-replayed"

_MOST_REPLY_BYTES = 256 * 1024
_MOST_REPLY_FIELDS = 200
_SAYS_REPLAYED = re.compile(r".*idempoten.*(replay|cached).*|repeatability-result")
_SIGNED = re.compile(
    r"(AWS4\S*|Signature|OAuth|Digest|Hawk|DPoP|\S*HMAC\S*) .*|(\S+ )?eyJ\S+", re.I
)
_GRANTED = re.compile(r"authorization|cookie|if-match|.*(token|session|csrf|xsrf).*")


class Headers:
    """Digests by which two requests' headers can be compared, for one trial."""

    def __init__(self, calendar: Calendar, plain: Callable[[str], str]) -> None:
        """`plain` takes out of a text whatever is particular to this stage and trial."""
        self._calendar = calendar
        self._plain = plain
        self._replies: list[bytes] = []
        self._own_tokens: set[bytes] = set()  # sent before any reply held them

    def note_reply(self, response: HttpResponse) -> None:
        headers = "\n".join(text for _, text in response.headers).encode(errors="replace")
        self._replies.append(headers + response.body[:_MOST_REPLY_BYTES])

    def digests(self, headers: Mapping[str, str], key_name: str | None) -> dict[str, str]:
        return {
            name: digest_of("granted" if self._was_granted(name, text) else self._plain(text))
            for name, text in headers.items()
            if not (is_transport_header(name) or is_key_name(name, key_name))
            and not (_SIGNED.fullmatch(text) or self._is_the_time(text))
        }

    def _was_granted(self, name: str, text: str) -> bool:
        """A token that a service gave in this run may be any: after a failure it is a new one."""
        token = text.rpartition(" ")[2].encode(errors="replace")
        if not _GRANTED.fullmatch(name) or token in self._own_tokens:
            return False
        whole = re.compile(rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % re.escape(token))
        if any(token in each and whole.search(each) for each in self._replies):
            return True
        self._own_tokens.add(token)
        return False

    def _is_the_time(self, text: str) -> bool:
        is_number = re.fullmatch(r"\d{10,13}(\.\d+)?", text)
        return is_about_now(float(text) if is_number else text, self._calendar)


def key_among(values: Mapping[str, object], declared: str | None = None) -> str | None:
    keys = (value for name, value in values.items() if value and is_key_name(name, declared))
    return next((digest_of(str(each)) for each in keys), None)


def was_accepted(response: HttpResponse, source: Source = "real", *, is_read: bool = False) -> bool:
    if response.status >= 300:
        return response.status in (302, 303)  # how a form says that it went through
    if source in ("guess", "known", "openapi"):
        return True  # they echo the request, which may itself tell of a failure
    try:
        body = json.loads(response.body)
    except (ValueError, RecursionError):
        return True
    if is_read and isinstance(body, dict):
        body.pop("status", None)  # it is that of the thing which was read, such as a failed job
    return failure_reason(body, acts=not is_read) is None


def http_reply(response: HttpResponse, source: Source, clean: Callable[[str], str]) -> ServiceReply:
    headers = {name.lower(): text for name, text in response.headers}
    fields = _fields_in(headers.get("content-type", ""), response.body, clean)
    if "location" in headers:
        fields["location"] = clean(headers["location"].partition("?")[0].rpartition("/")[2])
    said = (text.lower() for name, text in headers.items() if _SAYS_REPLAYED.fullmatch(name))
    guess = json_in(response.body[:_MOST_REPLY_BYTES]) if source == "guess" else None
    body = None if guess is None else json.dumps(_scrubbed(guess, clean))
    return ServiceReply(response.status, fields, any(e != "false" for e in said), source, body)


def _scrubbed(value: object, clean: Callable[[str], str], name: str = "") -> object:
    if isinstance(value, dict):
        return {clean(key): _scrubbed(each, clean, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_scrubbed(each, clean, name) for each in value]
    if is_credential_field(name) or (isinstance(value, str) and looks_secret(name, value)):
        return HIDDEN
    return clean(value) if isinstance(value, str) else value


def mcp_reply(answer: Json, clean: Callable[[str], str]) -> ServiceReply:
    result = answer.get("result")
    if not isinstance(result, dict):
        return ServiceReply()
    blocks = result.get("content") if isinstance(result.get("content"), list) else ()
    text = "".join(str(each.get("text", "")) for each in blocks or () if isinstance(each, dict))
    body = json.dumps(result["structuredContent"]) if result.get("structuredContent") else text
    return ServiceReply(fields=_fields_in("", body.encode(errors="replace"), clean))


def _fields_in(content_type: str, body: bytes, clean: Callable[[str], str]) -> dict[str, object]:
    if len(body) > _MOST_REPLY_BYTES:
        return {}
    return dict(list(fields_of("", content_type, body, clean).items())[:_MOST_REPLY_FIELDS])
