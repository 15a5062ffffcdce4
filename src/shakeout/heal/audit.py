"""The hash-chained, signed log. Lessons and the agent graph are rebuilt from it.

A chain cannot show that its end was cut off, so a second file holds the signed count of entries.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.base.files import write_text
from shakeout.base.secrets import Redactor
from shakeout.heal.signing import Json, PublicKey, Signer, canonical, digest, seal

LOG, HEAD = "audit.jsonl", "audit.head"
VERSION = 1
_LONGEST_LINE, _LONGEST_HEAD = 8 << 20, 1 << 16


class BrokenLog(InputError):
    pass


def verified_entries(folder: Path, key: PublicKey) -> Iterator[Json]:
    """Raises BrokenLog at the first fault, which may be after the last entry."""
    path = folder / LOG
    try:
        with (folder / HEAD).open("rb") as head_file:
            head = key.opens("head", _parsed(head_file.read(_LONGEST_HEAD)))
        file = path.open("rb")
    except OSError as error:
        raise BrokenLog(f"cannot read this file: {error.strerror}", Path(error.filename)) from None
    with file:
        if head is None:
            raise BrokenLog("this was not signed by the log's key", folder / HEAD)
        if head["version"] > VERSION:
            raise InputError("this log was written by a newer Shakeout; upgrade to read it", path)
        number, previous = 0, ""
        while line := file.readline(_LONGEST_LINE):
            if not line.endswith(b"\n") and number >= head["entries"] and not file.peek(1):
                break  # a write that is under way, or that a crash cut short
            number += 1
            sealed = _parsed(line)
            entry = key.opens("entry", sealed)
            if entry is None or line != _line(entry, sealed["signature"]):
                raise BrokenLog("this entry was edited: its signature does not hold", path, number)
            if (entry["number"], entry["previous"]) != (number, previous):
                raise BrokenLog("an entry was removed, repeated or moved here", path, number)
            previous = digest(entry)
            if number == head["entries"] and previous != head["hash"]:
                raise BrokenLog("this is not the log that the signed head describes", path, number)
            yield entry
    if number < head["entries"]:
        raise BrokenLog(f"the log was cut short: {number} of {head['entries']} entries", path)


def _parsed(data: bytes) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _line(entry: Json, signature: str) -> bytes:
    return canonical({"body": entry, "signature": signature}) + b"\n"


class AuditLog:
    def __init__(self, folder: Path, signer: Signer, recall: Callable[[Json], None]) -> None:
        """`recall` is given each earlier entry, once its signature has been checked."""
        self.listeners: list[Callable[[Json], None]] = []
        self._folder, self._signer = folder, signer
        self._redact = Redactor.of_environment(os.environ)
        self._tip = (0, "")
        is_new = not (folder / LOG).exists() and not (folder / HEAD).exists()
        for entry in () if is_new else verified_entries(folder, signer.public):
            self._tip = (entry["number"], digest(entry))
            recall(entry)
        self._file = (folder / LOG).open("a+b", buffering=0)
        self._drop_torn_line()
        self._anchor()
        # Waiting for the disk on the event loop would hold up a rollback.
        self._disk = ThreadPoolExecutor(1, "audit")
        self._anchoring: Future[None] = self._disk.submit(lambda: None)

    def record(self, event: str, summary: str, /, **details: object) -> Json:
        number, previous = self._tip
        entry = {
            "number": number + 1,
            "previous": previous,
            "at": round(time.time(), 3),
            "event": event,
            "summary": self._redact(summary),
            "details": self._cleaned(details),
        }
        line = _line(entry, seal(self._signer, "entry", entry)["signature"])
        if self._file.write(line) != len(line):
            self._drop_torn_line()
            raise OSError("the audit log's disk is full")
        self._tip = (number + 1, digest(entry))
        self._anchoring.cancel()
        self._anchoring = self._disk.submit(self._anchor)
        for listener in self.listeners:
            with suppress(OSError):  # a closed terminal must not stop an action half-way
                listener(entry)
        return entry

    def flush(self) -> None:
        self._anchoring.result()

    def close(self) -> None:
        self._disk.shutdown()
        self._file.close()

    def _anchor(self) -> None:
        entries, last = self._tip
        os.fsync(self._file.fileno())
        head = seal(self._signer, "head", {"version": VERSION, "entries": entries, "hash": last})
        write_text(self._folder / HEAD, canonical(head).decode() + "\n")

    def _drop_torn_line(self) -> None:
        start = self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - _LONGEST_LINE))
        self._file.truncate(start + self._file.read().rfind(b"\n") + 1)

    def _cleaned(self, value: object) -> object:
        if isinstance(value, dict):
            return {self._redact(str(key)): self._cleaned(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._cleaned(each) for each in value]
        return self._redact(value) if isinstance(value, str) else value
