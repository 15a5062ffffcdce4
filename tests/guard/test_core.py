"""The retry contract and failover, with no framework."""

import asyncio
import pickle
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from support import ROOT

import shakeout.guard
from shakeout.guard import (
    BadReplyError,
    Decision,
    Failover,
    Retry,
    RetryExhaustedError,
    Run,
    RunCancelledError,
    RunFailedError,
    Switch,
    WillRetryError,
    is_transient,
)
from shakeout.guard.core.errors import InDoubtError
from shakeout.guard.core.hints import retry_after
from shakeout.guard.core.policy import default_backoff
from shakeout.guard.core.state import RunState


class Model:
    """Gives its answers in turn, and then the last for ever. A list is a stream."""

    def __init__(self, *answers):
        self.answers, self.asked, self.open = answers, [], 0

    def __call__(self, input, *, timeout, **options):
        self.asked.append((input, options))
        answer = self.answers[min(len(self.asked), len(self.answers)) - 1]
        if isinstance(answer, BaseException):
            raise answer
        return self.stream(answer) if isinstance(answer, list) else answer

    def stream(self, chunks):
        self.open += 1
        try:
            for chunk in chunks:
                if isinstance(chunk, BaseException):
                    raise chunk
                yield chunk
        finally:
            self.open -= 1


def refusal(status=429, **headers):
    error = OSError(f"HTTP {status}")
    error.status_code = status
    error.response = SimpleNamespace(headers={k.replace("_", "-"): v for k, v in headers.items()})
    return error


def typed(error, kind):
    error.type = kind
    return error


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(RunState, "sleep", lambda _, seconds: slept.append(float(seconds)))
    return slept


def test_the_import_is_light():
    heavy = "openai anthropic pydantic pydantic_ai langchain agents psycopg sqlite3 tenacity"
    code = f"import shakeout.guard, sys; print(*set({heavy.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_default_backoff():
    assert [default_backoff(n, lambda: 0) for n in (1, 2, 7, 8, 9999)] == [0.1, 0.2, 6.4, 10, 10]
    assert default_backoff(9, lambda: 1) == 15
    drawn = {default_backoff(1) for _ in range(50)}
    assert len(drawn) > 1
    assert all(0.1 <= each <= 0.15 for each in drawn)


def test_every_error_is_retried_by_default_but_a_refused_one_is_raised_as_it_is(waits):
    error = refusal(400)
    assert Run(retry=1).call(Model(error, "yes"), "q") == "yes"
    with pytest.raises(OSError, match="400") as raised:
        Run(retry=Retry(1, retry_if=is_transient)).call(Model(error, "yes"), "q")
    assert (raised.value, len(waits)) == (error, 1)


@pytest.mark.parametrize("empty", [None, "", " ", [], [""]])
def test_an_empty_reply_fails_unless_tolerated(empty):
    with pytest.raises(BadReplyError) as raised:
        Run().call(Model(empty), "q")
    assert raised.value.flaw == "empty"
    assert Run(tolerate=["empty"]).call(Model(empty), "q") == empty


def test_an_interrupt_is_neither_retried_nor_failed_over():
    model, spare = Model(["a", KeyboardInterrupt()]), Model("yes")
    with pytest.raises(KeyboardInterrupt):
        Run(retry=3, failover=Failover([spare])).call(model, "q")
    assert (len(model.asked), spare.asked, model.open) == (1, [], 0)


def test_retry_after_is_waited_for_even_if_a_decision_says_less(waits):
    retry = Retry(2, should_retry=lambda a: Decision(retry=bool(a.error), backoff=0.5))
    Run(retry=retry).call(Model(refusal(retry_after="7"), refusal(), "yes"), "q")
    assert waits == [7, 0.5]


def test_retry_after_in_each_form():
    assert retry_after(refusal(retry_after_ms="250", retry_after="9")) == 0.25
    assert 3000 < retry_after(refusal(Retry_After=formatdate(time.time() + 3600))) <= 3600
    assert [retry_after(refusal(retry_after=x)) for x in ("soon", "nan", "-1")] == [0, 0, 0]
    wrapper = RuntimeError()
    wrapper.__cause__ = refusal(retry_after="3")
    assert retry_after(wrapper) == 3


def test_a_wait_past_the_cap_or_the_deadline_is_never_cut_short(waits):
    model = Model(refusal(retry_after="61"), "yes")
    with pytest.raises(OSError, match="429"):
        Run(retry=3, failover=Failover(lambda _: model)).call(model, "q")
    late = Model(refusal(retry_after="50"), "yes")
    with pytest.raises(RetryExhaustedError, match="no time left"):
        Run(retry=Retry(3, deadline=40)).call(late, "q")
    assert (len(model.asked), len(late.asked), waits) == (1, 1, [])


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        *((refusal(status), True) for status in (408, 409, 429, 500, 529)),
        *((refusal(status), False) for status in (400, 401, 404)),
        (typed(refusal(429), "invalid_request_error"), True),
        (typed(refusal(500), "invalid_request_error"), False),
        (refusal(500, x_should_retry="false"), False),
        (ConnectionResetError(), True),
        (TypeError(), False),
        (BadReplyError("empty", ""), True),
        (BadReplyError("filtered", ""), False),
    ],
)
def test_is_transient(error, expected):
    assert is_transient(error) is expected


def test_the_decision_callback_sees_every_attempt_and_replaces_the_predicate(waits):
    seen, events, history = [], [], ["q"]
    decisions = [
        Decision(retry=True, options={"a": 1, "b": 1}, error=KeyError(), reason="rude"),
        Decision(retry=True, options={"b": 2}, input=["q", "hint"], backoff=3),
        Decision(retry=True),
    ]

    def decide(attempt):
        seen.append((attempt.number, attempt.output, type(attempt.error).__name__))
        return decisions.pop(0) if decisions else None

    model = Model(["bad"], ["part", OSError("reset")], "whole", "good")
    retry = Retry(3, should_retry=decide, retry_if=lambda _: False, backoff=float)
    run = Run(retry=retry, observer=events.append)
    assert run.call(model, history) == "good"
    assert seen == [
        (1, ["bad"], "NoneType"),
        (2, ["part"], "OSError"),
        (3, "whole", "NoneType"),
        (4, "good", "NoneType"),
    ]
    assert (waits, history) == ([1, 3, 3], ["q"])
    assert model.asked[-1] == (["q", "hint"], {"a": 1, "b": 2})
    notices = [(e.error.attempt, e.error.reason, e.error.text) for e in events if e.error]
    assert notices == [(0, "rude", "the reply was rejected: rude"), (1, None, "reset")]
    assert [each.data for each in events if each.kind == "reply"] == ["good"]
    run.call(model, "next")
    assert model.asked[-1] == ("next", {})


def test_a_decision_can_persist_its_input_rewrite_the_error_or_run_out(waits):
    history = ["long"]
    shorten = Decision(retry=True, input=["short"], persist=True)
    retry = Retry(1, should_retry=lambda attempt: shorten if attempt.error else None)
    Run(retry=retry).call(Model(OSError(), "yes"), history)
    assert history == ["short"]
    with pytest.raises(KeyError):
        Run(retry=Retry(1, should_retry=lambda _: Decision(error=KeyError()))).call(Model("a"), "q")
    with pytest.raises(RetryExhaustedError) as raised:
        Run(retry=Retry(1, should_retry=lambda _: Decision(retry=True))).call(Model("a"), "q")
    assert raised.value.last_error.flaw == "rejected"


def test_failover_wraps_retries_and_the_last_good_model_goes_first(waits):
    first, second, seen = Model(["part", OSError("down")]), Model("yes", "yes", OSError()), []

    def select(attempt):
        seen.append((attempt.number, attempt.input, attempt.output, type(attempt.error)))
        return Switch(second, "shorter") if attempt.model is first else None

    run = Run(retry=1, failover=Failover(select, max_failovers=5))
    assert (run.call(first, "q"), run.call(first, "again")) == ("yes", "yes")
    assert seen == [(1, "q", ["part"], RetryExhaustedError)]
    assert (len(first.asked), [each[0] for each in second.asked]) == (2, ["shorter", "again"])
    with pytest.raises(RetryExhaustedError):  # the selector has no model to give
        run.call(first, "third")


def test_failover_stops_at_its_limit_its_predicate_or_its_selectors_error():
    def broken():
        return [Model(OSError(name)) for name in "abc"]

    a, b, c = broken()
    with pytest.raises(OSError, match="c"):
        Run(failover=Failover([b, c])).call(a, "q")
    with pytest.raises(OSError, match="b"):
        Run(failover=Failover([b, c], max_failovers=1)).call(a, "q")
    only_if_silent = Failover([b], fail_over_if=lambda error, output: not output)
    with pytest.raises(OSError, match="midway"):
        Run(failover=only_if_silent).call(Model(["part", OSError("midway")]), "q")
    with pytest.raises(ZeroDivisionError):
        Run(failover=Failover(lambda _: 1 / 0)).call(a, "q")


def test_a_list_goes_back_to_the_first_model_when_its_stand_in_fails():
    first, spare = Model(OSError(), "back"), Model("spare", OSError())
    run = Run(failover=Failover([spare]))
    assert [run.call(first, "q") for _ in range(3)] == ["spare", "back", "back"]
    assert len(spare.asked) == 2


def test_a_stand_in_belongs_to_its_model_though_each_call_is_given_a_new_object():
    class Models:
        def down(self, input, timeout):
            asked.append(input)
            raise OSError

    asked, models, run = [], Models(), Run(failover=Failover([Model("spare")]))
    held = [models.down, models.down]
    assert ([run.call(each, "q") for each in held], asked) == (["spare"] * 2, ["q"])
    assert run.call(lambda input, timeout: 1 / 0, "q") == "spare"
    assert run.call(lambda input, timeout: "its own", "q") == "its own"


def test_a_later_call_does_not_go_back_to_a_model_before_its_retry_after():
    first, spare, last = Model(refusal(retry_after="3600")), Model("a", OSError()), Model("b")
    run = Run(failover=Failover([spare, last]))
    assert ([run.call(first, "q") for _ in range(2)], len(first.asked)) == (["a", "b"], 1)


def test_a_reply_that_is_yet_to_be_read_is_never_accepted():
    async def whole(input, timeout): ...

    async def stream(input, timeout):
        yield "a"

    for model in (whole, stream):
        with pytest.raises(TypeError, match="acall"):
            Run(retry=3).call(model, "q")
    run = Run(retry=Retry(1, backoff=lambda _: 0))
    assert asyncio.run(run.acall(Model(["a", OSError()], ["b"]), "q")) == ["b"]


@pytest.mark.parametrize("how", ["thread", "task", "run"])
def test_cancellation_interrupts_the_wait(how):
    model, waiting = Model(OSError()), threading.Event()
    run = Run(retry=Retry(3, backoff=lambda _: waiting.set() or 3600, deadline=9999))

    async def main():
        call = asyncio.to_thread(run.call, model, "q") if how == "thread" else run.acall(model, "q")
        task = asyncio.create_task(call)
        await asyncio.to_thread(waiting.wait, 120)
        task.cancel() if how == "task" else run.cancel()
        await asyncio.wait_for(task, 120)

    with pytest.raises(asyncio.CancelledError if how == "task" else RunCancelledError):
        asyncio.run(main())
    assert len(model.asked) == 1


def test_a_stream_that_never_ends_meets_the_timeout_and_is_closed():
    closed = []

    def trickle(input, timeout):
        try:
            while True:
                yield "."
        finally:
            closed.append("sync")

    async def stall(input, timeout):
        try:
            yield "."
            await asyncio.Event().wait()
        finally:
            closed.append("async")

    with pytest.raises(TimeoutError, match=r"did not finish within 0\.01 s"):
        Run(retry=Retry(timeout=0.01)).call(trickle, "q")
    with pytest.raises(TimeoutError, match=r"did not finish within 0\.01 s"):
        asyncio.run(Run(retry=Retry(timeout=0.01)).acall(stall, "q"))
    assert closed == ["sync", "async"]


def test_a_checkpoint_of_will_retry_keeps_only_text_and_attempt():
    notice = WillRetryError("reset", 1, OSError(threading.Lock()), reason=threading.Lock())
    copy = pickle.loads(pickle.dumps(notice))
    assert copy.checkpoint() == {"text": "reset", "attempt": 1}
    assert (copy.cause, copy.reason) == (None, None)


@pytest.mark.parametrize(
    "error",
    [
        BadReplyError("empty", "nothing"),
        RetryExhaustedError(OSError("down"), 3),
        RunFailedError("a: b"),
        InDoubtError("refund", "k", "crash"),
    ],
)
def test_errors_cross_between_processes(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy).keys() - {"args"}) == (
        type(error),
        str(error),
        vars(error).keys(),
    )


def test_the_first_releases_pickles_load_and_its_import_paths_lead_to_the_same_things():
    from shakeout.guard.effects import once

    from shakeout.guard.journal import Journal

    error = pickle.loads((ROOT / "tests/samples/guards/run-failed-1.pickle").read_bytes())
    assert (type(error), [str(each) for each in error.failures]) == (RunFailedError, ["a: down"])
    assert (once, Journal) == (shakeout.guard.once, shakeout.guard.Journal)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Run(retries=3), "did you mean `retry`"),
        (lambda: Run(retry=-1), "0 or more"),
        (lambda: Retry(timeout=None), "seconds above 0"),
        (lambda: Run(tolerate=["emty"]), "did you mean `empty`"),
        (lambda: Run(failover=["spare"]), "must be a Failover"),
        (lambda: Run(observer=asyncio.sleep), "`observer` is never awaited"),
        (lambda: Failover([], fail_over_if=asyncio.sleep), "cannot be async"),
        (lambda: Retry(retry_if=OSError), "`retry_if` must be a function"),
        (lambda: Retry(backoff=0.5), "`backoff` must be a function"),
        (lambda: Failover("spare"), "a list of models"),
        (lambda: Run(store="runs.db"), "needs an `id`"),
        (lambda: Run().client(object()), "openai or anthropic client"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()
