"""Scripts as YAML that people can edit, and that reads back as exactly the same values."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import yaml

from shakeout.base.errors import InputError
from shakeout.base.secrets import HIDDEN, is_credential_field
from shakeout.wire.conversation import Json

_PLAIN = re.compile(r"[A-Za-z_][\w./@$'!()+= -]*(?<! )")
_WORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


def flow(value: object) -> str:
    """`value` on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _WORDS:
        return value
    return '"' + "".join(map(_escaped, value)) + '"'


def _escaped(character: str) -> str:
    if "\ud800" <= character <= "\udfff":
        return "\ufffd"  # half of a pair, which no UTF-8 file can hold
    if character.isprintable():
        return "\\" + character if character in '"\\' else character
    if character > "\uffff":
        return f"\\U{ord(character):08x}"
    return json.dumps(character)[1:-1]


def redacted(value: Json, redact: Callable[[str], str]) -> Json:
    """Done before quoting, which could respell a secret so that it is no longer recognised."""

    def clean(each: object, key: str = "") -> object:
        if isinstance(each, dict):
            return redacted(each, redact)
        if isinstance(each, list):
            return [clean(item, key) for item in each]
        if isinstance(each, str):
            return HIDDEN if is_credential_field(key) else redact(each)
        return each if redact(str(each)) == str(each) else HIDDEN

    return {redact(key): clean(each, key) for key, each in value.items()}


def step_lines(step: Json) -> list[str]:
    lines = []
    for key, value in step.items():
        if key == "parallel":
            lines += ["parallel:", *(f"  - {flow(call)}" for call in value)]
        else:
            lines.append(f"{key}: {flow(value)}")
    return [f"  - {lines[0]}", *(f"    {line}" for line in lines[1:])]


def script_lines(steps: Sequence[Json]) -> list[str]:
    return ["script:", *(line for step in steps for line in step_lines(step))]


def with_script(text: str, steps: Sequence[Json], path: Path) -> str:
    """The scenario `text` with this script. Every character outside the script stays."""
    try:
        changed = _spliced(text, steps)
        before, after = (_other_keys(each) for each in (text, changed))
    except yaml.YAMLError:
        before, after = None, {}
    if before != after:
        raise InputError(
            "`script` cannot be replaced without changing other keys; do they use its anchors?",
            path,
        )
    return changed


def _other_keys(text: str) -> Json:
    settings = next(filter(None, yaml.load_all(text, Loader=yaml.BaseLoader)))
    return {key: value for key, value in settings.items() if key != "script"}


def _spliced(text: str, steps: Sequence[Json]) -> str:
    is_flow, entries = _entries(text)
    name, column, start, end = next((e for e in entries if e[0] == "script"), entries[-1])
    if is_flow:
        written = json.dumps(steps, ensure_ascii=False)
        entry = '"script": ' + "".join(c if c.isprintable() else _escaped(c) for c in written)
        head = text[:start] if name == "script" else f"{text[:end]}, "
        return head + entry + text[end:]
    newline = "\r\n" if "\r\n" in text else "\n"
    between = newline + " " * column
    block = between.join(script_lines(steps))
    # A block scalar ends after its line break; a comment on any other last line goes with it.
    end = len(text[:end].rstrip())
    end += len(re.split(r"[\r\n]", text[end:], maxsplit=1)[0])
    head = text[:start] if name == "script" else text[:end] + between
    return head + block + (text[end:] or newline)


def _entries(text: str) -> tuple[bool, list[tuple[str, int, int, int]]]:
    """Whether the top mapping is in braces, and each entry's key, column, start and end."""
    entries: list[tuple[str, int, int, int]] = []
    is_flow, depth, nodes = False, 0, 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        assert event.start_mark is not None
        assert event.end_mark is not None
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.NodeEvent) and depth == 1:
            if nodes % 2 == 0:
                entries.append((getattr(event, "value", ""), event.start_mark.column, start, end))
            nodes += 1
        if isinstance(event, yaml.CollectionStartEvent):
            is_flow = is_flow if depth else bool(event.flow_style)
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        # A block's end has no width, and lies beyond the comments that follow the block.
        if depth and entries and end > start:
            entries[-1] = (*entries[-1][:3], end)
    return is_flow, entries
