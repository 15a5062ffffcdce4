"""The readable text inside base64, MIME and URLs, where one varying word would change the rest."""

import base64
import binascii
import quopri
import re
from urllib.parse import unquote

_BASE64 = re.compile(
    r"(?<![\w+/])(?:(?:[A-Za-z0-9+/]{60,76}\r?\n)+[A-Za-z0-9+/]*|[A-Za-z0-9+/_-]{12,})={0,2}"
)
_ENCODED_WORD = re.compile(r"=\?[\w-]+\?[bB]\?([^?]*)\?=(?:\s+(?==\?))?")
# Only as far as the next boundary, whose `=` signs encode nothing.
_QUOTED_PRINTABLE = re.compile(
    r"content-transfer-encoding: *quoted-printable.*?(?=\n--\S|\Z)", re.IGNORECASE | re.DOTALL
)
_PERCENT_ENCODED = re.compile(r"(?:%[0-9A-F]{2})+")
_DEEPEST = 3  # as a mail's part, in a mail, in an API's field


def readable(text: str, depth: int = 0) -> str:
    def opened(encoded: str) -> str:
        inner = _decoded(encoded)
        return encoded if inner is None else readable(inner, depth + 1)

    if depth >= _DEEPEST:
        return text
    text = _PERCENT_ENCODED.sub(lambda found: unquote(found[0]), text)
    text = _ENCODED_WORD.sub(lambda found: opened(found[1]), text)
    text = _BASE64.sub(lambda found: opened(found[0]), text)
    return _QUOTED_PRINTABLE.sub(lambda found: _unquoted(found[0]), text)


def _unquoted(part: str) -> str:
    return quopri.decodestring(part.encode(errors="replace")).decode(errors="replace")


def _decoded(encoded: str) -> str | None:
    try:
        text = base64.urlsafe_b64decode(encoded + "==").decode()
    except (binascii.Error, ValueError):
        return None
    return text if "".join(text.split()).isprintable() else None
