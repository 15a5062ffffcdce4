"""`shakeout validate`."""

from pathlib import Path
from typing import Annotated

import typer

from shakeout.base.errors import InputError, suggest
from shakeout.cli.common import BAD_INPUT, HELD, AsJson, show_error


def validate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="Scenarios, experiments, goals or folders of them."),
    ] = None,
    schema: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="Print the JSON Schema of: scenario, experiment, goal."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check scenarios, experiments and goals, without running or importing anything."""
    from shakeout.base.documents import Document
    from shakeout.base.files import json_text
    from shakeout.chaos import Experiment
    from shakeout.chaos.loader import ExperimentFile, claim_id, yaml_files
    from shakeout.explore.scenario.reading import scenario_in
    from shakeout.goals.loading import goal_in
    from shakeout.report.style import console, say
    from shakeout.suites.cases import Case
    from shakeout.suites.file_kinds import KINDS, json_schema, kind_of

    if bool(paths) == (schema is not None):
        raise InputError("give either files to check, or --schema KIND")
    if schema is not None:
        if schema not in KINDS:
            raise InputError(f"there is no schema `{schema}`; {suggest(schema, KINDS)}")
        print(json_text(json_schema(schema)), end="")
        return
    owners: dict[str, Path] = {}

    def check(path: Path) -> str:
        document = Document(path)
        kind = kind_of(document)
        if kind == "scenario":
            scenario_in(document)
        elif kind == "experiment":
            claim_id(Case.of(ExperimentFile(document.parse(Experiment), document)).file, owners)
        else:
            goal_in(document)
        return kind

    checked: list[dict[str, object]] = []
    for path in yaml_files(paths or ()):
        try:
            kind = check(path)
        except InputError as error:
            checked.append({"path": str(path), "valid": False, "error": str(error)})
            show_error(error)
        else:
            checked.append({"path": str(path), "valid": True, "kind": kind})
            if not as_json:
                say(console(), f"{path}: a valid {kind}")
    if as_json:
        print(json_text({"schemaVersion": 1, "files": checked}), end="")
    raise typer.Exit(HELD if all(each["valid"] for each in checked) else BAD_INPUT)
