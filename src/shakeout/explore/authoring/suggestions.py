"""What a scenario probably needs besides its script, as YAML that is commented out."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.base.files import read_text
from shakeout.explore.log.log import Log
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.yaml_text import flow

_READS_VARIABLE = re.compile(r"""(?:environ(?:\.get)?|getenv|\benv)[\[(.]\s*["']?([A-Z]\w+)""")
_SAMPLE_ENV = re.compile(r"\.?env\.(example|sample|template|dist)")
_SETS_VARIABLE = re.compile(r"^(?:export )?([A-Z]\w+) ?=", re.MULTILINE)
_MISSING_VARIABLE = re.compile(r"'([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)'")
_ADDRESS = re.compile(r"(^|_)(URL|URI|ENDPOINT|BASE)$")
_DATABASE = re.compile(r"(^|_)(DB|DATABASE|SQLITE|POSTGRES\w*|PG)(_(URL|URI|PATH|FILE|DSN))?$")
_NOT_A_SERVICE = re.compile(r"OPENAI|ANTHROPIC|GEMINI|VERTEX|PROXY|REDIS|AMQP|MONGO")
_SCHEME = re.compile(r"[\w+]+://")
_SOURCES = (".py", ".js", ".mjs", ".cjs", ".ts")
_SQLITE_FILES = (".db", ".sqlite", ".sqlite3")
_MOST_SOURCES = 50


def suggestions(
    scenario: Scenario, log: Log, variables: Mapping[str, str], guessed: list[str]
) -> list[str]:
    """`guessed` are the lines of the services that the run used.

    Prose starts with `##`, so that taking one `# ` off a line always leaves valid YAML.
    """
    refused = list(log.remarks.refused)
    names = list(dict.fromkeys([*missing_variables(log), *read_in_source(scenario)]))
    databases = [name for name in names if _DATABASE.search(name)]
    services = [
        name
        for name in names
        if names_a_service(name) and name not in variables.keys() | scenario.settings.services
    ]
    return [
        "",
        "## HTTP services, each under the variable that gives the agent its address, or its host.",
        "## With `standIns: auto`, whatever is not listed gets a stand-in too.",
        "standIns: auto",
        *(["## These answers are guesses: put in the real ones."] * (len(guessed) > 1)),
        "services:" if guessed else "# services:",
        *guessed,
        *(f"#   {name}: {{}}" for name in services or ["SERVICE_URL"] * (not guessed)),
        "",
        "## Other addresses that the agent may really reach, in every trial.",
        *(["## These were refused."] * bool(refused)),
        f"# allow: {flow(refused or ['127.0.0.1:6379'])}",
        "",
        "## Databases, each under its variable. Every trial gets a copy of its own.",
        "# databases:",
        *_databases(databases or ["APP_DB"], variables, scenario),
        "",
        "## How the agent is started again after a kill. Without this, nothing is killed.",
        f"# resume: {flow(shlex.join(scenario.settings.command))}",
    ]


def names_a_service(variable: str) -> bool:
    is_other = _DATABASE.search(variable) or _NOT_A_SERVICE.search(variable)
    return bool(_ADDRESS.search(variable)) and variable.isidentifier() and not is_other


def _databases(names: list[str], variables: Mapping[str, str], scenario: Scenario) -> list[str]:
    files = [path.name for path in _files_in(scenario.folder) if path.suffix in _SQLITE_FILES]
    lines, urls = [], []
    for name in names:
        value = variables.get(name, "")
        if value.startswith("postgres") or re.search("POSTGRES|(^|_)PG", name):
            # The copy's URL keeps the scheme, by which SQLAlchemy chooses its driver.
            scheme = value.partition("://")[0] if _SCHEME.match(value) else "postgresql"
            lines.append(f"#   {name}: {{postgres: {flow(f'{scheme}://localhost/template')}}}")
            continue
        file = next(
            (each for each in files if value.endswith(each)), files[0] if files else "app.db"
        )
        holder = name
        if (value.startswith("sqlite") and _SCHEME.match(value)) or (
            not value and _ADDRESS.search(name)
        ):
            holder, scheme = f"{name}_PATH", value.partition("://")[0] or "sqlite"
            urls.append(f"#   {name}: {flow(f'{scheme}:///${{{holder}}}')}")
        lines.append(f"#   {holder}: {{sqlite: {flow(file)}}}")
    if urls:
        lines += [
            "## A SQLite variable holds a plain path; this makes a URL of it.",
            "## (Add it to `env` above.)" if scenario.settings.env else "# env:",
            *(f"#{each}" if scenario.settings.env else each for each in urls),
        ]
    return lines


def missing_variables(log: Log) -> list[str]:
    """Names in error text, as in `KeyError: 'SHOP_URL'`."""
    results = (call.result.text for call in log.tool_calls.values() if call.result)
    return _MISSING_VARIABLE.findall("\n".join((log.ended.stderr, *results)))


def read_in_source(scenario: Scenario) -> Iterator[str]:
    """The variables that the files beside the agent read, or that a sample `.env` file lists."""
    named = (scenario.folder / word for word in scenario.settings.command)
    folders = [*(path.parent for path in named if path.suffix in _SOURCES), scenario.folder]
    files = (path for folder in dict.fromkeys(folders) for path in _files_in(folder))
    for path in [each for each in files if each.suffix in _SOURCES][:_MOST_SOURCES]:
        with suppress(InputError):
            yield from _READS_VARIABLE.findall(read_text(path))
    for path in (each for each in _files_in(scenario.folder) if _SAMPLE_ENV.fullmatch(each.name)):
        with suppress(InputError):
            yield from _SETS_VARIABLE.findall(read_text(path))


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.is_file())
    except OSError:
        return []
