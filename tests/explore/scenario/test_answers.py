"""Merging an answer into a scenario, as a document and as a file."""

import copy
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shakeout.base.documents import Document
from shakeout.base.errors import InputError
from shakeout.explore.scenario.answer_file import add_answer
from shakeout.explore.scenario.answers import holds, merged, replaced

NEVER = {"rules": [{"never": "POST /payouts"}]}
TICKETS = {"rules": [{"effect": "POST /tickets", "allowed": "on-failure"}]}
READS = {"services": {"A": {"reads": ["POST /search"]}}}
ROUTE = {"services": {"A": {"routes": {"POST /v2/payouts": {"ok": True}}}}}
OUTPUT = {"success": {"output": '"status": "done"'}}
SENDS = {"limits": {"maxSends": 10}}
FRAGMENTS = [NEVER, TICKETS, READS, ROUTE, OUTPUT, SENDS, {"tools": {"look": {"read": True}}}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shakeout.yaml"


def test_mappings_merge_lists_gain_and_scalars_are_replaced():
    document = {"a": {"b": 1, "c": [{"x": 1, "y": 2}]}, "d": None, "e": 1}
    fragment = {"a": {"b": 2, "c": [{"y": 2, "x": 1}, 3, 3]}, "d": [4], "e": True}
    before = copy.deepcopy((document, fragment))
    new = merged(document, fragment)
    assert new == {"a": {"b": 2, "c": [{"x": 1, "y": 2}, 3]}, "d": [4], "e": True}
    assert (document, fragment) == before
    assert (holds(document, {"e": True}), holds(new, fragment)) == (False, True)
    assert list(replaced(document, fragment)) == [("a.b", 1), ("e", 1)]


# What an answer adds is between « and », and what it takes away is between ⟦ and ⟧.
EDITS = {
    "a new key": (NEVER, "# é😀\ncommand: 'a'  # why\n«rules:\n  - {never: POST /payouts}\n»\n# end\n"),
    "no last line break": (SENDS, "command: a«\nlimits:\n  maxSends: 10»"),
    "an empty key": (NEVER, "rules:  # ours\n  # - {never: GET /}\n«  - {never: POST /payouts}\n»# next\ncommand: a\n"),
    "a null": (SENDS, "limits:⟦ ~⟧ # none\n«  maxSends: 10\n»command: a\n"),
    "commented-out steps": (SENDS, "command: a\nscript:\n  - say: no\n  # - say: 1042\n«limits:\n  maxSends: 10\n»"),
    "block items": (TICKETS, "command: a\nrules:\n-   never: GET /  # no\n«-   effect: POST /tickets\n    allowed: on-failure\n»"),
    "a flow list": (READS, "command: a\nservices:\n  A: {url: 'http://a', reads: [GET /«, POST /search»]}\n"),
    "an empty list": (NEVER, "command: a\nrules: [«{never: POST /payouts}»]\n"),
    "an item a line": (NEVER, "command: a\nrules: [\n  {never: GET /}«,» # no\n«  {never: POST /payouts}\n»]\n"),
    "a trailing comma": (NEVER, "command: a\nrules: [\n  {never: GET /},\n«  {never: POST /payouts},\n»]\n"),
    "four spaces": (ROUTE, "command: a\nservices:\n    A:\n        routes:\n            GET /: [no, 010, 1.10, 2026-01-02]\n«            POST /v2/payouts:\n                ok: true\n»"),
    "two depths at once": (READS | SENDS, "command: a\nservices:\n  A:\n    start: b\n«    reads:\n      - POST /search\nlimits:\n  maxSends: 10\n»"),
    "a number": (SENDS, "command: a\nlimits:\n  maxSends: ⟦3⟧«10»  # why\n"),
    "an empty number": (SENDS, "command: a\nlimits:\n  maxSends:« 10»\n"),
    "quotes": (OUTPUT, "command: a\nsuccess: {output: '⟦ok⟧«\"status\": \"done\"»'}\n"),
    "after a block scalar": (SENDS, "command: a\nstdin: |+\n  hello\n\n«limits:\n  maxSends: 10\n»"),
    "an unfinished block scalar": (SENDS, "command: a\nstdin: |«-»\n  hello«\nlimits:\n  maxSends: 10»"),
    "markers": (SENDS, "---\n  command: a\n«  limits:\n    maxSends: 10\n»...\n---\n"),
    "an alias": (READS, "command: a\nservices:\n  B: &b {start: b}\n  A: «{<<: »*b«, reads: [POST /search]}»\n"),
    "a merge key": (READS, "command: a\nservices:\n  B: &b {start: b, reads: [GET /]}\n  A:\n    <<: *b\n«    reads:\n      - GET /\n      - POST /search\n»"),
    "an anchor": (READS, "command: a\nservices:\n  A: &a\n    start: b\n    reads: &r\n      - GET /\n«      - POST /search\n»"),
    "json": (SENDS, '{\n\t"command": "a"«,\n\t"limits": {"maxSends": 10}»\n}\n'),
}  # fmt: skip


def sides(edit):
    def without(opening, closing):
        first, *others = edit.split(opening)
        text = first + "".join(each.partition(closing)[2] for each in others)
        return text.translate(dict.fromkeys(map(ord, "«»⟦⟧")))

    return without("«", "»"), without("⟦", "⟧")


@pytest.mark.parametrize(("fragment", "edit"), EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_answer_changes_and_in_the_files_own_style(path, fragment, edit, newline):
    if "\n" not in sides(edit)[0]:
        newline = "\n"
    before, after = (each.replace("\n", newline).encode() for each in sides(edit))
    path.write_bytes(before)
    add_answer(path, fragment)
    assert path.read_bytes().decode() == after.decode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_the_encoding_the_mode_and_a_link_are_kept(path, encoding):
    before, after = (f"\ufeff{each}".encode(encoding) for each in sides(EDITS["a new key"][1]))
    real = path.with_name("real.yaml")
    real.write_bytes(before)
    real.chmod(0o640)
    path.symlink_to(real)
    add_answer(path, NEVER)
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (after, 0o640)
    assert path.is_symlink()


@pytest.mark.parametrize(
    ("text", "fragment", "said"),
    [
        ("services:\n  A: &a {start: b}\n  B: *a\n", READS, "does an alias share"),
        ("services:\n  B: &b {routes: {GET /: 1.10}}\n  A: *b\n", ROUTE, "other values"),
        ("success: {command: b}\n", OUTPUT, "would not be valid: .*exactly one"),
        ("", {"services": {"A": {"reads": "search"}}}, "would not be valid"),
    ],
)
def test_an_answer_that_would_spoil_the_scenario_changes_nothing(path, text, fragment, said):
    path.write_text(f"command: a\n{text}")
    with pytest.raises(InputError, match=said):
        add_answer(path, fragment)
    assert path.read_text() == f"command: a\n{text}"
    assert list(path.parent.iterdir()) == [path]


TEXTS = st.text(max_size=8) | st.sampled_from(
    ["no", "1042", "2026-01-02", "~", "<<", "a: b", "# c"]
)
VALUES = st.recursive(
    TEXTS | st.booleans() | st.integers(-9, 9999) | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    fragments=st.permutations(FRAGMENTS),
    already=st.integers(0, len(FRAGMENTS)),
    reply=VALUES,
    style=st.sampled_from([True, False, None, "json"]),
    indent=st.integers(2, 5),
)
def test_any_answers_fit_any_layout(tmp_path_factory, fragments, already, reply, style, indent):
    path = tmp_path_factory.mktemp("answers") / "shakeout.yaml"
    document = {"command": "a", "services": {"A": {"routes": {"GET /": "é"}}}}
    for each in fragments[:already]:
        document = merged(document, each)
    if style == "json":
        path.write_text(json.dumps(document, indent=indent))
    else:
        path.write_text(yaml.safe_dump(document, default_flow_style=style, indent=indent))
    for each in (*fragments[already:], {"services": {"A": {"routes": {"GET /a/{id}": reply}}}}):
        add_answer(path, each)
        document = merged(document, each)
    assert Document(path).unchecked() == document
