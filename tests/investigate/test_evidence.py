"""CI runs, their artifacts, logs, and the read-only analyzer."""

import asyncio
import gzip
import io
import json
import os
import tarfile

import pytest
from investigate.cast import answers, proposal
from investigate.hosted import TOKEN, zipped
from scripted_model import calls

from shakeout.base.errors import InputError
from shakeout.base.secrets import Redactor
from shakeout.flaky.investigate import logs
from shakeout.flaky.investigate.ci import CiFiles, check_link
from shakeout.flaky.investigate.github import GitHub

FAILURE = "--- FAIL: TestTotal\n    total_test.go:9: got 4\n"
FOUND = answers(
    {"failure_diagnosis": [{"possible_reason": "the database restarted", "evidence": "db.log:1"}]}
)


@pytest.fixture(autouse=True)
def failed_run(github, cast):
    for name in ("lint", "docs"):
        github.add_job(name, "success", "fine")
    github.add_job(
        "unit / linux", "failure", f"token {TOKEN}\n\x1b[31m{FAILURE}" + "cleaning up\n" * 500
    )
    github.add_job("unit / linux", "success", "fine", attempt=2)
    cast.script(Analyzer=[FOUND], Proposer=[proposal(third_party_cause="the database")])


def from_ci(result):
    return "\n".join(each.content for each in result.evidence if each.source == "ci")


def test_the_analyzer_reads_logs_and_the_artifacts_that_it_chooses(shop, cast, github):
    docker = json.dumps({"log": "FATAL: the database system is restarting\n", "stream": "stderr"})
    files = {
        "db.log": docker,
        "../../../escaped.log": "x",
        ".env": "planted",
        "test-output.txt": ">>> print('a doctest')",
        "shot.png": b"\x89PNG\0\0\0",
    }
    for name in ("coverage", "wheels"):
        github.add_artifact(name, zipped({"unwanted": "x"}))
    github.add_artifact("docker-logs", zipped(files))
    job, db = "job-2-*", "artifacts/docker-logs/db.log"
    tools = [
        calls("gh", {"artifact_name": "docker-logs"}),
        calls("grep", {"text": "fail:", "glob": job}),
        calls("find", {"glob": "*db*"}),
        calls("wc", {"file": db}),
        calls("cat", {"file": db}),
        calls("sed", {"file": "../../total.js", "start_line": 1, "end_line": 1}),
    ]
    cast.script(Analyzer=[*tools, FOUND])
    result = shop.investigate(ci_links=(github.run_link,))

    request = cast.heard["Analyzer"][0]
    assert request.body["temperature"] == 0
    assert set(request.tools) == {"gh", "grep", "find", "wc", "cat", "sed", "final_result"}
    _, grep, find, wc, cat, sed = cast.tool_results("Analyzer")
    assert grep.endswith(":2: --- FAIL: TestTotal")
    assert (find, wc, cat) == (db, "1", "1\tFATAL: the database system is restarting")
    assert sed.startswith("Refused")
    folder = shop.root / result.folder / "ci"
    assert json.loads((folder / "analysis.json").read_text()) == {
        "urls_read": [github.run_link],
        "artifact_errors": [],
        "artifact_locations": [str(folder / "artifacts/docker-logs")],
        "failure_diagnosis": [
            {"possible_reason": "the database restarted", "evidence": "db.log:1"}
        ],
    }
    assert [each.path for each in github.storage.seen] == ["/log2", "/zip2"]
    assert github.writes == []
    assert {path.suffix for path in folder.glob("artifacts/*/*")} == {".log"}
    assert [path.parent.name for path in shop.root.parent.rglob("*escaped*")] == ["docker-logs"]
    assert all(
        words in from_ci(result) for words in ("the database restarted", "got 4", "is restarting")
    )
    assert "planted" not in shop.written


def tarred(name, content):
    data, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "blob", "saved"),
    [
        ("junit.xml", b"<testsuites/>", ["junit.xml.log"]),
        ("junit.xml.gz", gzip.compress(b"<testsuites/>"), ["junit.xml.log"]),
        ("all.tgz", tarred("junit.xml", b"<testsuites/>"), ["junit.xml.log"]),
        (".env", b"KEY=1", []),
        ("screen.png", b"\x89PNG\0\0", []),
    ],
    ids=["plain", "gzip", "tar", "secrets", "binary"],
)
def test_an_artifact_need_not_be_a_zip(github, tmp_path, name, blob, saved):
    github.add_job("unit", "failure", "FAIL")
    github.add_artifact(name, blob)
    files = CiFiles(tmp_path, GitHub(github.env), Redactor())
    asyncio.run(files.fetch(github.run_link))
    assert asyncio.run(files.download(name)).startswith("Saved" if saved else "It holds no text")
    found = {path.name: path.read_text().strip() for path in tmp_path.glob("artifacts/*/*")}
    assert (found, files.analysis.artifact_errors) == (dict.fromkeys(saved, "<testsuites/>"), [])


@pytest.mark.parametrize(
    ("blob", "expired", "how", "error", "goes_on"),
    [
        (b"", True, {}, "it has expired", False),
        (zipped({"a": "b"})[:40], False, {"replies": ["abandon"]}, "not a readable zip", False),
        (zipped({"a": "b"})[:40], False, {"replies": ["continue"]}, "not a readable zip", True),
        (
            zipped({str(n): "" for n in range(2001)}),
            False,
            {"ignore_artifact_errors": True},
            "over the limit",
            True,
        ),
    ],
    ids=["autonomous", "abandon", "continue", "told beforehand"],
)
def test_an_artifact_error_waits_for_the_users_choice(
    shop, cast, github, blob, expired, how, error, goes_on
):
    github.add_artifact("logs", blob, expired)
    cast.script(Analyzer=[calls("gh", {"artifact_name": "logs"}), FOUND])
    result = shop.investigate(ci_links=(f"{github.run_link}/attempts/1",), **how)
    assert error in result.ci_analysis.artifact_errors[0].error
    assert ("Proposer" in cast.order) == goes_on


def test_another_providers_log_gets_no_token_and_its_signature_is_not_kept(shop, github):
    links = (github.storage.link("raw", FAILURE.encode()), github.storage.link("page", b"<html>"))
    result = shop.investigate(ci_links=links, models=None, ignore_artifact_errors=True)
    assert "got 4" in from_ci(result)
    assert "link to the raw log" in result.ci_analysis.artifact_errors[0].error
    assert "signature" not in shop.written


def test_a_tickets_own_runs_are_followed_and_no_other_link(shop, cast, github):
    other = github.storage.link("other", b"")
    github.body = f"See https://app.trunk.io/acme/flaky and {other} and ({github.run_link}/job/2)."
    result = shop.investigate(tickets=("acme/shop#7",))
    assert result.ci_analysis.urls_read == [f"{github.run_link}/job/2"]
    assert [each.path for each in github.storage.seen] == ["/log2"]
    assert "trunk.io" not in str(cast.messages("Proposer"))
    assert any("Trunk links are not accepted" in news for news in shop.person.news)


def test_a_missing_link_is_asked_for_until_it_is_usable(shop, github):
    elsewhere = f"{github.storage.url}/acme/shop/actions/runs/5"
    result = shop.investigate(replies=[elsewhere, github.run_link])
    assert "set GITHUB_SERVER_URL" in shop.person.news[0]
    assert "got 4" in from_ci(result)


@pytest.mark.parametrize(
    ("link", "words"),
    [
        ("https://app.trunk.io/a", "Trunk"),
        ("https://TRUNK.io", "Trunk"),
        ("ci.log", "use --log"),
        ("http://[", "not an http"),
    ],
)
def test_links_that_are_refused_unopened(link, words):
    with pytest.raises(InputError, match=words):
        check_link(link, GitHub(os.environ))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_long_log_is_read_from_its_end_in_any_encoding(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 4000)
    text = (
        "ERROR too early\n"
        + "café\n" * 2000
        + FAILURE
        + "idle\n" * 100
        + "ERROR db is down\n"
        + "idle\n" * 50
    )
    (tmp_path / "log").write_text(text, encoding, newline="\r\n")
    shown = logs.excerpt(logs.read_log(tmp_path / "log"), "TestTotal")
    assert [words in shown for words in (FAILURE, "db is down", "too early")] == [True, True, False]
    assert shown.count("\n") < 80
