"""Which files a fix may touch, and which rules its changes are held to."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from shakeout.flaky.investigate.patches.mocks import Product
from shakeout.flaky.investigate.patches.other_languages import problems_in_text
from shakeout.flaky.investigate.patches.patch import Change, Patch
from shakeout.flaky.investigate.patches.python import problems_in_python
from shakeout.flaky.investigate.repository import (
    SOURCE_SUFFIXES,
    Refused,
    Repository,
    git,
    is_installed,
)

_THIRD_PARTY = re.compile(
    r"_?vendor(ed)?|(third|3rd)[-_]?party|(site|dist)-packages|node_modules|\.?venv", re.IGNORECASE
)
_TEST_FOLDER = re.compile(r"_*(tests?|testing|specs?|e2e|test[-_]?(util|helper|data|support)s?)_*")
_TEST_FILE = re.compile(
    r"test_.*\.py|tests\.py|.*_(test|spec)\.\w+|.*\.(test|spec)\.\w+|(Test[A-Z].*|.*(Tests?|IT))\.\w+"
)
_DEFINES_TEST = re.compile(
    r"\bdef test|\bfunc (\(.*\) )?Test(?!Main\b)"
    r"|\b(it|test)(\.\w+)* ?[(\"'`]|@\w*Test\b|\[(test|Test|Fact)"
)
_HELPER = re.compile(r"(^|[-_])(util|utilitie|helper|common|fixture)s?$", re.IGNORECASE)
_FOR_THE_WHOLE_RUN = re.compile(
    r"conftest\.py|(site|user)customize\.py|setup\.py|noxfile\.py|main_test\.go|setupTests\.\w+"
    r"|.*\.(config|setup)\.\w+"
)
_NOTICES_TESTS = re.compile(
    r"PYTEST_CURRENT_TEST|[\"']pytest[\"'] in sys\.modules|testing\.Testing\(\)|JEST_WORKER_ID"
)


def holds_tests(file: str) -> bool:
    return bool(_TEST_FILE.fullmatch(PurePosixPath(file).name))


def check_patch(repository: Repository, patch: Patch, *, test: str, cause: str | None) -> None:
    """Raises `Refused` with every reason. `cause` is what the experiments found, if anything."""
    problems = [
        f"{change.file}: {problem}"
        for change in patch.changes
        for problem in _problems(repository, change, test, cause)
    ]
    if problems:
        raise Refused("; ".join(dict.fromkeys(problems)))


def weakenings(repository: Repository, patch: Patch, test: str, cause: str | None) -> list[str]:
    """The reasons that concern what is checked, and not which files are edited."""
    return [
        f"{change.file}: {problem}"
        for change in patch.changes
        for problem in dict.fromkeys(_weakenings(repository, change, test, cause))
    ]


def _problems(
    repository: Repository, change: Change, test: str, cause: str | None
) -> Iterator[str]:
    if _is_third_party(repository, change.file):
        yield "edits third-party code"
    elif PurePosixPath(change.file).suffix not in SOURCE_SUFFIXES:
        yield "edits settings or data that other tests rely on; only source code may change"
    elif _is_shared_helper(repository, change, _is_of_tests(change, test)):
        yield "edits a package-wide helper"
    else:
        yield from _weakenings(repository, change, test, cause)


def _weakenings(
    repository: Repository, change: Change, test: str, cause: str | None
) -> Iterator[str]:
    before, of_tests = change.before or "", _is_of_tests(change, test)
    if len(_NOTICES_TESTS.findall(change.after)) > len(_NOTICES_TESTS.findall(before)):
        yield "makes the code behave differently under test"
    if change.file.endswith(".py"):
        product = Product(_python_sources(repository))
        yield from problems_in_python(before, change.after, product, of_tests=of_tests, cause=cause)
    elif of_tests:
        yield from problems_in_text(before, change.after)


def _is_of_tests(change: Change, test: str) -> bool:
    return holds_tests(change.file) or change.file == test.partition("::")[0]


def _python_sources(repository: Repository) -> Iterator[tuple[str, str]]:
    for file in repository.matching("*.py"):
        if not holds_tests(file):
            with suppress(Refused):
                yield file, repository.text(file)


def _is_third_party(repository: Repository, file: str) -> bool:
    folders = [repository.root / folder for folder in PurePosixPath(file).parents[:-1]]
    return git(repository.root, "check-ignore", "-q", "--", file) is not None or any(
        _THIRD_PARTY.fullmatch(folder.name) or is_installed(folder) or (folder / ".git").exists()
        for folder in folders
    )


def _is_shared_helper(repository: Repository, change: Change, of_tests: bool) -> bool:
    path = PurePosixPath(change.file)
    if _FOR_THE_WHOLE_RUN.fullmatch(path.name):
        return True
    if of_tests:
        return not _DEFINES_TEST.search(change.before or change.after)
    if any(_TEST_FOLDER.fullmatch(folder) for folder in path.parts[:-1]):
        return True
    name = next((part for part in (path.stem, path.parent.name) if _HELPER.search(part)), None)
    if name is None or change.before is None:
        return False
    users = {
        file
        for file, _, line in repository.search(name)
        if re.search(rf"\b{re.escape(name)}\b", line)
        and file != change.file
        and PurePosixPath(file).suffix in SOURCE_SUFFIXES
    }
    return len(users) > 1
