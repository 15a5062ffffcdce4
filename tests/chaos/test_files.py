"""Loading experiment files, their JSON Schemas, and comparing stored results."""

import json
import subprocess

import pytest
import yaml
from chaos_kit import EXPERIMENT, experiment, write_experiment
from jsonschema import Draft202012Validator
from support import ROOT, require

from shakeout.base.documents import Document
from shakeout.base.errors import InputError
from shakeout.base.files import json_text
from shakeout.chaos import Revisions, detect_revisions, load_experiment, load_experiments
from shakeout.chaos.comparison import ResultSet, compare, read_results
from shakeout.chaos.loader import yaml_files
from shakeout.suites.file_kinds import KINDS, json_schema, kind_of

SAMPLES = ROOT / "tests/samples/experiments"


def validator(kind):
    return Draft202012Validator(json.loads((ROOT / f"schemas/{kind}.schema.json").read_text()))


def test_folders_load_in_path_order_and_one_bad_file_fails_the_load(tmp_path):
    for name in ("b/one.yml", "a/two.yaml", "a/deep/three.yaml"):
        write_experiment(tmp_path / name)
    assert [each.id for each in load_experiments(tmp_path)] == ["three", "two", "one"]
    write_experiment(tmp_path / "c/twin.yaml", id="two")
    with pytest.raises(
        InputError, match=r"twin.yaml:1: the id `two` is already used by .*two.yaml"
    ):
        load_experiments(tmp_path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"id": "Upper"}, "lower-case"),
        ({"id": "a\n"}, "lower-case"),
        ({"layer": "L6"}, "is not allowed"),
        ({"timeoutMs": 1.5}, "a whole number"),
        ({"timeoutMs": 10**40}, "less than or equal"),
        ({"oracles": []}, "at least 1"),
        ({"oracles": [{"name": "a", "timeoutMs": 0}]}, "greater than 0"),
        ({"trigger": {"when": "before", "probability": 2}}, "less than or equal to 1"),
        ({"safety": {"allowedEnvironments": ["test"], "maxInjections": 0}}, "greater than 0"),
        ({"effect": {"type": "duplicate", "count": 1}}, "greater than or equal to 2"),
        ({"effect": {"type": "delay", "durationMs": -1}}, "greater than or equal to 0"),
        ({"effect": {"type": "delay", "durationMS": 1}}, "did you mean `durationMs`?"),
        ({"effect": {"type": "thorw"}}, "did you mean `throw`?"),
        ({"effect": {"type": "throw"}}, "`errorType` is required"),
        ({"effect": {"type": "kill_process", "signal": "SIGTERM"}}, "is not allowed"),
    ],
)
def test_the_loader_and_the_json_schema_refuse_the_same_mistakes(tmp_path, changes, words):
    with pytest.raises(InputError, match=r"one\.yaml:\d+: ") as refusal:
        load_experiment(write_experiment(tmp_path / "one.yaml", **changes))
    assert words in str(refusal.value)
    # Python's `$` allows a last newline, unlike the JavaScript of editors.
    assert validator("experiment").is_valid(experiment(**changes)) == (changes == {"id": "a\n"})


def test_numbers_load_as_yaml_and_javascript_read_them(tmp_path):
    text = yaml.safe_dump(EXPERIMENT).replace("60000", "6e4").replace("seed: seed", "seed: 007")
    (path := tmp_path / "one.yaml").write_text(text + "  probability: .5\n")
    loaded = load_experiment(path)
    assert (loaded.timeout_ms, loaded.trigger.probability, loaded.seed) == (60_000, 0.5, "007")


@pytest.mark.parametrize("kind", KINDS)
def test_the_published_schema_is_current(kind):
    Draft202012Validator.check_schema(json_schema(kind))
    assert (ROOT / f"schemas/{kind}.schema.json").read_text() == json_text(json_schema(kind)), (
        f"run: shakeout validate --schema {kind} > schemas/{kind}.schema.json"
    )


def test_the_schemas_accept_every_example():
    checked = set()
    for path in yaml_files([ROOT / "examples", SAMPLES]):
        document = Document(path)
        kind = kind_of(document)
        if "node_modules" not in path.parts and {*document.keys} <= {*KINDS[kind].known_keys()}:
            validator(kind).validate(yaml.load(path.read_text(), _WithoutDates))
            checked.add(kind)
    assert checked >= {"experiment", "scenario"}
    assert not validator("scenario").is_valid({"command": "a", "scrpt": []})


class _WithoutDates(yaml.SafeLoader):
    pass


_WithoutDates.add_constructor("tag:yaml.org,2002:timestamp", _WithoutDates.construct_scalar)


def results(*states, deferred=()):
    """A state is a status, or the verdicts of a failed run's oracles."""

    def result(state):
        verdicts = state if isinstance(state, dict) else {}
        return {
            "schemaVersion": 1,
            "experimentId": "one",
            "seed": "s",
            "status": "failed" if verdicts else state,
            "oracleResults": [{"name": k, "status": v, "message": ""} for k, v in verdicts.items()],
        }

    steady = result("passed") | {"experimentId": "steady"}
    left = [{"experimentId": each} for each in deferred]
    return ResultSet(results=[steady, *map(result, filter(None, states))], deferred=left)


@pytest.mark.parametrize(
    ("before", "after", "direction", "status"),
    [
        ("passed", "passed", "same", "passed"),
        ("passed", "failed", "worse", "failed"),
        ("passed", "aborted", "worse", "failed"),
        ("passed", None, "removed", "passed"),
        (None, "failed", "worse", "failed"),
        (None, "passed", "added", "passed"),
        ("failed", "passed", "better", "passed"),
        ("inconclusive", "passed", "better", "passed"),
        ("failed", "inconclusive", "unknown", "inconclusive"),
        ("failed", None, "unknown", "inconclusive"),
        ({"a": "failed"}, {"a": "failed"}, "same", "passed"),
        ({"a": "failed", "b": "passed"}, {"a": "passed", "b": "failed"}, "worse", "failed"),
        ({"a": "failed", "b": "failed"}, {"a": "passed", "b": "failed"}, "better", "passed"),
        ({"a": "failed", "b": "failed"}, {"a": "failed"}, "same", "passed"),
    ],
)
def test_what_counts_as_better_or_worse(before, after, direction, status):
    compared = compare(results(before), results(after))
    found = {each.experiment_id: each.direction for each in compared.changes}
    assert (found["one"], compared.status) == (direction, status)


def test_the_worst_run_counts_a_deferred_one_does_not_and_nothing_is_no_pass():
    assert compare(results("passed"), results("passed", "failed", "passed")).status == "failed"
    assert compare(results("failed"), results(deferred=["one"])).status == "passed"
    assert compare(results("passed"), ResultSet(results=[])).status == "inconclusive"


def test_what_did_not_run_is_no_pass_and_an_oracle_listed_twice_counts_twice():
    aborted = ResultSet(results=results("aborted").results[1:])
    assert compare(aborted, aborted).status == "inconclusive"
    cut_short = ResultSet(results=results().results, interrupted=True)
    assert compare(results("passed"), cut_short).status == "inconclusive"
    one, both = (results({"a": "failed", "b": each}) for each in ("passed", "failed"))
    for each in (one, both):
        each.results[1].oracle_results[1].name = "a"
    directions = [compare(*pair).changes[0].direction for pair in ((one, both), (both, one))]
    assert directions == ["worse", "better"]


def test_the_stored_samples_still_open(tmp_path):
    stored = read_results(SAMPLES / "results-v1.json")
    assert {each.status for each in stored.results} == {"passed", "failed"}
    assert (stored.revision, stored.deferred[0].experiment_id) == ("def", "worker-killed")
    assert read_results(SAMPLES / "evidence-v1.json").revision == "def"
    one = json.loads((SAMPLES / "evidence-v1.json").read_text())["result"]
    for shape in (one, [one]):
        (tmp_path / "results.json").write_text(json.dumps(shape), encoding="utf-16")
        assert read_results(tmp_path).results[0].experiment_id == "drop-it"
    assert load_experiment(SAMPLES / "frozen-v1.yaml").seed == "duplicate-job-v3-3"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"results": [,]}', "results.json:2: invalid JSON"),
        ('{"schemaVersion": 2}', "reads version 1, not 2"),
        ('{"findings": []}', "not results of `shakeout run`"),
        ("3", "not results of `shakeout run`"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_other_files_are_refused_as_results(tmp_path, text, words):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read_results(tmp_path)


def test_revisions_come_from_git(tmp_path, monkeypatch):
    require("git")
    for name in ("SHAKEOUT_BASELINE", "SHAKEOUT_CANDIDATE", "GITHUB_BASE_REF"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")

    def git(*words):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    def commit(text):
        (tmp_path / "file").write_text(text)
        git("add", "file")
        git("commit", "-qm", text)
        return git("rev-parse", "HEAD")

    assert detect_revisions(tmp_path) == Revisions(None, None)
    git("init", "-qb", "main")
    first, second = commit("1"), commit("2")
    assert detect_revisions(tmp_path) == Revisions(first, second)
    git("switch", "-qc", "topic")
    _, fourth = commit("3"), commit("4")
    (tmp_path / "file").write_text("changed")
    assert detect_revisions(tmp_path) == Revisions(second, f"{fourth}-dirty")
    monkeypatch.setenv("SHAKEOUT_BASELINE", "v1")
    assert detect_revisions(tmp_path).baseline == "v1"
