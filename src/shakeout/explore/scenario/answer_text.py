"""An answer spliced into a scenario's text, in that text's style. Other characters stay.

A library that loads and dumps a whole file would respell or re-indent parts of it.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from shakeout.explore.scenario.answers import holds, merged
from shakeout.explore.scenario.yaml_text import flow

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_NEXT_COMMENT = re.compile(r"(?:\r\n?|\n)( *)#[^\r\n]*")
_BLOCK_HEADER = re.compile(r"[|>][-+1-9]*")
_AFTER_AN_ITEM = re.compile(r"[ \t]*(,?)[ \t]*(#[^\r\n]*)?(?=[\r\n])")

_Edit = tuple[int, int, str]  # what replaces the text between two offsets


@dataclass(frozen=True)
class Layout:
    """How blocks are indented under their key."""

    mapping: int = 2
    sequence: int = 2

    def entries(self, value: dict[str, Any]) -> list[str]:
        lines = []
        for key, each in value.items():
            below = self.below(each)
            lines += [f"{flow(key)}:", *below] if below else [f"{flow(key)}: {flow(each)}"]
        return lines

    def below(self, value: Any) -> list[str]:
        """The lines under a key, or none for a value that goes beside it."""
        if isinstance(value, dict):
            return [" " * self.mapping + line for line in self.entries(value)]
        if isinstance(value, list):
            return [f"{' ' * self.sequence}- {flow(each)}" for each in value]
        return []


def with_answer(text: str, document: dict[str, Any], fragment: dict[str, Any]) -> str:
    """`document` is what `text` reads as. The caller checks what the new text reads as, since a
    change under an anchor reaches its aliases too."""
    events = yaml.parse(text, Loader=_Loader)
    roots = (_span(next(events), events) for e in events if isinstance(e, yaml.DocumentStartEvent))
    root = next(each for each in roots if each.is_mapping)
    splicer = _Splicer(text, root)
    edits = list(splicer.mapping(root, splicer.indent(root), document, fragment))
    if any(start == len(text) for start, _, _ in edits):
        edits += _keeping_the_last_value(text, root)
    # Of two insertions at one offset, the deeper was made first, and must end up first.
    for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
        text = text[:start] + new + text[end:]
    return text


@dataclass
class _Span:
    """Where a value is written."""

    event: yaml.Event
    start: int
    opening: int  # the end of its first token, which for a block is on its first entry's line
    end: int
    children: list["_Span"] = field(default_factory=list)  # of a mapping: key, value, key...

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_sequence(self) -> bool:
        return isinstance(self.event, yaml.SequenceStartEvent)

    @property
    def is_block(self) -> bool:
        return isinstance(self.event, yaml.CollectionStartEvent) and not self.event.flow_style

    @property
    def entries(self) -> dict[str, "_Span"]:
        pairs = zip(self.children[::2], self.children[1::2], strict=True) if self.is_mapping else ()
        return {getattr(key.event, "value", ""): value for key, value in pairs}


def _span(event: yaml.Event, events: Iterator[yaml.Event]) -> _Span:
    assert event.start_mark is not None
    assert event.end_mark is not None
    span = _Span(event, event.start_mark.index, event.end_mark.index, event.end_mark.index)
    if isinstance(event, yaml.CollectionStartEvent):
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            span.children.append(_span(inner, events))
        assert inner.end_mark is not None
        # A block's own end lies beyond the comments that follow it.
        span.end = span.children[-1].end if span.is_block else inner.end_mark.index
    return span


def _keeping_the_last_value(text: str, last: _Span) -> Iterator[_Edit]:
    """A block scalar on an unfinished last line would gain the line break that we put after it."""
    while last.is_block:
        last = last.children[-1]
    is_unfinished = last.end == len(text) and not text.rstrip(" ").endswith(("\r", "\n"))
    if is_unfinished and (header := _BLOCK_HEADER.match(text, last.start)):
        yield header.start(), header.end(), header[0].replace("+", "").replace("-", "") + "-"


class _Splicer:
    def __init__(self, text: str, root: _Span) -> None:
        self._text = text
        self._newline = next(iter(re.findall(r"\r\n?|\n", text)), "\n")
        self._is_json = not root.is_block and text[root.children[0].start] == '"'
        steps: dict[bool, int] = {}
        for is_mapping, step in self._steps(root):
            steps.setdefault(is_mapping, step)
        mapping = steps.get(True) or steps.get(False) or Layout.mapping
        self._layout = Layout(mapping, steps.get(False, mapping))

    def indent(self, block: _Span) -> int:
        line = self._line_before(block.opening)
        return len(line) - len(line.lstrip(" "))

    def mapping(
        self, span: _Span, owner: int, old: dict[str, Any], fragment: dict[str, Any]
    ) -> Iterator[_Edit]:
        """`owner` is the indentation of the key that it is under."""
        written, added = span.entries, {}
        for key, value in fragment.items():
            if holds(old, {key: value}):
                continue
            if key in written:
                yield from self._value(written[key], span, old[key], value)
            else:
                # A key that comes through `<<` is overridden as a whole.
                added[key] = merged(old.get(key), value)
        if added and span.is_block:
            yield self._lines_after(span.end, owner, self.indent(span), self._layout.entries(added))
        elif added:
            yield from self._flow_items(
                span, [self._inline({k: v})[1:-1] for k, v in added.items()]
            )

    def _value(self, span: _Span, parent: _Span, old: Any, value: Any) -> Iterator[_Edit]:
        owner, new = self.indent(parent), merged(old, value)
        if span.is_mapping and isinstance(value, dict):
            yield from self.mapping(span, owner, old, value)
        elif span.is_sequence and isinstance(value, list):
            yield from self._sequence(span, owner, new[len(old) :])
        elif isinstance(old, dict) and isinstance(value, dict):  # an alias, which is kept
            own = flow({key: new[key] for key in value})
            yield span.start, span.end, f"{{<<: {self._text[span.start : span.end]}, {own[1:]}"
        elif old is None and parent.is_block and (lines := self._layout.below(new)):
            yield len(self._text[: span.start].rstrip(" \t")), span.end, ""
            yield self._lines_after(span.end, owner, owner, lines)
        else:
            yield self._replacement(span, new)

    def _replacement(self, span: _Span, value: Any) -> _Edit:
        written, style = self._inline(value), getattr(span.event, "style", None)
        if isinstance(value, str) and value.isprintable() and style in ("'", '"'):
            quoted = "'" + value.replace("'", "''") + "'"
            written = quoted if style == "'" else json.dumps(value, ensure_ascii=False)
        anchor = getattr(span.event, "anchor", None)
        if anchor and not isinstance(span.event, yaml.AliasEvent):
            written = f"&{anchor} {written}"
        old = self._text[span.start : span.end].rstrip()
        return span.start, span.start + len(old), written if old else f" {written}"

    def _sequence(self, span: _Span, owner: int, items: list[Any]) -> Iterator[_Edit]:
        if not span.is_block:
            yield from self._flow_items(span, [self._inline(each) for each in items])
            return
        last, lines = span.children[-1], []
        dash = self._line_before(last.start).lstrip(" ")
        dash = dash if re.fullmatch("- +", dash) else "- "
        for item in items:
            in_block = last.is_block and isinstance(item, dict) and item
            first, *others = self._layout.entries(item) if in_block else [flow(item)]
            lines += [dash + first, *(" " * len(dash) + line for line in others)]
        yield self._lines_after(span.end, owner, self.indent(span), lines)

    def _lines_after(self, end: int, owner: int, indent: int, lines: list[str]) -> _Edit:
        text, newline = self._text, self._newline
        block = newline.join(" " * indent + line for line in lines)
        if text[end - 1] in "\r\n":  # a block scalar, whose line breaks may be part of its value
            return end, end, block + newline
        end += len(next(_REST_OF_LINE.finditer(text, end))[0])
        # Entries that are commented out stay with the block that they belong to.
        while (comment := _NEXT_COMMENT.match(text, end)) and len(comment[1]) > owner:
            end = comment.end()
        return end, end, newline + block

    def _flow_items(self, span: _Span, items: list[str]) -> Iterator[_Edit]:
        if not span.children:
            yield span.opening, span.opening, ", ".join(items)
            return
        end = span.children[-1].end
        margin = self._line_before(span.children[-2 if span.is_mapping else -1].start)
        rest = _AFTER_AN_ITEM.match(self._text, end)
        if margin.strip() or not rest:
            yield end, end, "".join(f", {each}" for each in items)
            return
        # One item to a line. A comma or a comment after the last stays on that line.
        yield end, end, "" if rest[1] else ","
        lines = ",".join(self._newline + margin + each for each in items)
        yield rest.end(), rest.end(), lines + rest[1]

    def _inline(self, value: Any) -> str:
        if not self._is_json:
            return flow(value)
        written = json.dumps(value, ensure_ascii=False)
        return "".join(c if c.isprintable() else flow(c)[1:-1] for c in written)

    def _line_before(self, offset: int) -> str:
        start = max(self._text.rfind(each, 0, offset) for each in "\r\n") + 1
        return self._text[start:offset]

    def _steps(self, span: _Span) -> Iterator[tuple[bool, int]]:
        """For each block under a key, whether it is a mapping, and how much deeper it is."""
        for child in span.entries.values():
            if child.is_block:
                yield child.is_mapping, self.indent(child) - self.indent(span)
                yield from self._steps(child)
