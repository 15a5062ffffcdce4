"""Reading a diff that the user wrote."""

import os
import shutil
import tempfile
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.base.files import read_text
from shakeout.flaky.investigate.patches.patch import build_patch, edits_between, on_disk
from shakeout.flaky.investigate.records import Edit, FixDraft
from shakeout.flaky.investigate.repository import Refused, Repository, git


def read_diff(path: Path, repository: Repository) -> FixDraft:
    """git applies it, to copies of the files that it names."""
    text = read_text(path)
    if not shutil.which("git"):
        raise InputError("--patch needs git, to read the diff")
    # As it is, for files with CRLF; then decoded, for a diff that a shell or an editor recoded.
    plain = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    raw = path.read_bytes() if path.is_file() else b""
    try:
        for content in dict.fromkeys((raw, plain.encode())):
            for depth in ("-p1", "-p0"):
                if edits := _edits(content, depth, repository):
                    build_patch(repository, edits)
                    return FixDraft(
                        hypothesis="the user's own", change=f"Apply {path}", edits=edits
                    )
    except Refused as refusal:
        raise InputError(str(refusal), path) from None
    raise InputError(
        "this is not a diff that applies to the files here. Make one with `git diff --relative`, "
        "and take the change out of your files, so that the test can be seen to fail without it",
        path,
    )


def _edits(content: bytes, depth: str, repository: Repository) -> list[Edit]:
    with tempfile.TemporaryDirectory(prefix="shakeout-") as home:
        diff, copies = Path(home, "diff"), Path(home, "files")
        diff.write_bytes(content)
        copies.mkdir()
        git(copies, "init", "--quiet")  # or a repository further up would decide what paths mean
        apply = ("-c", "core.autocrlf=false", "apply", depth, "--unidiff-zero", str(diff))
        listing = git(copies, *apply, "--numstat", "-z") or ""
        files = [each.split("\t", 2)[-1] for each in listing.split("\0") if each]
        for file in files:
            if os.path.isabs(file) or ".." in Path(file).parts:
                return []
            if os.path.isfile(original := repository.root / repository.locate(file)):
                (copies / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(original, copies / file)
        if git(copies, *apply) is None:
            return []
        edits = []
        for file in dict.fromkeys(files):
            if (copies / file).is_symlink() or (after := on_disk(copies / file)) is None:
                raise Refused(f"it deletes or links {file}; only edits and new files are verified")
            edits += edits_between(file, on_disk(repository.root / file), after)
        return edits
