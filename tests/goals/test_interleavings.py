"""Ticks, completions, expiries, calls and answers in any order, against the real store."""

import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from goals.desk import CHECK, LEASE, Desk, request, work
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from shakeout.goals import InputError
from shakeout.goals.records import OPERATION_LIVE, Completion, Finding
from shakeout.goals.rules import calls, decisions, leases, moves

MENDABLE = {"name": "mend", "command": "true", "repair": {"command": "true"}}
ENDINGS = ["done"] * 6 + ["failed", "interrupted", "sleeping", "transient_failed"]
VERDICTS = st.sampled_from(["passed"] * 3 + ["failed", "failed", "errored", "skipped"])
PICK = st.integers(0, 5)
MOST_ATTEMPTS, MOST_AT_ONCE = 3, 2


class Interleavings(RuleBasedStateMachine):
    address = reached = None

    def __init__(self):
        super().__init__()
        self.desk = Desk(self.address, Path(tempfile.gettempdir()))
        self.jobs, self.sent = [], []
        self.holders = {}  # the test's own idea of who may speak for each Work
        self.approved, self.effects, self.answered = set(), Counter(), set()
        self.before = None

    @initialize(rounds=st.sampled_from([None, None, 4]), small=st.booleans())
    def submit(self, rounds, small):
        more = [] if small else [work("b", criteria=[MENDABLE]), work("c", "a"), work("d")]
        limits = {
            "maxAttemptsPerTask": MOST_ATTEMPTS,
            "maxConcurrentTasks": MOST_AT_ONCE,
            "maxRounds": rounds,
        }
        self.desk.submit(work("a", criteria=[CHECK]), *more, criteria=[MENDABLE], limits=limits)
        self.claim()

    def recent(self, among, back):
        return among[-1 - back % len(among)]

    def holds(self, job):
        operation = self.desk.graph.operations[job.lease.operation]
        return self.holders.get(job.work) == job.lease and operation.status == "running"

    @rule()
    def tick(self):
        self.desk.tick()

    @rule()
    def claim(self):
        if job := self.desk.claim():
            self.jobs.append(job)
            self.holders[job.work] = job.lease

    @rule(back=PICK, ending=st.sampled_from(ENDINGS), verdict=VERDICTS, cost=st.integers(0, 3))
    def complete(self, back, ending, verdict, cost):
        job = self.recent(self.jobs, back)
        findings = tuple(Finding(each.name, verdict) for each in job.criteria)
        self.sent.append((job, Completion(job.lease, ending, cost=cost, findings=findings)))
        self.deliver_again(0)

    @rule(verdict=VERDICTS)
    def get_on_with_it(self, verdict):
        self.claim()
        self.complete(0, "done", verdict, 0)

    @precondition(lambda self: self.sent)
    @rule(back=PICK)
    def deliver_again(self, back):
        job, message = self.recent(self.sent, back)
        expected = self.holds(job)
        assert self.desk.service.complete(message) == expected
        self.reached["completion taken" if expected else "completion ignored"] += 1

    @rule(back=PICK)
    def renew(self, back):
        job = self.recent(self.jobs, back)
        assert self.desk.service.renew(job.lease) == self.holds(job)

    @rule(seconds=st.sampled_from([1, LEASE / 2, LEASE + 1, LEASE + 1, 4000]))
    def let_time_pass(self, seconds):
        self.desk.now += seconds

    @rule()
    def let_the_leases_run_out(self):
        self.let_time_pass(LEASE + 1)
        self.claim()

    @rule(back=st.integers(0, 1), amount=st.integers(1, 2), finishes=st.booleans())
    def call_a_gated_tool(self, back, amount, finishes):
        job = self.recent(self.jobs, back)
        held = self.holds(job)
        permit = self.desk.service.begin_call(job.lease, request(f"pay({amount})", approval=True))
        self.reached[permit.verdict] += 1
        if permit.verdict == "run":
            assert held
            assert permit.key in self.approved
            assert self.effects[permit.key] == 0
            self.effects[permit.key] += 1
            self.desk.service.finish_call(
                job.lease, permit.key, "done" if finishes else "in_doubt", 1
            )

    @precondition(lambda self: self.desk.graph.decisions)
    @rule(back=st.sampled_from([0, 0, 0, 1, 2]), choice=st.sampled_from([0, 0, 0, 1, 2]))
    def answer(self, back, choice):
        decision = self.recent(list(self.desk.graph.decisions.values()), back)
        option = decision.options[choice % len(decision.options)]
        try:
            self.desk.answer(option, decision=decision.id)
        except InputError:
            assert decision.status != "pending"
            return
        assert decision.id not in self.answered
        self.answered.add(decision.id)
        self.reached[decision.kind] += 1
        if option == "approve":
            self.approved.add(decision.subject)
        elif (decision.kind, option) == ("doubt", "retry"):
            self.effects[decision.subject] = 0
        self.claim()

    @rule(finishes=st.booleans())
    def ask_and_be_answered_at_once(self, finishes):
        self.claim()
        self.call_a_gated_tool(0, 1, finishes)
        if self.desk.graph.pending_decisions():
            self.answer(0, 0)
            self.call_a_gated_tool(0, 1, finishes)

    @rule(action=st.sampled_from(["pause"] + ["resume"] * 4))
    def pause_or_resume(self, action):
        with suppress(InputError):
            getattr(self.desk.service, action)(self.desk.id)

    @rule()
    def restart(self):
        remembered = self.desk.graph.records()
        self.desk.service.close()
        self.desk.service = self.desk.another_service()
        assert self.desk.graph.records() == remembered

    @invariant()
    def everything_holds(self):
        graph = self.desk.graph
        self.ownership_and_limits_hold(graph)
        self.done_means_proved_and_no_gap_is_dropped(graph)
        self.the_past_stands(graph)

    def ownership_and_limits_hold(self, graph):
        live = graph.live_operations()
        assert len({each.task for each in live}) == len(live) <= MOST_AT_ONCE
        for operation in live:
            topic = graph.topics[operation.topic]
            assert (
                graph.works[operation.task].owner
                == graph.tasks[operation.task].owner
                == topic.operation
                == operation.id
            )
            assert topic.status == "running"
        assert all(task.attempts - task.forgiven <= MOST_ATTEMPTS for task in graph.tasks.values())
        assert graph.goal.rounds <= (graph.spec.limits.max_rounds or 999)
        deliveries = [each.delivery for each in graph.acceptances.values() if each.delivery]
        assert len(set(deliveries)) == len(deliveries)
        assert all(graph.operations[each].status == "done" for each in deliveries)

    def done_means_proved_and_no_gap_is_dropped(self, graph):
        for each in graph.works.values():
            if each.status == "resolved" and graph.criteria(each.id):
                assert {check.status for check in graph.checks_of(graph.tasks[each.id])} == {
                    "passed"
                }
        if graph.goal.status == "achieved":
            assert graph.works["acceptance"].status == "resolved"
        for gap in graph.checks.values():
            if gap.status == "failed" and not (gap.successor or gap.decision):
                assert graph.tasks[gap.work].reason == "verification_failed"
        assert not graph.ended or not (graph.live_operations() or graph.pending_decisions())

    def the_past_stands(self, graph):
        before, self.before = self.before, graph
        if before is not None:
            assert graph.cost >= before.cost
            assert not before.ended or graph.goal.status == before.goal.status
            for name, old in before.operations.items():
                assert old.status in OPERATION_LIVE or graph.operations[name].status == old.status
            for name, old in before.decisions.items():
                assert old.status == "pending" or graph.decisions[name] == old

    def teardown(self):
        """Whatever happened, good workers and obliging people can still bring the goal to rest."""
        desk = self.desk
        try:
            if self.before is not None:
                self.reached.update(each.status for each in self.before.operations.values())
                self.pause_or_resume("resume")
                self.finish()
                assert desk.graph.ended or "maxRounds" in moves.choose(desk.graph).why
                self.reached[desk.status] += 1
        finally:
            desk.service.close()

    def finish(self):
        for _ in range(100):
            for decision in self.desk.graph.pending_decisions():
                self.desk.answer(decision.options[0], decision=decision.id)
            if job := self.desk.claim():
                self.desk.end(job, findings=tuple(Finding(c.name, "passed") for c in job.criteria))
            elif self.desk.service.store.expects_work(self.desk.id):
                self.desk.now += LEASE + 1
            elif not self.desk.graph.pending_decisions():
                return


def interleave(address, examples, **options):
    machine = type("Machine", (Interleavings,), {"address": address, "reached": Counter()})
    chosen = settings(max_examples=examples, stateful_step_count=50, **options)
    run_state_machine_as_test(machine, settings=chosen)
    return machine.reached


def test_no_interleaving_breaks_an_invariant(database):
    reached = interleave(database, 30)
    wanted = {"achieved", "abandoned", "completion ignored", "approval", "failure", "run"}
    assert wanted <= set(reached)


@pytest.mark.soak
def test_no_interleaving_of_many_more_breaks_an_invariant(goals_on_sqlite):
    print(dict(interleave(goals_on_sqlite, 600)))


@pytest.mark.parametrize(
    ("module", "name", "broken"),
    [
        (leases, "holds", lambda graph, lease: True),
        (calls, "needs_approval", lambda call, request: False),
        (decisions, "why_not_answer", lambda graph, decision: None),
    ],
)
def test_the_invariants_notice_a_missing_protection(
    goals_on_sqlite, monkeypatch, module, name, broken
):
    monkeypatch.setattr(module, name, broken)
    monkeypatch.setattr(Interleavings, "teardown", lambda self: self.desk.service.close())
    with pytest.raises(AssertionError):
        interleave(goals_on_sqlite, 60, phases=[Phase.generate], report_multiple_bugs=False)
