"""Files that are damaged or outsized, and keys in the forms in which code prints them."""

import asyncio
import json
import os
from urllib.parse import quote

import pytest
from support import ROOT

from shakeout.base import files
from shakeout.base.errors import InputError
from shakeout.base.secrets import HIDDEN, Redactor
from shakeout.base.yaml_tree import read_yaml
from shakeout.chaos.comparison import read_results
from shakeout.flaky import junit, results
from shakeout.flaky.hooks import Hooks, SetupFailed
from shakeout.flaky.investigate.logs import excerpt
from shakeout.heal.changes import Refused
from shakeout.heal.gates.alerts import screen
from shakeout.heal.gates.policy import DEFAULT_POLICY, Policy

KEY = 'pl4nted"Zq\\9/with-an-ending-0123456789'
REPORT = json.loads((ROOT / "tests/samples/flaky/report-1.json").read_text())


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file").write_text(text)
        return tmp_path / "file"

    return save


def alert(**labels):
    document = {"alerts": [{"status": "firing", "labels": labels}]}
    return json.dumps(document, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (repr(KEY), f"'{HIDDEN}'"),
        (json.dumps(KEY), f'"{HIDDEN}"'),
        (f"/?q={quote(KEY, '')}", f"/?q={HIDDEN}"),
        (f"'{KEY[:12]}...{KEY[-13:]}' == 1", f"'{HIDDEN}...{HIDDEN}' == 1"),
        (f"a {KEY[:-1]}…", f"a {HIDDEN}…"),
        (f"{KEY[:8]} is no key...", f"{KEY[:8]} is no key..."),
    ],
)
def test_a_key_is_hidden_when_escaped_or_shortened(printed, shown):
    assert Redactor([KEY])(printed) == shown


def test_a_key_of_several_lines_is_hidden_line_by_line():
    assert Redactor([f"BEGIN\n{KEY}\nEND\n"])(f"{KEY}\n") == f"{HIDDEN}\n"


def test_no_part_of_a_key_is_left_where_text_is_cut(tmp_path, monkeypatch):
    async def set_up():
        script = 'printf "%s%1490s." "$MY_TOKEN" ""; false'
        async with Hooks("global", script, None, tmp_path, os.environ).around(print):
            pass

    monkeypatch.setenv("MY_TOKEN", KEY)
    with pytest.raises(SetupFailed) as failure:
        asyncio.run(set_up())
    assert KEY[-5:] not in str(failure.value)
    assert KEY[:7] not in screen(alert(summary="x " * 290 + KEY))[0]
    assert KEY[:7] not in Redactor([KEY])(excerpt(["x" * 480 + KEY], "test"))


def test_an_alert_keeps_its_accents_and_cannot_swell():
    assert screen(alert(job="café ガス 메버")) == ["job=café ガス 메버"]
    with pytest.raises(Refused, match="too long"):
        screen(alert(job="\ufdfa" * 30_000))


@pytest.mark.parametrize(
    ("read", "text", "said"),
    [
        (read_results, " \n", "the file is empty"),
        (read_results, '{"schemaVersion": "1"}', "a whole number from 1, not '1'"),
        (results.load, json.dumps(REPORT | {"format_version": "2"}), "a whole number from 1"),
        (
            results.load,
            json.dumps(REPORT | {"tests": [{"package": "p", "fails": 10**400}]}),
            "tests.0.fails",
        ),
        (Policy, "package shakeout.heal\nx := " + "[" * 20_000, ":2: nested deeper"),
        (Policy, DEFAULT_POLICY.read_text() + "\0deny contains 1", "NUL character"),
    ],
    ids=["empty", "results-version", "report-version", "count", "deep-policy", "nul-in-policy"],
)
def test_damage_is_named(saved, read, text, said):
    with pytest.raises(InputError, match=said):
        read(saved(text))


def test_only_the_first_of_many_bad_items_is_looked_at(saved):
    for read, document in (
        (read_results, [{}] * 99),
        (results.load, REPORT | {"tests": [{}] * 99}),
    ):
        with pytest.raises(InputError) as failure:
            read(saved(json.dumps(document)))
        assert failure.value.__context__.error_count() < 10


def test_values_and_elements_are_counted(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_JSON_VALUES", 9)
    monkeypatch.setattr(junit, "MAX_ELEMENTS", 9)
    with pytest.raises(InputError, match="limit of 9 values"):
        read_results(saved(json.dumps([0] * 10)))
    with pytest.raises(InputError, match="limit of 9 elements"):
        list(junit.junit_events([saved("<testsuite>" + "<a/>" * 9)]))


def test_xml_cannot_repeat_a_long_text_for_each_test(saved):
    long = "x" * 5000
    default = f"<!DOCTYPE a [<!ATTLIST testcase classname CDATA '{long}'>]>"
    path = saved(f"{default}<testsuite name='{long}'><testcase name='a'/></testsuite>")
    assert [len(each["Package"]) for each in junit.junit_events([path])] == [1000]


def test_of_merged_mappings_the_first_wins(saved):
    root = read_yaml(saved("<<: [{a: 1, b: 1}, {b: 2, c: 2}]\na: 0"))
    assert {key: node.value for key, node in root.value.items()} == {"a": 0, "b": 1, "c": 2}


def test_odd_text_and_paths_cause_no_traceback(tmp_path):
    files.write_text(tmp_path / "file", "\ud800")
    assert (tmp_path / "file").read_text() == "\\ud800"
    with pytest.raises(InputError, match="cannot be saved here"):
        files.ensure_writable(tmp_path / ("x" * 300))
