"""Every oracle and rule on recorded logs: it fails a broken agent, and is quiet on a correct one."""

from dataclasses import replace

import pytest
from explore.record import record
from explore.recorded import CASES, HERE, recording, said

from shakeout.explore.judge.oracles import ORACLES, judge
from shakeout.explore.scenario.answers import merged

TRIALS = [(name, trial) for name, case in CASES.items() for trial in case.trials]
CORRECT = [name for name, case in CASES.items() if case.answers is not None]
MOST_ANSWERS = 3


def answered(name, trial, fragment):
    """A new stub changes the run itself, so that one answer needs a new recording."""
    if not any("routes" in each for each in fragment.get("services", {}).values()):
        return recording(name).judged(trial, fragment)
    return record(replace(CASES[name], scenario=merged(CASES[name].document, fragment))).judged(
        trial
    )


def offers_in(judgement):
    """For each thing that is reported, the answer that calls it intended."""
    harms = [harm.answer for _, harm in judgement.primary_harms]
    return harms + [doubt.intended for _, doubt in judgement.doubts]


@pytest.mark.parametrize(("name", "trial"), TRIALS)
def test_a_trial_gets_its_verdict_and_no_other(name, trial):
    verdict, expected = said(recording(name).judged(trial)), CASES[name].trials[trial]
    assert verdict.keys() == expected.keys(), verdict
    for oracle, words in expected.items():
        assert words in verdict[oracle]


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_agent_passes_as_it_is_or_after_a_few_answers(name):
    given = []
    while reported := [
        each
        for each in recording(name).all_judged(*(each.fragment for each in given)).values()
        if said(each) and each.run.log.schedule.reaction == "admit"
    ]:
        offers = [
            offer for each in reported for offer in offers_in(each) if offer and offer.fragment
        ]
        assert offers, said(reported[0])
        assert len(given) < MOST_ANSWERS, (given, said(reported[0]))
        given.append(offers[0])
    meanings, expected = sorted(each.means for each in given), sorted(CASES[name].answers)
    assert len(meanings) == len(expected), meanings
    assert all(map(str.startswith, meanings, expected)), meanings


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if "no fault" not in case.trials])
def test_a_clean_run_has_nothing_against_it(name):
    baseline = recording(name).baseline()
    assert [said(judge(log, baseline)) for log in (baseline.log, baseline.later)] == [{}, {}]


@pytest.mark.parametrize(
    ("name", "trial"), [each for each in TRIALS if "question" in CASES[each[0]].trials[each[1]]]
)
def test_an_answer_settles_its_question_and_the_other_makes_it_a_finding(name, trial):
    asked = recording(name).judged(trial)
    for _, doubt in asked.doubts:
        intended = answered(name, trial, doubt.intended.fragment)
        harmful = recording(name).judged(trial, doubt.harmful.fragment)
        assert len(intended.primary_harms) <= len(asked.primary_harms), said(intended)
        assert len(harmful.primary_harms) > len(asked.primary_harms), said(harmful)
        for judgement in (intended, harmful):
            assert doubt.seen not in [each.seen for _, each in judgement.doubts]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.trials])
def test_every_offered_fragment_gives_a_valid_scenario_without_accept(name):
    for trial in CASES[name].trials:
        judgement = recording(name).judged(trial)
        offers = offers_in(judgement) + [doubt.harmful for _, doubt in judgement.doubts]
        for fragment in (each.fragment for each in offers if each and each.fragment):
            assert "accept" not in fragment
            assert recording(name).baseline(fragment).terms != judgement.run.terms


def test_every_oracle_fails_some_trial():
    expected = {oracle for name, trial in TRIALS for oracle in CASES[name].trials[trial]}
    assert expected >= ORACLES.keys()


def test_every_recording_has_its_case():
    assert set((HERE / "recordings").iterdir()) == {each.path for each in CASES.values()}
