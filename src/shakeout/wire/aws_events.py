"""AWS's binary framing of an event stream, with JSON payloads."""

import json
import struct
from collections.abc import Iterator
from zlib import crc32

from shakeout.wire.conversation import Json

STREAM_TYPE = "application/vnd.amazon.eventstream"
_LENGTHS = struct.Struct(">II")  # of the whole frame, and of its headers
_PRELUDE, _CHECKSUM = 12, 4
_STRING = 7  # the type of every header that Bedrock sends


def frame(name: str, payload: Json, kind: str = "event") -> bytes:
    """`kind` is `event` or `exception`."""
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", _STRING, len(text)) + text.encode()
        for key, text in fields.items()
    )
    rest = headers + json.dumps(payload).encode()
    return _checked(_checked(_LENGTHS.pack(_PRELUDE + len(rest) + _CHECKSUM, len(headers))) + rest)


def _checked(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM)


def events_in(data: bytes) -> Iterator[tuple[str, Json]]:
    """Each event's name and payload. Raises ValueError for a damaged frame, or an exception's."""
    start = 0
    while start < len(data):
        size, headers_size = (int.from_bytes(data[at : at + 4]) for at in (start, start + 4))
        whole = data[start : start + size]
        if size < _PRELUDE + _CHECKSUM or _checked(whole[:-_CHECKSUM]) != whole:
            raise ValueError("a frame of the event stream is damaged")
        headers = dict(_headers(whole[_PRELUDE : _PRELUDE + headers_size]))
        if ":event-type" not in headers:
            raise ValueError("the event stream holds an exception")
        yield headers[":event-type"], json.loads(whole[_PRELUDE + headers_size : -_CHECKSUM])
        start += size


def _headers(data: bytes) -> Iterator[tuple[str, str]]:
    while data:
        name, rest = data[1 : 1 + data[0]], data[1 + data[0] :]
        if rest[0] != _STRING:
            raise ValueError("a header of the event stream is not a string")
        end = 3 + int.from_bytes(rest[1:3])
        yield name.decode(), rest[3:end].decode()
        data = rest[end:]
