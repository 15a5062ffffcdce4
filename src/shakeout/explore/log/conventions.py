"""What the names of fields and headers mean by convention, across APIs."""

import re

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
    r"|(\w+_)?(signature|sig|hmac|nonce)|(\w+_)?(trace|span)_?(id|parent|state)"
)
# How a request travels, who sent it and when: none of these changes what it does.
_TRANSPORT_HEADER = re.compile(
    r"host|connection|keep_alive|te|expect|upgrade|date|user_agent|baggage|transfer_encoding"
    r"|(accept|proxy|sec|x_stainless|amz_sdk|x_b3|x_datadog|sentry|x_forwarded)(_.*)?"
    r"|content_(length|type|encoding|md5|digest)|.*(signature|checksum|sha256|telemetry).*"
    r"|.*(timestamp|_date|_time|timeout|deadline|user_agent|_trace|trace_context)"
    r"|.*(request|correlation|invocation)_id|.*retry.*|.*attempt.*"
)
_ID = re.compile(r"(\w+_)?(id|uuid|guid|sid|ref|reference|number|location)|\w*[a-z]I[dD]")
_OF_ONE_EXCHANGE = re.compile(r"(\w+_)?(request|correlation|debug|log)_?id")
_STATE = re.compile(r"(\w+_)?(status|state|outcome|stage|phase)|\w*[a-z](Status|State)")


def is_key_name(name: str, declared: str | None = None) -> bool:
    """Whether it holds an idempotency key."""
    return bool(_KEY.fullmatch(_plain(name))) or name.lower() == (declared or "").lower()


def counts_attempts(name: str) -> bool:
    """These agree in two clean runs, and differ on every honest retry."""
    return bool(_COUNTER.fullmatch(last_name(name).lower()))


def is_about_the_sending(name: str) -> bool:
    """An attempt counter, a signature or a trace id."""
    return counts_attempts(name) or bool(_ABOUT_THE_SENDING.fullmatch(_plain(name)))


def is_transport_header(name: str) -> bool:
    return is_about_the_sending(name) or bool(_TRANSPORT_HEADER.fullmatch(_plain(name)))


def names_a_thing(name: str) -> bool:
    """Whether a reply's field is the id of something, and not of the exchange itself."""
    is_id = _ID.fullmatch(last_name(name)) or _ID.fullmatch(_plain(name))
    return bool(is_id) and not names_the_exchange(name)


def names_the_exchange(name: str) -> bool:
    return is_about_the_sending(name) or bool(_OF_ONE_EXCHANGE.fullmatch(_plain(name)))


def holds_a_state(name: str) -> bool:
    return bool(_STATE.fullmatch(last_name(name)) or _STATE.fullmatch(_plain(name)))


def _plain(name: str) -> str:
    return last_name(name).lower().replace("-", "_")
