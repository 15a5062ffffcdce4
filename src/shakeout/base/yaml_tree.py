"""YAML as a tree that remembers lines and spellings, with none of YAML's surprises.

A plain scalar is a number, a boolean or null only if JSON would spell it that way. So `no`,
`010`, `1:30` and `2026-01-02` stay text. Keys are always text.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from shakeout.base.errors import InputError
from shakeout.base.files import MAX_FILE_BYTES, read_text

MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_CHARACTERS = 16_000_000

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})")
_WORDS: dict[str, object] = {"": None, "~": None, "null": None, "true": True, "false": False}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_HINTS = {
    "```": "leave out the ``` lines, which are Markdown",
    "\t": "indent with spaces, not tabs",
    "\xa0": "there is a no-break space on or just before this line; retype it as a plain one",
}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class WrittenFloat(float):
    """A number that remembers its spelling, so `1.10` is still "1.10" where text is meant."""

    spelling: str

    @classmethod
    def parse(cls, spelling: str) -> Self:
        number = cls(spelling)
        number.spelling = spelling
        return number


@dataclass(slots=True)
class Node:
    value: "dict[str, Node] | list[Node] | object"
    line: int
    spelling: str | None = None  # set for unquoted scalars
    values: int = 1  # these three count aliases as if they were written out
    characters: int = 0
    depth: int = 0


def read_yaml(path: Path, limit: int = MAX_FILE_BYTES, *, any_tag: bool = False) -> Node:
    """With `any_tag`, `!!binary` is bytes and other tags are ignored."""
    text = read_text(path, limit)
    try:
        return _Builder(path, yaml.parse(text, Loader=_Loader), any_tag).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = None if mark is None else min(mark.line + 1, max(1, len(text.splitlines())))
        cause = " ".join(filter(None, (error.problem, error.context)))
        # YAML often notices a line too late.
        near = "\n".join(text.split("\n")[max(0, line - 2) : line]) if line else ""
        cause += next((f"; {hint}" for slip, hint in _HINTS.items() if slip in near), "")
        raise InputError(f"invalid YAML: {cause}", path, line) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InputError(f"invalid YAML: {error.reason}", path, line) from None


class _Builder:
    def __init__(self, path: Path, events: Iterator[yaml.Event], any_tag: bool = False) -> None:
        self._any_tag = any_tag
        self._path = path
        self._events = events
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        documents = [
            self._node(next(self._events), 0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        filled = [node for node in documents if node.value is not None]
        if not filled:
            raise InputError("the file is empty", self._path)
        if len(filled) > 1:
            raise self._error("a second document starts here; keep one per file", filled[1].line)
        return filled[0]

    def _node(self, event: yaml.Event, depth: int) -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if depth > MAX_DEPTH:
            raise self._error(f"nested deeper than the limit of {MAX_DEPTH}", line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(f"`*{event.anchor}` refers to no earlier anchor", line)
            return self._anchors[event.anchor]
        tag = getattr(event, "tag", None)
        if tag is not None and tag not in _TEXT_TAGS and not self._any_tag:
            raise self._error(f"the YAML tag `{tag}` is not supported", line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, line, characters=len(event.value))
            if not event.style and tag is None:
                node.value, node.spelling = _plain_value(event.value), event.value
            elif tag in ("tag:yaml.org,2002:binary", "!binary"):
                try:
                    node.value = base64.b64decode(event.value)
                except ValueError:
                    raise self._error("this binary value is not Base64", line) from None
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node([], line)
            node.value = list(self._children(node, depth))
        else:
            node = Node({}, line)
            node.value = self._mapping(self._children(node, depth))
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = node
        return node

    def _children(self, parent: Node, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            child = self._node(event, depth + 1)
            parent.values += child.values
            parent.characters += child.characters
            parent.depth = max(parent.depth, child.depth + 1)
            if parent.values > MAX_VALUES or parent.characters > MAX_CHARACTERS:
                limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
                raise self._error(f"over the limit of {limit}, counting aliases", parent.line)
            if parent.depth > MAX_DEPTH:
                raise self._error(f"nested deeper than the limit of {MAX_DEPTH}", parent.line)
            yield child

    def _mapping(self, children: Iterator[Node]) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        sources: list[dict[str, Node]] = []
        for key in children:
            value = next(children)
            name = key.value if key.spelling is None else key.spelling
            if not isinstance(name, str):
                raise self._error("a key must be text; quote a value that starts with {", key.line)
            if key.spelling == "<<":
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise self._error("`<<` merges mappings only", key.line)
                    sources.append(source.value)
            elif name in entries:
                first = entries[name].line
                raise self._error(f"duplicate key `{name}` (first on line {first})", key.line)
            else:
                # An entry is found by its key's line, even when its value starts further down.
                entries[name] = Node(value.value, key.line, value.spelling)
        return {name: node for each in (*reversed(sources), entries) for name, node in each.items()}

    def _error(self, cause: str, line: int) -> InputError:
        return InputError(cause, self._path, line)


def _plain_value(spelling: str) -> object:
    if spelling.lower() in _WORDS:
        return _WORDS[spelling.lower()]
    if _INTEGER.fullmatch(spelling):
        return int(spelling)
    return WrittenFloat.parse(spelling) if _DECIMAL.fullmatch(spelling) else spelling
