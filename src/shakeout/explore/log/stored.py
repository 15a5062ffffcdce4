"""Logs as files, from which they can be judged again."""

from collections.abc import Callable
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shakeout.base.errors import InputError
from shakeout.base.files import check_version, json_text, read_json, write_text
from shakeout.base.secrets import HIDDEN, looks_secret
from shakeout.explore.log.fields import digest_of, last_name
from shakeout.explore.log.log import Log

VERSION = 1
_MOST_BYTES = 256 * 1024 * 1024


def save_log(log: Log, path: Path, redact: Callable[[str], str]) -> None:
    write_text(path, json_text(log_json(log, redact)))


def load_log(path: Path) -> Log:
    return log_from(read_json(path, _MOST_BYTES), path)


def log_json(log: Log, redact: Callable[[str], str]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {redact(name): plain(_hidden(name, each)) for name, each in value.items()}
        if isinstance(value, list | tuple | frozenset):
            return [plain(each) for each in (sorted(value) if type(value) is frozenset else value)]
        return redact(value) if isinstance(value, str) else value

    document = plain(_adapter().dump_python(log, exclude_defaults=True))
    entries = zip(log.events, document.get("events", ()), strict=True)
    document["events"] = [{"kind": event.kind} | entry for event, entry in entries]
    return {"schemaVersion": VERSION} | dict(document)


def log_from(document: object, path: Path) -> Log:
    if not isinstance(document, dict) or "events" not in document:
        raise InputError("this is not the log of a trial", path)
    check_version(document.get("schemaVersion"), VERSION, path)
    try:
        log = _adapter().validate_python(document)
        TopologicalSorter({each.id: [each.cause] for each in log.events}).prepare()
    except ValidationError as failure:
        error = failure.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise InputError(f"the log is damaged at {where}: {error['msg']}", path) from None
    except CycleError:
        raise InputError("the log is damaged: an event is its own cause", path) from None
    return log


def _hidden(name: str, value: Any) -> Any:
    """A field such as `refresh_token` becomes a digest, which compares as the value does."""
    if name != "fields" or not isinstance(value, dict):
        return value
    return {
        field: f"{HIDDEN} {digest_of(each)}"
        if isinstance(each, str) and looks_secret(last_name(field), each)
        else each
        for field, each in value.items()
    }


@cache
def _adapter() -> TypeAdapter[Log]:
    return TypeAdapter(Log)
