"""How a file's content differs, as effects: its lines, the entries of its JSON, or its rows."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from shakeout.explore.log.events import FileChange
from shakeout.explore.log.fields import fields_of
from shakeout.explore.log.places import ActionPlace
from shakeout.explore.log.routes import FILE_DELETION, FILE_REMOVAL, FILE_WRITE
from shakeout.explore.log.rows import Snapshot, changed_rows, steps_between
from shakeout.explore.log.schedule import FILES

# Text, the tables of a SQLite file, or None if there is no file. Other files count as empty.
Content = str | Snapshot | None
_Difference = tuple[str, dict[str, Any], dict[str, float]]  # the verb, the values, and the steps

LINE, COUNT = "line", "entries"
_VARYING = re.compile(
    r"[0-9a-f]{8}-[0-9a-f-]{27}|(?<![a-z])(?=[a-f]*\d)[0-9a-f]{8,}(?![a-z])(?:[-_T.]\d+)*"
    r"|\d{4}-\d\d-\d\d(?:[-_T :.]\d+)*|<id>",
    re.IGNORECASE,
)
_LOG_LINE = re.compile(
    r"(?:^|[\s\[|])(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)[\s\]:|]|\"level(?:name)?\"\s*:"
)


def steady_name(file: str) -> str:
    """With * for an id or a date."""
    return _VARYING.sub("*", file)


def changes_in(
    file: str, before: Content, after: Content, clean: Callable[[str], str], *, as_a_whole: bool
) -> list[FileChange]:
    """With `as_a_whole`, the lines or entries are only counted."""
    if isinstance(after, dict):
        rows = changed_rows(
            steady_name(file), before if isinstance(before, dict) else {}, after, clean
        )
        return [
            FileChange(
                place=each.place, path=each.path, fields=each.fields, steps=each.steps, file=file
            )
            for each in rows
        ]
    differences: list[_Difference]
    if after is None:
        differences = [] if before is None else [(FILE_DELETION, {}, {})]
    else:
        differences = list(_differences(before if isinstance(before, str) else "", after))
        if as_a_whole and differences:
            differences = [(FILE_WRITE, {COUNT: len(differences)}, {})]
        # It was written all the same, perhaps with what an earlier run of the user's left there.
        differences = differences or [(FILE_WRITE, {}, {})]
    return [
        FileChange(
            place=ActionPlace(FILES, verb, steady_name(file)),
            path=file,
            fields=fields_of("", "", json.dumps(values).encode(), clean) | {"/0": file},
            steps=steps,
            file=file,
        )
        for verb, values, steps in differences
        if not _LOG_LINE.search(json.dumps(values) if LINE not in values else str(values[LINE]))
    ]


def _differences(before: str, after: str) -> Iterator[_Difference]:
    with suppress(ValueError, RecursionError):
        old, new = json.loads(before or "null"), json.loads(after)
        # One line of JSON Lines is a document too, until the second comes.
        is_one_line = after.endswith("\n") and after.count("\n") == 1 and _is_record(new)
        if isinstance(new, dict | list) and not is_one_line:
            return iter(list(_in_json(old, new, "")))
    was, now = ([each for each in text.splitlines() if each.strip()] for text in (before, after))
    return ((verb, _line(line), {}) for verb, line in _added_and_removed(was, now))


def _in_json(old: Any, new: Any, at: str) -> Iterator[_Difference]:
    where = {"where": {"key": at}} if at else {}
    if isinstance(new, list):
        was, now = (map(json.dumps, each) for each in (old if isinstance(old, list) else [], new))
        for verb, item in _added_and_removed(list(was), list(now)):
            yield verb, where | _record(json.loads(item)), {}
    elif isinstance(new, dict) and (isinstance(old, dict) or not at or not _is_record(new)):
        old = old if isinstance(old, dict) else {}
        for key in new | old:
            inner = f"{at}.{key}" if at else key
            if key not in new:
                yield FILE_REMOVAL, {"where": {"key": inner}}, {}
            elif key not in old or old[key] != new[key]:
                yield from _in_json(old.get(key), new[key], inner)
    else:
        yield FILE_WRITE, where | _record(new), steps_between({"value": old}, {"value": new})


def _added_and_removed(was: list[str], now: list[str]) -> Iterator[tuple[str, str]]:
    old, new = Counter(was), Counter(now)
    yield from ((FILE_WRITE, each) for each in (new - old).elements())
    yield from ((FILE_REMOVAL, each) for each in (old - new).elements())


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and any(not isinstance(v, dict | list) for v in value.values())


def _record(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {"value": value}
    # A counter is all that sets a repeated record apart from the first.
    return {name: each for name, each in value.items() if name != "id" or type(each) is not int}


def _line(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if text.startswith("{"):
            return _record(json.loads(text))
    return {LINE: text}
