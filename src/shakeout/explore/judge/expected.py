"""One effect of the clean run, and how a later run's effect differs from it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from shakeout.explore.judge.dates import is_the_time_of_writing
from shakeout.explore.judge.naming import Outline, outline_of
from shakeout.explore.judge.shapes import Setting, Shape
from shakeout.explore.judge.terms import Terms
from shakeout.explore.judge.words import whole_word
from shakeout.explore.log.conventions import is_about_the_sending, is_key_name
from shakeout.explore.log.events import Action, HttpCall
from shakeout.explore.log.fields import is_path_field, last_name

HEADER = "header."  # before a header's name, to keep it apart from the body's fields


@dataclass(frozen=True)
class Sent:
    """An action's values as they are compared."""

    action: Action
    values: Mapping[str, object]
    setting: Setting
    # The ids that services gave in this run, each with what the clean run got in its place.
    aliases: Mapping[str, Sequence[object]]

    @classmethod
    def of(
        cls, action: Action, setting: Setting, terms: Terms, aliases: Mapping[str, Sequence[object]]
    ) -> "Sent":
        key_name = terms.key_names.get(action.place.service)
        values = {
            name: value
            for name, value in action.fields.items()
            if not (
                is_about_the_sending(name, value)
                or is_key_name(name, key_name)
                or terms.ignores(name)
            )
        }
        for name, digest in action.headers.items() if isinstance(action, HttpCall) else ():
            if not terms.ignores(HEADER + name) and not terms.ignores(HEADER + name.title()):
                values[HEADER + name] = digest
        return cls(action, values, setting, aliases)


def respellings(value: object, aliases: Mapping[str, Sequence[object]]) -> Iterator[object]:
    """The value, and what it would have been with the ids that the clean run was given."""
    yield value
    for ours, theirs in aliases.items():
        if str(value) == ours:
            yield from (str(each) if isinstance(value, str) else each for each in theirs)
        elif isinstance(value, str) and ours in value:
            yield from (str(each).join(whole_word(ours).split(value)) for each in theirs)


@dataclass(frozen=True, eq=False)
class Expected:
    action: Action
    twin: Action  # the same one in the second clean run
    shapes: Mapping[str, Shape]
    said: frozenset[str]  # fields that hold a field of the model's structured answer
    unsteady_names: frozenset[str]  # fields that only one clean run had

    @classmethod
    def learn(cls, first: Sent, second: Sent) -> "Expected":
        shapes = {
            name: Shape.learn(value, first.setting, second.values[name], second.setting)
            for name, value in first.values.items()
            if name in second.values
        }
        said = frozenset(name for name in shapes if _was_said(name, first))
        unsteady = frozenset(first.values.keys() ^ second.values.keys())
        return cls(first.action, second.action, shapes, said, unsteady)

    @cached_property
    def outline(self) -> Outline:
        return outline_of(self.action)

    @cached_property
    def precision(self) -> int:
        return sum(not each.has_gaps for each in self.shapes.values())

    @cached_property
    def delivers_words(self) -> frozenset[str]:
        return self.said | {name for name, shape in self.shapes.items() if shape.holds_words}

    def fits(self, sent: Sent, *, or_no_words: bool = False) -> bool:
        return next(self.differences(sent, or_no_words=or_no_words), None) is None

    def differences(self, sent: Sent, *, or_no_words: bool = False) -> Iterator[str]:
        """The names of the values that were changed, left out or added."""
        for name, shape in self.shapes.items():
            if name not in sent.values:
                yield name
            elif sent.values[name] == shape.example or (
                name in self.said and _was_said(name, sent)
            ):
                continue
            elif not any(
                shape.fits(each, sent.setting, or_no_words=or_no_words)
                for each in respellings(sent.values[name], sent.aliases)
            ):
                yield name
        for name, value in sent.values.items():
            if name in self.shapes or value is None:
                continue
            if is_the_time_of_writing(value, sent.setting.calendar, sent.setting.elapsed):
                continue
            if not any(_parent(name) == _parent(each) for each in self.unsteady_names):
                yield name

    def uncompared(self) -> Iterator[str]:
        for name, shape in self.shapes.items():
            if shape.has_gaps and not is_path_field(name):
                yield ("" if shape.is_all_gap else "part of ") + field_title(name)
        for parent in sorted({_parent(each) for each in self.unsteady_names}):
            yield f"the names of the fields under {parent}" if parent else "the names of its fields"


def field_title(name: str) -> str:
    if name.startswith(HEADER):
        return f"the header {name.removeprefix(HEADER).title()}"
    return name.lstrip("?")


def _was_said(name: str, sent: Sent) -> bool:
    return (last_name(name), sent.values[name]) in sent.setting.words.fields


def _parent(name: str) -> str:
    """The part of a name before the first piece that may be an id, or else before its last."""
    pieces = name.split(".")
    odd = (index for index, each in enumerate(pieces) if re.search(r"\d", each))
    return ".".join(pieces[: next(odd, len(pieces) - 1)])
