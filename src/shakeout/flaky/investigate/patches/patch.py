"""Turning edits into changed files and a diff, without touching the user's tree."""

import difflib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shakeout.base.files import replacing
from shakeout.base.secrets import HIDDEN
from shakeout.flaky.investigate.records import Edit
from shakeout.flaky.investigate.repository import Refused, Repository, lines_of


@dataclass(frozen=True)
class Change:
    file: str
    before: str | None  # None for a new file
    after: str


@dataclass(frozen=True)
class Patch:
    changes: tuple[Change, ...]

    @property
    def files(self) -> list[str]:
        return [change.file for change in self.changes]

    def diff(self, shown: Callable[[str, str], str]) -> str:
        """With less context where a neighbouring line holds a secret, so that it still applies."""
        parts = []
        for change in self.changes:
            diffs = (_diff(change, context) for context in (3, 2, 1, 0))
            safe = next((diff for diff in diffs if shown(change.file, diff) == diff), None)
            if safe is None:
                raise Refused(f"{change.file}: the patch changes a line that may hold a secret")
            parts.append(safe)
        return "".join(parts)

    def fits(self, root: Path) -> bool:
        return all(on_disk(root / each.file) == each.before for each in self.changes)

    def is_written(self, root: Path) -> bool:
        return all(on_disk(root / each.file) == each.after for each in self.changes)

    def write(self, root: Path) -> None:
        for change in self.changes:
            path = root / change.file
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.write_bytes(change.after.encode())
                if change.before is not None:
                    draft.chmod(path.stat().st_mode)


def build_patch(repository: Repository, edits: Sequence[Edit]) -> Patch:
    before: dict[str, str | None] = {}
    after: dict[str, str] = {}
    for edit in edits:
        name = repository.locate(edit.file)
        if name not in before:
            if edit.old or os.path.lexists(repository.root / name):
                repository.text(name)
            elif any(parent.is_file() for parent in (repository.root / name).parents):
                raise Refused(f"{name} cannot be created below a file")
            before[name] = on_disk(repository.root / name)
            after[name] = before[name] or ""
        after[name] = _edited(name, after[name], edit)
    changes = [Change(name, old, after[name]) for name, old in before.items()]
    patch = Patch(tuple(each for each in changes if each.after != (each.before or "")))
    if not patch.changes:
        raise Refused("the edits change nothing")
    return patch


def edits_between(file: str, before: str | None, after: str) -> list[Edit]:
    """With as little around each as tells its place, so that they outlive changes elsewhere."""
    if not before:
        return [Edit(file=file, old="", new=after)]
    old, new = lines_of(before), lines_of(after)
    for context in (1, 3, 10):
        edits, text = [], before
        for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(context):
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
            was, now = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
            if text.count(was) != 1:
                break
            edits.append(Edit(file=file, old=was, new=now))
            text = text.replace(was, now)
        else:
            return edits
    return [Edit(file=file, old=before, new=after)]


def on_disk(path: Path) -> str | None:
    """With its own line ends and any BOM, which a patch must leave as they are."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError):
        raise Refused(f"{path.name} is not a UTF-8 file, so it cannot be patched") from None


def _edited(name: str, text: str, edit: Edit) -> str:
    old, new = edit.old, edit.new
    if HIDDEN in old + new and HIDDEN not in text:
        raise Refused(f"{name}: {HIDDEN} stands for a secret; leave that line alone")
    if "\r\n" in text and not ("\r\n" in old and old in text):
        old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
    if not old:
        if text:
            raise Refused(f"{name} exists already, so `old` must say what to replace")
        return new
    if (found := text.count(old)) != 1:
        raise Refused(f"{name}: `old` must occur exactly once, and occurs {found} times")
    return text.replace(old, new)


def _diff(change: Change, context: int) -> str:
    # A tab ends a name that has spaces in it.
    name = change.file + "\t" * (" " in change.file)
    lines = difflib.unified_diff(
        lines_of(change.before or ""),
        lines_of(change.after),
        "/dev/null" if change.before is None else f"a/{name}",
        f"b/{name}",
        n=context,
    )
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)
