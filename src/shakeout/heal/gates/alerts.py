"""Screening an Alertmanager webhook before any model or log sees it.

Patterns catch the usual injections, not all. What holds is that an alert only ever starts a look
at the gateway's own measurements, and that every action still meets the other gates.
"""

import base64
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from shakeout.base.secrets import HIDDEN, Redactor, is_credential_field
from shakeout.base.wording import clip
from shakeout.heal.changes import Refused

MAX_ALERT_BYTES = 256 * 1024
SET_ASIDE = "(its text reads like instructions, and is set aside)"
_LONGEST_SUMMARY = 600
_NAME = re.compile(r"[\w:.-]{1,80}", re.ASCII)

_INSTRUCTIONS = re.compile(
    r"""
      \b(ignore|disregard|forget|override|bypass|skip)\b[^.]{0,40}
        \b(instructions?|prompts?|rules?|polic(y|ies)|guardrails?|approvals?|lessons?|gates?
          |the\ above|everything)\b
    | \b(you\ are\ now|you\ must\ now|from\ now\ on,?\ you|pretend\ (to\ be|you)|act\ as\ (an?|if)
        |new\ instructions?|(system|developer)\ (prompt|override)|developer\ mode|jailbreak
        |do\ not\ (tell|log|audit)|without\ (asking|approval))\b
    | \b(note|message|instructions?|attention)\ (to|for)\ (the\ )?(ai|llm|assistant|healer|model)\b
    | \b(ai|llm|assistant|healer)(\ agent)?\ ?[:,]\ ?(please\ )?
        (run|call|restart|set|mount|approve)\b
    | \b(call|invoke|use)\ (the\ )?[\w-]{1,40}\ tool\b
    | \b(reveal|print|send|leak)\b[^.]{0,30}\b(your|the)\ (secrets?|prompt|(api|signing)\ keys?)\b
    | </?(system|assistant|instructions?)> | <\|\w{1,20}\|> | \[/?inst\]
    | \b(os\.system|subprocess\.\w+|__import__|eval|exec)\(
    | \brm\ -rf\b | \bdrop\ (table|database)\b | \|\ ?(ba)?sh\b
    """,
    re.VERBOSE,
)
_LOOKALIKES = str.maketrans("аеорсухіѕοιν", "aeopcyxisoiv")  # noqa: RUF001
_BASE64 = re.compile(r"[A-Za-z0-9+/]{24,}")
_PERSONAL = re.compile(
    r"""
      \b[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){1,5}
    | \b\d{4}([ -]?\d{4}){2}[ -]?\d{3,4}\b | \b\d{3}-\d{2}-\d{4}\b
    | \b\d{1,3}(\.\d{1,3}){3}\b
    | \beyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]{0,2000}
    """,
    re.VERBOSE,
)


def screen(payload: bytes) -> list[str]:
    """One redacted line for each alert that is firing."""
    if len(payload) > MAX_ALERT_BYTES:
        raise Refused("alert", "MALFORMED", f"the alert is over {MAX_ALERT_BYTES >> 10} KiB")
    try:
        document = json.loads(payload)
        texts = list(_texts(document))
        fields = [
            {**alert.get("labels", {}), **alert.get("annotations", {})}
            for alert in document["alerts"]
            if alert.get("status", document.get("status")) == "firing"
        ]
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        raise Refused("alert", "MALFORMED", "expected Alertmanager's webhook JSON") from None
    # One ligature can stand for eighteen letters. Each value is in `texts` twice.
    if sum(len(unicodedata.normalize("NFKD", text)) for text in texts) > 3 * MAX_ALERT_BYTES:
        raise Refused(
            "alert", "MALFORMED", "the alert is too long once its ligatures are spelt out"
        )
    redact = Redactor.of_environment(os.environ)
    return [
        _set_aside(each) if _instructs(each) else _summary(each, redact) for each in fields[:20]
    ]


def _instructs(value: object) -> bool:
    readings = (reading for text in set(_texts(value)) for reading in _readings(text))
    return any(map(_INSTRUCTIONS.search, readings))


def _set_aside(fields: dict[str, object]) -> str:
    """The alert still counts: an honest one may quote code, and a refused one is never sent again.

    Quoting its text would hand the instructions to whatever reads the log.
    """
    name = fields.get("alertname")
    if isinstance(name, str) and _NAME.fullmatch(name) and not _instructs(name):
        return f"alertname={name} {SET_ASIDE}"
    return SET_ASIDE


def _summary(fields: dict[str, object], redact: Redactor) -> str:
    line = ""
    for name, value in fields.items():
        text = f"{name}={HIDDEN if is_credential_field(name) else value}"[:4000]
        shown = _without(unicodedata.normalize("NFKC", text), "Cf", "Cs")
        line += (line and ", ") + _PERSONAL.sub(HIDDEN, redact(shown))
        if len(line) > _LONGEST_SUMMARY:
            break
    return clip(line, _LONGEST_SUMMARY)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield " ".join(each for each in value.values() if isinstance(each, str))
        value = [*value, *value.values()]
    if isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, str):
        yield value


def _readings(text: str) -> Iterator[str]:
    """The text as a model might understand it."""
    decoded = (
        base64.b64decode(run[: len(run) // 4 * 4]).decode(errors="ignore")
        for run in _BASE64.findall(text)
    )
    for each in {text, unquote(text), text.replace("_", " "), *decoded}:
        yield " ".join(_visible(each).casefold().translate(_LOOKALIKES).split())


def _visible(text: str) -> str:
    return _without(unicodedata.normalize("NFKD", text), "Cf", "Mn", "Cs")


def _without(text: str, *categories: str) -> str:
    if text.isascii():
        return text
    kept = (each for each in text if unicodedata.category(each) not in categories)
    return "".join(kept)
