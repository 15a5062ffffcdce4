"""Turns JUnit XML into events, and finds the files that a run has written."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shakeout.base.errors import InputError
from shakeout.base.files import decode, read_bytes
from shakeout.flaky.events import Event

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 50
MAX_ELEMENTS = 1_000_000
_LONGEST_SUITE_NAME = 1000  # it is repeated for each of its tests

_ROOTS = ("testsuites", "testsuite")
# Surefire's record of the attempts that it repeated.
_OTHER_ATTEMPTS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")
_TIMEOUT = re.compile(
    r"Exceeded timeout of \d+ ?ms for a (test|hook)"  # Jest
    r"|^(Error: )?(Test|Hook) timed out in \d+ms"  # Vitest
    r"|^test timed out after \d+ms"  # Node
    r"|TestTimedOutException|\) timed out after \d+ \w*second"  # JUnit 4 and 5
    r"|^(E +)?Failed: Timeout \(?>",  # pytest-timeout
    re.MULTILINE,
)
# Runners copy terminal colours into their reports, although XML forbids those characters.
_FORBIDDEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2\d|3[01]));",
    re.IGNORECASE,
)
_CUT_SHORT = {
    expat.errors.codes[each]
    for each in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
        expat.errors.XML_ERROR_PARTIAL_CHAR,
    )
}
_NOT_SEARCHED = {"node_modules", "site-packages", "__pycache__"}

Stamps = dict[Path, tuple[int, ...]]


def stamps(folder: Path, patterns: Sequence[str]) -> Stamps:
    """Of the files that match, or of all XML files. One left by an earlier run keeps its stamp."""
    found: Stamps = {}
    for path in _matching(folder, patterns) if patterns else _xml_files(folder):
        with suppress(OSError):
            status = path.stat()
            found[path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return found


def is_meant_as_report(path: Path) -> bool:
    """Tells reports from the other XML that a build writes, such as coverage."""
    with suppress(OSError), path.open("rb") as file:
        return b"<testsuite" in file.read(4096).replace(b"\0", b"")
    return False


def junit_events(paths: Sequence[Path]) -> Iterator[Event]:
    seen: Counter[tuple[str, str]] = Counter()
    for path in paths:
        for suite in _parse(path).iter():
            for case in suite.iterfind("testcase"):
                package, test = _names(suite, case)
                seen[package, test] += 1
                if test and seen[package, test] > 1:  # Jest lets two tests have one name
                    test += f" #{seen[package, test]}"
                yield from _attempts(case, {"Package": package, "Test": test})


def _names(suite: Element, case: Element) -> tuple[str, str]:
    """The test's is empty if the case stands for a file or class that could not be run."""
    name, group = case.get("name", ""), case.get("classname", "")
    if case.find("error[@message='collection failure']") is not None:  # pytest
        return name, ""
    if group == "Test suite failed to run":  # Jest
        return name, ""
    if name == group == suite.get("name") and case.find("failure") is not None:  # Vitest
        return name, ""
    if group in ("", name):  # Jest repeats the name there
        group = case.get("file") or suite.get("name", "")[:_LONGEST_SUITE_NAME]
    return group.strip() or "tests", name.strip()


def _attempts(case: Element, names: Event) -> Iterator[Event]:
    elapsed = _seconds(case.get("time", ""))
    printed = "".join(case.findtext(tag, "") for tag in ("system-out", "system-err"))
    for attempt in (each for each in case if each.tag in _OTHER_ATTEMPTS):
        yield from _failure([attempt], "", names, elapsed)
    is_skipped = case.find("skipped") is not None or case.get("status") in ("notrun", "disabled")
    # Node writes a `todo` that fails as both skipped and failed. An error beside a skip is another
    # matter: that is how pytest writes a skipped test whose teardown broke.
    counted = ("error",) if is_skipped else ("failure", "error")
    if failures := [each for each in case if each.tag in counted]:
        yield from _failure(failures, printed, names, elapsed)
        return
    if printed:
        yield {"Action": "output", **names, "Output": printed}
    yield {"Action": "skip" if is_skipped else "pass", **names, "Elapsed": elapsed}


def _failure(parts: list[Element], printed: str, names: Event, elapsed: float) -> Iterator[Event]:
    texts = (text for part in parts for text in (part.get("message"), *part.itertext()))
    reason = "".join(f"{text.strip()}\n" for text in texts if text and text.strip())
    yield {"Action": "output", **names, "Output": reason + printed}
    ending = {"Action": "fail", **names, "Elapsed": elapsed}
    if _TIMEOUT.search(reason):
        ending["TimedOut"] = True
    elif not names["Test"]:
        ending["FailedBuild"] = names["Package"]
    yield ending


def _seconds(text: str) -> float:
    # Surefire groups thousands, as in 1,204.5, and other writers follow the locale, as in 0,25.
    try:
        seconds = float(text.replace(",", "" if "." in text else "."))
    except ValueError:
        return 0.0
    return seconds if 0 <= seconds < 1e9 else 0.0


def _parse(path: Path) -> Element:
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    depth = elements = 0

    def refuse(cause: str) -> None:
        raise InputError(cause, path, parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, elements
        if depth == 0 and tag not in _ROOTS:
            refuse(f"this is not JUnit XML: it starts with <{tag[:60]}>, not <testsuites>")
        if (depth := depth + 1) > MAX_DEPTH:
            refuse(f"the XML is nested more than {MAX_DEPTH} deep")
        if (elements := elements + 1) > MAX_ELEMENTS:
            refuse(f"the XML is over the limit of {MAX_ELEMENTS:,} elements")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    parser.buffer_text = True
    parser.specified_attributes = True  # a DTD's default would be copied into every element
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = lambda *_: refuse("the XML declares entities, which are not read")
    try:
        parser.Parse(_FORBIDDEN.sub("\ufffd", _text_of(path).lstrip()), True)
    except expat.ExpatError as error:
        cause = f"the XML is malformed: {expat.ErrorString(error.code)}"
        if error.code in _CUT_SHORT:
            cause = "the XML is truncated: it ends before its last element does"
        raise InputError(cause, path, error.lineno) from None
    return builder.close()


def _text_of(path: Path) -> str:
    """A machine wrote it, so a stray byte is a test's output or the place where it was cut."""
    data = read_bytes(path, MAX_BYTES)
    with suppress(UnicodeDecodeError):
        return decode(data)
    declared = re.match(rb"<\?xml[^>]*encoding=.([\w-]+)", data)
    try:
        return data.decode(declared[1].decode(), "replace") if declared else decode(data, "replace")
    except (LookupError, UnicodeError):
        raise InputError("the XML is in an unknown encoding", path, 1) from None


def _matching(folder: Path, patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        for name in glob.glob(pattern, root_dir=folder, recursive=True) or [pattern]:
            yield from _xml_files(folder / name) if (folder / name).is_dir() else [folder / name]


def _xml_files(folder: Path) -> Iterator[Path]:
    for here, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_SEARCHED and name[0] != "."]
        yield from (Path(here, name) for name in files if name.endswith(".xml"))
