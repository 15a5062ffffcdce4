"""Reading text as people save it, and writing files that are never seen half-written."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shakeout.base.errors import InputError

MAX_FILE_BYTES = 2 * 1024 * 1024
MAX_JSON_VALUES = 8_000_000


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read this file: {error.strerror}", path) from None
    if len(data) > limit:
        raise InputError(f"the file is over the limit of {limit >> 20} MiB", path)
    return data


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        return decode(read_bytes(path, limit))
    except UnicodeDecodeError as error:
        # Guessing a legacy code page could change an amount's currency sign without a word.
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError("this is not UTF-8 or UTF-16 text; save it as UTF-8", path, line) from None


def read_json(path: Path, limit: int) -> Any:
    return json_in(read_text(path, limit), path)


def json_in(text: str, path: Path, first_line: int = 1) -> Any:
    if not text or text.isspace():
        raise InputError("the file is empty", path)
    # Three bytes can take a hundred in memory, so the size alone is no bound.
    if sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        raise InputError(f"the file is over the limit of {MAX_JSON_VALUES:,} values", path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"invalid JSON: {error.msg}{_json_hint(text, error.pos)}"
        raise InputError(cause, path, first_line + error.lineno - 1) from None
    except (RecursionError, ValueError):
        raise InputError("the JSON is nested too deeply, or has too long a number", path) from None


def _json_hint(text: str, at: int) -> str:
    if text.startswith("```", at):
        return "; leave out the ``` lines, which are Markdown"
    if text.startswith(("//", "/*", "#"), at):
        return "; JSON has no comments"
    is_after_a_comma = text[max(at - 200, 0) : at].rstrip().endswith(",")
    return (
        "; leave out the last comma" if is_after_a_comma and text.startswith(("]", "}"), at) else ""
    )


def check_version(version: object, newest: int, path: Path) -> None:
    if type(version) is not int or version < 1:
        cause = f"the format's version must be a whole number from 1, not {version!r:.40}"
        raise InputError(cause, path)
    if version > newest:
        raise InputError(f"this Shakeout reads version {newest}, not {version}; upgrade it", path)


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, told apart as `json` does."""
    return data.decode(json.detect_encoding(data), errors)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` unless the block raises."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write this file: {error.strerror}", path) from None


def ensure_writable(folder: Path) -> None:
    """Fail now, not after minutes of work, if results could not be saved in `folder`."""
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise InputError(f"results cannot be saved here: {error.strerror}", folder) from None
    if not existing.is_dir():
        raise InputError("this is a file, so results cannot be saved under it", existing)
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError("results cannot be saved here: permission denied", existing)


def json_text(document: object) -> str:
    # ASCII escapes keep control characters and lone surrogates inert wherever this is shown.
    return json.dumps(document, indent=2) + "\n"
