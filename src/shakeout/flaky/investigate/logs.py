"""Reading a log from its end, and picking out what bears on one test."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.base.files import decode

MAX_LOG_BYTES = 16 * 1024 * 1024
MAX_EXCERPT_LINES = 150
_LONGEST_LINE = 500
_LAST_LINES = 20

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_TROUBLE = re.compile(
    r"(error|exception)\b|\b(traceback|panic|fatal|fail(ed|ure)?|data race|deadlock|timed out"
    r"|refused|oom\w*|out of memory|killed)\b",
    re.IGNORECASE,
)
_TRACE_START = re.compile(r"Traceback \(most recent|panic: |WARNING: DATA RACE|___ ")


def decode_log(data: bytes) -> list[str]:
    """Logs mix encodings and get cut anywhere, so what cannot be decoded is only marked."""
    text = decode(data, "replace")
    lines = _COLOUR.sub("", text).replace("\r\n", "\n").removesuffix("\n").split("\n")
    return [_unwrapped(line) for line in lines] if text else []


def read_log(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            data = head = file.read(MAX_LOG_BYTES)
            if file.seekable() and (size := file.seek(0, os.SEEK_END)) > MAX_LOG_BYTES:
                file.seek((size - MAX_LOG_BYTES + 3) // 4 * 4)
                # With the first bytes again, for the sake of a byte order mark.
                return decode_log(head[:4] + file.read(MAX_LOG_BYTES))[1:]
    except OSError as error:
        raise InputError(f"cannot read this file: {error.strerror}", path) from None
    return decode_log(data)


def _unwrapped(line: str) -> str:
    """Docker's own log files and `go test -json` hold each line inside an object."""
    if line.startswith("{"):
        with suppress(ValueError, RecursionError):
            entry = json.loads(line)
            if isinstance(text := entry.get("log", entry.get("Output")), str):
                return _COLOUR.sub("", text).rstrip()
    return line


def short_name(test: str) -> str:
    return test.partition("[")[0].rpartition("::")[2]


def excerpt(lines: list[str], test: str) -> str:
    """The last lines, then what surrounds the test's name, then other errors, latest first."""
    name = short_name(test)
    named, troubled = [], []
    for at in reversed(range(len(lines))):
        line = lines[at][:_LONGEST_LINE]
        trace = _TRACE_START.search(line)
        if name in line and (trace or _TROUBLE.search(line)):
            named.append(range(at - 3, at + 40))
        elif trace or name in line or _TROUBLE.search(line):
            troubled.append(range(at - 1, at + (25 if trace else 2)))
    chosen: set[int] = set()
    for span in (range(len(lines) - _LAST_LINES, len(lines)), *named, *troubled):
        if len(chosen) >= MAX_EXCERPT_LINES:
            break
        chosen.update(at for at in span if 0 <= at < len(lines))
    return "\n".join(
        ("" if at == 0 or at - 1 in chosen else "…\n") + _shortened(lines[at])
        for at in sorted(chosen)
    )


def _shortened(line: str) -> str:
    """The ellipsis lets the redactor know a key that was cut."""
    return line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 1] + "…"


def has_trouble(lines: list[str]) -> bool:
    return any(_TROUBLE.search(line[:_LONGEST_LINE]) for line in lines)
