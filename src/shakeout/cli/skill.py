"""`shakeout skill`."""

from pathlib import Path
from typing import Annotated

import typer

from shakeout.base.errors import InputError
from shakeout.cli.common import AsJson, switch


def skill(
    install: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write it into a folder of skills, as .claude/skills."),
    ] = None,
    force: Annotated[bool, switch("--force", "Overwrite a copy that differs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print or install the file that teaches a coding assistant to use Shakeout."""
    from shakeout.base.files import ensure_writable, json_text, read_text, write_text
    from shakeout.report.style import console, say

    text = read_text(Path(__file__).with_name("SKILL.md"))
    path = install and install / "shakeout" / "SKILL.md"
    if path is not None:
        if not force and path.exists() and read_text(path) != text:
            raise InputError("this differs from Shakeout's own; pass --force to overwrite it", path)
        ensure_writable(path.parent)
        write_text(path, text)
    if as_json:
        print(json_text({"schemaVersion": 1, "text": text, "path": path and str(path)}), end="")
    elif path is None:
        print(text, end="")
    else:
        say(console(), f"Wrote {path}")
