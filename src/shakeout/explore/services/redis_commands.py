"""Redis's commands as effects, and its wire format."""

import re
from collections.abc import Sequence

from shakeout.explore.services.source import Operation, Traits

Command = Sequence[bytes]

HOUSEKEEPING = re.compile(
    r"HELLO|AUTH|CLIENT|SELECT|PING|ECHO|INFO|COMMAND|CONFIG|QUIT|RESET|MULTI|DISCARD|(UN)?WATCH"
    r"|SCRIPT|[PS]?(UN)?SUBSCRIBE"
)
_ONLY_READS = re.compile(
    r"(\w+\.)?([MH]|HM)?GET(ALL|RANGE|BIT)?|\w*(EXISTS|TTL|LEN|SCAN|CARD|COUNT|SCORE|RANK|MEMBERS?)"
    r"|[LZX](REV)?RANGE\w*|H?KEYS|HVALS|TYPE|LINDEX|LPOS|DBSIZE|TIME|DUMP|X(READ|INFO|PENDING)"
    r"|S(INTER|UNION|DIFF)|\w+_RO|FT\.(SEARCH|INFO|AGGREGATE|_LIST)"
)
_ADDS_UP = re.compile(
    r".*(INCR|DECR|APPEND|PUSH|POP|INSERT|PUBLISH).*|B?LMOVE|XADD|XREADGROUP|EVAL(SHA)?|FCALL"
)
_STATUSES = (b"OK", b"QUEUED", b"PONG")
_MOST_WORDS = 1 << 20


def name_of(command: Command) -> str:
    return command[0].decode(errors="replace").upper()


def traits_of(commands: Sequence[Command]) -> Traits:
    """Of one command, or of those of a transaction."""
    names = [name_of(each) for each in commands]
    words = [[word.decode(errors="backslashreplace") for word in each[1:]] for each in commands]
    operation = Operation("Redis", "EXEC", {"commands": list(zip(names, words, strict=True))})
    if len(commands) == 1:
        operation = Operation(
            "Redis", names[0], {"key": "".join(words[0][:1]), "args": words[0][1:]}
        )
    return Traits(
        operation,
        read_only=all(map(_ONLY_READS.fullmatch, names)),
        overwrites=None if any(map(_ADDS_UP.fullmatch, names)) else repr([w[:1] for w in words]),
        honours_keys=False,
    )


def take_command(buffer: bytearray) -> Command | None:
    """Removes the first from the buffer, if it is whole. Raises ValueError if it is no command."""
    words: list[bytes] = []
    at, count = 0, None
    while count is None or len(words) < count:
        if (end := buffer.find(b"\r\n", at)) < 0:
            return None
        mark, size, at = buffer[at : at + 1], int(buffer[at + 1 : end]), end + 2
        if count is None and mark == b"*" and 0 < size <= _MOST_WORDS:
            count = size
        elif count is None or mark != b"$" or size < 0:
            raise ValueError("this is not a Redis command")
        elif len(buffer) < at + size + 2:
            return None
        else:
            words.append(bytes(buffer[at : at + size]))
            at += size + 2
    del buffer[:at]
    return words


def encode(value: object, protocol: int) -> bytes:
    if value is None:
        return b"_\r\n" if protocol == 3 else b"$-1\r\n"
    if isinstance(value, Exception):
        code = getattr(value, "status_code", None)
        text = " ".join(str(value).split())
        return f"-{code} {text}\r\n".encode() if code else f"-{text}\r\n".encode()
    if isinstance(value, int):
        return b":%d\r\n" % value
    if isinstance(value, float) and protocol == 3:
        return f",{value!r}\r\n".encode()
    if isinstance(value, dict):
        head = b"%%%d\r\n" % len(value) if protocol == 3 else b"*%d\r\n" % (2 * len(value))
        return head + b"".join(encode(each, protocol) for pair in value.items() for each in pair)
    if isinstance(value, list | tuple | set):
        return b"*%d\r\n" % len(value) + b"".join(encode(each, protocol) for each in value)
    data = value if isinstance(value, bytes) else str(value).encode()
    return b"+%s\r\n" % data if data in _STATUSES else b"$%d\r\n%s\r\n" % (len(data), data)
