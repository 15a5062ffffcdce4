"""Telling which settings are secrets, and keeping them out of what we write."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Self
from urllib.parse import quote

HIDDEN = "[redacted]"

_SECRET_WORD = re.compile(
    r"(^|_)(\w*(API|ACCESS|PRIVATE|SECRET)KEY|KEYS?|\w*TOKEN|\w*SECRETS?|\w*PASSWORD|PASSWD|PASS"
    r"|PASSPHRASE|CREDENTIALS?|CREDS|AUTH|AUTHORIZATION|BEARER|COOKIE|DSN|PAT|WEBHOOK)(_|$)"
    r"|._PWD$",
    re.IGNORECASE,
)
# Each pair: what a name says that it holds, and the values that bear this out. It takes both, so
# `DB_PASSWORD=1234` and `TOKEN_URL=https://example.com/?key=x` stay secrets.
_NUMBER = r"-?\d[\d_]{0,8}(\.\d+)?\s?[A-Za-z%]{0,7}"
_WORD = r"([A-Z]?[a-z]{1,20}([A-Z][a-z]{1,20}){0,3}|[A-Z]{1,20})(\d{1,4}[a-z]?)?"
_WORDS = rf"[-_]?{_WORD}([-_.,:/ ]{{1,2}}({_WORD}|\d{{1,4}}[a-z]?)){{0,7}}[-_.:/]?"
_PLAIN_URL = r"https?://[\w.:-]+(/(v?\d{1,2}(\.\d)?|[a-z_.-]{1,24}\d?))*/?"
_SETTINGS = [
    (re.compile(names, re.IGNORECASE), re.compile(values))
    for names, values in (
        (
            r"_(LIMITS?|BUDGET|COUNT|LEN|LENGTH|SIZE|BITS|BYTES|TTL|TIMEOUT|EXPIRY|EXPIRES?(_IN)?"
            r"|EXPIRATION|LIFETIME|AGE|INTERVAL|WINDOW|LEEWAY|THRESHOLD|RATE|COST|PRICE|ROUNDS"
            r"|RETRIES|ATTEMPTS|PORT|VERSION|MS|SECS?|SECONDS|MINUTES|HOURS|DAYS|MAX|MIN)$"
            r"|(^|_)(MAX|MIN|NUM|PER)_(\w+_)?(TOKEN|KEYS?)$",
            _NUMBER,
        ),
        (
            r"_(MODE|TYPE|METHOD|SCHEME|PROVIDER|BACKEND|STRATEGY|POLICY|ALGORITHM|ALG|FORMAT"
            r"|ENCODING|MODEL|PREFIX|SUFFIX|SEPARATOR|NAME|FIELD|COLUMN|TABLE|SCOPES?|REGION"
            r"|AUDIENCE|ISSUER|REALM|DOMAIN|HOST|SAMESITE|ENABLED|REQUIRED)$"
            r"|(^|_)(SORT|PARTITION|FOREIGN|RANGE|ROUTING|CACHE|GROUP|ORDER|INDEX|SHARD"
            r"|LOOKUP|DEDUPE?|OBJECT|ID|ROW|JOIN)_KEYS?$|^PRIMARY_KEY$",
            _WORDS,
        ),
        (r"_HEADER$", r"Authorization|[Xx](-[A-Za-z]{1,16}){1,5}"),
        # Any other path may lead the agent to real credentials.
        (r"(^|_)(COOKIE_PATH|TIKTOKEN_\w+)$", r"[\w./~-]+"),
        # A webhook's address is all that it takes to use it.
        (r"^(?!.*(WEBHOOK|DSN|SECRET)).*_(URL|URI|ENDPOINT|ISSUER|AUDIENCE|HOST)$", _PLAIN_URL),
    )
]
_URL_PASSWORD = re.compile(r"(?<=://)([^/:@\s]{0,200}):([^/@\s]{1,500})@")
_KEY_SHAPED = re.compile(r"\b(?:sk-|[sr]k_(?:live|test)_|gh[pos]_|xox[bp]-|AKIA|AIza)[\w-]{12,}")
_CREDENTIAL_NAME = r"(?:api[-_]?key|access[-_]?token|secret|password|authorization)"
_CREDENTIAL_FIELD = re.compile(_CREDENTIAL_NAME + "$", re.IGNORECASE)
_CREDENTIAL_IN_TEXT = re.compile(
    rf"""(\bBearer |{_CREDENTIAL_NAME}["']?(?:=|: ?)["']?(?:Bearer |Basic )?)[\w.~+/=-]{{8,}}""",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")
_CREDENTIAL_LITERAL = re.compile(
    r"""((?:api_?key|token|secret|password)\w{0,20}["']?\s{0,9}(?::=|[:=])\s{0,9}(["']))"""
    r"""[^"'\s]{8,500}(?=\2)""",
    re.IGNORECASE,
)
# Hiding a value as short as "1" or "true" would mangle every message that holds it by chance.
_SHORTEST_SECRET = 8
_SHORTEST_LINE_OF_A_SECRET = 20
_LONGEST_SETTING = 200
_ELLIPSES = ("...", "…")


def looks_secret(name: str, value: str) -> bool:
    if value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off"):
        return False
    if _URL_PASSWORD.search(value) or _KEY_SHAPED.match(value):
        return True
    return bool(_SECRET_WORD.search(name)) and not _is_setting(name, value)


def _is_setting(name: str, value: str) -> bool:
    """Whether a name that mentions a secret only says something about one."""
    return len(value) <= _LONGEST_SETTING and any(
        names.search(name) and values.fullmatch(value) for names, values in _SETTINGS
    )


def dummy_for(value: str) -> str:
    """A harmless stand-in. A URL stays a URL, so that code which parses it still starts."""
    if _URL_PASSWORD.search(value):
        return _URL_PASSWORD.sub(r"\1:shakeout-dummy@", value)
    if value.startswith(("http://", "https://")):
        return "https://shakeout-dummy.invalid/"
    return "shakeout-dummy"


def is_credential_field(name: str) -> bool:
    return bool(_CREDENTIAL_FIELD.search(name))


def holds_private_key(text: str) -> bool:
    return bool(_PRIVATE_KEY.search(text))


def without_credential_literals(code: str) -> str:
    """Hides a quoted value that is given to a name such as `password`."""
    return _CREDENTIAL_LITERAL.sub(rf"\1{HIDDEN}", code)


class Redactor:
    """Hides the given values, and anything shaped like a key or an auth header."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        worth_hiding = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
        self.secrets = sorted(worth_hiding, key=len, reverse=True)
        spellings = {spelling for secret in worth_hiding for spelling in _spellings(secret)}
        self._spellings = sorted(spellings, key=lambda each: (-len(each), each))

    @classmethod
    def of_environment(cls, variables: Mapping[str, str]) -> Self:
        return cls(value for name, value in variables.items() if looks_secret(name, value))

    def __call__(self, text: str) -> str:
        if len(text) < _SHORTEST_SECRET:
            return text
        for secret in self._spellings:
            text = text.replace(secret, HIDDEN)
        for ellipsis in _ELLIPSES:
            if self._spellings and ellipsis in text:
                text = self._without_stubs(text, ellipsis)
        text = _URL_PASSWORD.sub(rf"\1:{HIDDEN}@", text)
        return _CREDENTIAL_IN_TEXT.sub(rf"\1{HIDDEN}", _KEY_SHAPED.sub(HIDDEN, text))

    def _without_stubs(self, text: str, ellipsis: str) -> str:
        """pytest shortens a long value to its two ends, and `clip` to its start."""
        for secret in self._spellings:
            if secret[:_SHORTEST_SECRET] in text:
                text = _without_start(text, secret, ellipsis)
            if secret[-_SHORTEST_SECRET:] in text:
                text = _without_start(text[::-1], secret[::-1], ellipsis, HIDDEN[::-1])[::-1]
        return text


def _without_start(text: str, secret: str, ellipsis: str, mark: str = HIDDEN) -> str:
    kept, done = [], 0
    for found in re.finditer(re.escape(secret[:_SHORTEST_SECRET]), text):
        start = found.start()
        pairs = enumerate(zip(secret, text[start : start + len(secret)], strict=False))
        end = start + next((at for at, (ours, theirs) in pairs if ours != theirs), len(secret))
        if start >= done and text.startswith(ellipsis, end):
            kept += [text[done:start], mark]
            done = end
    return "".join([*kept, text[done:]])


def _spellings(secret: str) -> set[str]:
    """As code prints it. Output is often redacted by the line, so a PEM key's lines count too."""
    escaped = (json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, "", errors="replace"))
    lines = (line.strip() for line in secret.splitlines())
    return {
        *(each for each in (secret, secret.strip(), *escaped) if len(each) >= _SHORTEST_SECRET),
        *(line for line in lines if len(line) >= _SHORTEST_LINE_OF_A_SECRET),
    }
