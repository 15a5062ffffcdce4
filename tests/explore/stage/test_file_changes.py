"""What counts as a change to a file, and what files and commands are called."""

import pytest

from shakeout.explore.log.file_changes import changes_in, steady_name
from shakeout.explore.stage.bookkeeping import is_bookkeeping_file
from shakeout.launch.inside._shakeout.commands import name_of

WRITE, REMOVAL = "the write to", "the removal from"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("a\n", "a\nb\r\n\nb\n", [(WRITE, {"line": "b"})] * 2),
        ("a\nb\n", "b\n", [(REMOVAL, {"line": "a"})]),
        ("a", "a", [(WRITE, {})]),
        ("a", None, [("the deletion of", {})]),
        (None, None, []),
        (None, '{"n": 1}\n', [(WRITE, {"n": 1})]),
        (None, '{"n": 1}\n{"n": 1}\n', [(WRITE, {"n": 1})] * 2),
        ('{"a": 1, "b": 1}', '{"b": 1, "a": 2}', [(WRITE, {"where.key": "a", "value": 2})]),
        ("[]", '[{"id": 1, "n": 5}, {"id": 2, "n": 5}]', [(WRITE, {"n": 5})] * 2),
        ('{"a": {}}', '{"a": {"k": {"n": 5}}}', [(WRITE, {"where.key": "a.k", "n": 5})]),
        (None, "12:00 INFO trying\npaid\n", [(WRITE, {"line": "paid"})]),
        (None, "[" * 5_000, [(WRITE, {"line": "[" * 5_000})]),
    ],
    ids=range(12),
)
def test_changes(before, after, expected):
    changes = changes_in("f", before, after, str, as_a_whole=False)
    assert [(each.place.verb, each.fields) for each in changes] == [
        (verb, fields | {"/0": "f"}) for verb, fields in expected
    ]


def test_a_files_name_is_steady():
    assert steady_name("out/2026-01-02T10-11-12/mail-3fa9c2d1.eml") == "out/*/mail-*.eml"
    assert steady_name("receipt-1042.txt") == "receipt-1042.txt"


def test_bookkeeping_is_told_by_whole_words():
    own = ["run.log.1", "logs/a.txt", ".git/index", "a.json.tmp", "myCache.db", "tmpk2_x9abc"]
    users = ["catalog.csv", "blog/post.md", "blocks.json", "templates/a.txt", "journal.txt"]
    assert [each for each in own + users if is_bookkeeping_file(each)] == own


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["/usr/bin/git", "-C", "repo", "commit", "-m", "at 12:01"], "git commit"),
        (["/venv/bin/python3.12", "-u", "/tmp/x/pay.py", "7"], "python pay.py"),
        (["python", "-c", "pass"], "python"),
        (["/bin/sh", "-c", "cd out && LANG=C sendmail a@b.test"], "sendmail"),
        (["/bin/sh", "-c", "echo 'unclosed"], "sh"),
        (["/bin/sh", "-c", ""], "sh"),
    ],
)
def test_a_commands_name_leaves_out_what_may_vary(words, name):
    assert name_of(words) == name
