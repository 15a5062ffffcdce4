"""Writing an answer into a scenario's file, or else leaving the file as it is."""

import os
import shutil
from pathlib import Path
from typing import Any

from shakeout.base.documents import Document
from shakeout.base.errors import InputError
from shakeout.base.files import MAX_FILE_BYTES, read_bytes, read_text, replacing
from shakeout.explore.scenario.answer_text import with_answer
from shakeout.explore.scenario.answers import merged, same
from shakeout.explore.scenario.reading import scenario_in

_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_WOULD_DIFFER = "the edit would change other values too; does an alias share this part?"


def add_answer(path: Path, fragment: dict[str, Any]) -> None:
    """Raises InputError, with the file unchanged, unless it ends up valid and as `merged` says."""
    text, old = read_text(path), Document(path).unchecked()
    mark, encoding = _encoding_of(path, text)
    if not isinstance(old, dict) or not old:
        raise InputError("this is not a scenario", path)
    real = path.resolve()
    if not os.access(real, os.W_OK):
        raise InputError("this file is read-only", path)
    try:
        with replacing(real) as draft:
            draft.touch(0o600)
            draft.write_bytes((mark + with_answer(text, old, fragment)).encode(encoding))
            _check(draft, path, merged(old, fragment))
            shutil.copymode(real, draft)
    except OSError as error:
        raise InputError(f"cannot write this file: {error.strerror}", path) from None


def _encoding_of(path: Path, text: str) -> tuple[str, str]:
    """The byte order mark, if any, and the encoding that make the file's bytes of `text`."""
    data = read_bytes(path, MAX_FILE_BYTES)
    for encoding in _ENCODINGS:
        for mark in ("", "\ufeff"):
            if (mark + text).encode(encoding) == data:
                return mark, encoding
    raise InputError("the file changed while it was being read", path)


def _check(draft: Path, path: Path, expected: object) -> None:
    try:
        document = Document(draft)
    except InputError:
        raise InputError("an answer cannot be fitted into this file's layout", path) from None
    if not same(document.unchecked(), expected):
        raise InputError(_WOULD_DIFFER, path)
    document.path = path  # `folder` is relative to the scenario, even if that is a link
    try:
        scenario_in(document)
    except InputError as error:
        raise InputError(f"with this answer, the scenario would not be valid: {error}") from None
