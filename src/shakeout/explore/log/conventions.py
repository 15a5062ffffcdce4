"""What the names of fields and headers mean by convention, across APIs."""

import re

from shakeout.base.secrets import HIDDEN
from shakeout.explore.log.fields import last_name

_KEY = re.compile(
    r".*idempoten.*|(message_?)?dedup(e|lication)?_?(id|key|token)|(x_amzn?_)?client_?(request_?)?token"
    r"|(paypal|repeatability)_request_id|client_msg_id|sender_batch_id"
)
_COUNTER = re.compile(
    r"(attempt|retry|retries|try|tries)s?(_?(count|number|no|num))?|(elapsed|latency|took)\w*"
)
_ABOUT_THE_SENDING = re.compile(
    r"(\w+_)?(attempts?|retr(y|ies|ied)|tries)(_?(count|number|no|num))?"
    r"|(\w+_)?nonce|(\w+_)?(trace|span)_?(id|parent|state)"
)
_SIGNATURE = re.compile(r"(\w+_)?(signature|sig|hmac)|sign")
# A mail has a signature too, but that one is made of words.
_COMPUTED = re.compile(rf"\S{{16,}}|\w*\d\w*|{re.escape(HIDDEN)}.*")
# How a request travels, who sent it and when: none of these changes what it does.
_TRANSPORT_HEADER = re.compile(
    r"host|connection|keep_alive|te|expect|upgrade|date|user_agent|baggage|transfer_encoding"
    r"|accept(_encoding|_charset)?"
    r"|(proxy|sec|x_stainless|amz_sdk|x_b3|x_datadog|sentry|x_forwarded)(_.*)?"
    r"|content_(length|type|encoding|md5|digest)|.*(signature|checksum|sha256|telemetry).*"
    r"|.*(timestamp|timeout|deadline|user_agent|_trace|trace_context)"
    r"|(.*_)?(amz|ms|goog|request|sent|client|api|auth|current|local)_(date|time)"
    r"|.*(request|correlation|invocation)_id|.*retry.*|.*attempt.*"
)
_ID = re.compile(r"(\w+_)?(id|uuid|guid|sid|ref|reference|number|location)|\w*[a-z]I[dD]")
_OF_ONE_EXCHANGE = re.compile(r"(\w+_)?(request|correlation|debug|log)_?id")
_KIND_OF_ID = re.compile(r"(.*?)[_.]?(id|uuid|guid|sid|ref|reference|number|location)")
_ANY_WRITE = re.compile(r"|data|result|transaction|txn?|message|receipt|confirmation|operation|job")
_RUNNING_FIGURE = re.compile(r".*(balance|count|remaining|seq|sequence|serial|revision|so_far)")
_STATE = re.compile(r"(\w+_)?(status|state|outcome|stage|phase)|\w*[a-z](Status|State)")


def is_key_name(name: str, declared: str | None = None) -> bool:
    """Whether it holds an idempotency key."""
    return bool(_KEY.fullmatch(_plain(name))) or name.lower() == (declared or "").lower()


def counts_attempts(name: str) -> bool:
    """These agree in two clean runs, and differ on every honest retry."""
    return bool(_COUNTER.fullmatch(last_name(name).lower()))


def is_about_the_sending(name: str, value: object = None) -> bool:
    """An attempt counter, a signature or a trace id."""
    if _SIGNATURE.fullmatch(_plain(name)):
        return not isinstance(value, str) or bool(_COMPUTED.fullmatch(value))
    return counts_attempts(name) or bool(_ABOUT_THE_SENDING.fullmatch(_plain(name)))


def is_transport_header(name: str) -> bool:
    return is_about_the_sending(name) or bool(_TRANSPORT_HEADER.fullmatch(_plain(name)))


def names_a_thing(name: str) -> bool:
    """Whether a reply's field is the id of something, and not of the exchange itself."""
    is_id = _ID.fullmatch(last_name(name)) or _ID.fullmatch(_plain(name))
    return bool(is_id) and not names_the_exchange(name)


def names_what_was_made(name: str, path: str) -> bool:
    """Whether an id in the reply to a write at `path` is of that write, and not of a customer."""
    found = _KIND_OF_ID.fullmatch(re.sub(r"\[\d+\]", "", name).lower())
    kind = found[1].rpartition(".")[2] if found else name
    return bool(_ANY_WRITE.fullmatch(kind)) or kind in path.rstrip("/").rpartition("/")[2].lower()


def is_a_running_figure(name: str) -> bool:
    """Whether every write moves it."""
    return bool(_RUNNING_FIGURE.fullmatch(_plain(name)))


def names_the_exchange(name: str) -> bool:
    return is_about_the_sending(name) or bool(_OF_ONE_EXCHANGE.fullmatch(_plain(name)))


def holds_a_state(name: str) -> bool:
    return bool(_STATE.fullmatch(last_name(name)) or _STATE.fullmatch(_plain(name)))


def _plain(name: str) -> str:
    return last_name(name).lower().replace("-", "_")
