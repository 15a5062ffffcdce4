"""A log on disk is judged as the live one was, and holds no credential."""

import json
import lzma
import re

import pytest
from explore.record import record
from explore.recorded import CASES, Recording, recording, said
from support import ROOT

from shakeout.base.errors import InputError
from shakeout.base.secrets import Redactor
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import judge
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.stored import load_log, save_log

SAMPLES = ROOT / "tests/samples/explore/logs-1"


def verdicts(recorded):
    return {trial: said(each) for trial, each in recorded.all_judged().items()}


def through_files(live, folder):
    def stored(log):
        save_log(log, folder / "log.json", Redactor())
        return load_log(folder / "log.json")

    trials = {name: stored(log) for name, log in live.trials.items()}
    return Recording(live.case, [*map(stored, live.clean)], trials)


@pytest.mark.parametrize("name", ["account-in-a-header", "makes-it-right-after-the-admission"])
def test_a_stored_log_is_judged_as_the_live_one(name, tmp_path):
    live = record(CASES[name])
    assert all(verdicts(live).values())
    assert verdicts(through_files(live, tmp_path)) == verdicts(live)


@pytest.mark.soak
@pytest.mark.parametrize("name", CASES)
def test_a_fresh_recording_gets_the_same_verdicts(name, tmp_path):
    def oracles(recorded):
        return {trial: set(each) for trial, each in verdicts(recorded).items()}

    live = record(CASES[name], [*recording(name).trials])
    assert oracles(live) == oracles(through_files(live, tmp_path)) == oracles(recording(name))


def test_no_recording_holds_a_credential_or_a_path_of_its_machine():
    for case in CASES.values():
        text = lzma.decompress(case.path.read_bytes()).decode()
        assert not re.findall(r"planted-credential|rt-0123456789|/(?:tmp|home|Users|usr)/", text)


def test_logs_of_version_1_are_still_judged():
    first, second, trial = (load_log(SAMPLES / f"{n}.json") for n in ("clean", "later", "trial"))
    verdict = said(judge(trial, Baseline(first, second, Terms())))
    assert verdict.keys() == {"duplicate-effect"}
    assert "POST /refunds took effect twice" in verdict["duplicate-effect"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"schemaVersion": 99}, "99"),
        ({"events": [{"kind": "unheard-of"}]}, "damaged at events.0"),
        ({"events": [{"kind": "http"}]}, "damaged at events.0.http.place"),
        ({"events": 7}, "damaged at events"),
        ({"events": [{"kind": "started", "id": 1, "cause": 1}]}, "its own cause"),
    ],
)
def test_a_damaged_log_gets_one_message(tmp_path, damage, words):
    document = json.loads((SAMPLES / "trial.json").read_text())
    (tmp_path / "log.json").write_text(json.dumps(document | damage))
    with pytest.raises(InputError, match=words):
        load_log(tmp_path / "log.json")
