"""The classifier, the tracker, and a failure's meaning in each layer."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pydantic
import pytest
from mcp.types import CallToolResult, TextContent
from support import ROOT

from shakeout.base.errors import InputError
from shakeout.guard import (
    Journal,
    Run,
    RunCancelledError,
    RunFailedError,
    Tracker,
    failure_reason,
    once,
    repair_history,
    submission,
)


@dataclass
class Plain:
    ok: bool
    message: str = ""


class Typed(pydantic.BaseModel, extra="allow"):
    error: str | None = None


def mcp_result(is_error):
    return CallToolResult(content=[TextContent(type="text", text=" Sold out ")], is_error=is_error)


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ({"ok": False}, '{"ok": false}'),
        ({"success": False, "ok": True, "note": " n "}, "n"),
        ({"aborted": True, "success": True, "error": " ", "message": "m", "note": "n"}, "m"),
        ({"error": " e ", "message": "m"}, "e"),
        ({"error": "e", "ok": 1}, "e"),
        ({"error": {"code": 7}}, '{"error": {"code": 7}}'),
        ({"error": OSError("e")}, "e"),
        ({"ok": False, "at": 1j}, "{'ok': False, 'at': 1j}"),
        ({"denied": True, "ok": False, "note": "n"}, "n"),
        (ValueError(" v "), "v"),
        (ValueError(" "), "ValueError"),
        (Plain(False, "m"), "m"),
        (Plain(False), '{"ok": false, "message": ""}'),
        (Typed(error="e"), "e"),
        (Typed(success=False, note="n"), "n"),
        (mcp_result(True), "Sold out"),
        (mcp_result(True).model_dump(by_alias=True), "Sold out"),
        *(({"error": "e", key: True}, None) for key in ("ok", "success")),
        *(({"error": each}, None) for each in (" ", None, 5, False, {}, [])),
        *(({key: 0}, None) for key in ("ok", "success")),
        *(({key: 1}, None) for key in ("aborted", "isError")),
        *((each, None) for each in (None, [{"ok": False}], '{"ok": false}', 0, False)),
        *((each, None) for each in (Plain(True), Plain, Typed(), Typed, mcp_result(False))),
        ({"data": {"ok": False}}, None),
        ({"denied": True}, None),
    ],
)
def test_classifier(result, reason):
    assert failure_reason(result) == reason


def test_only_the_same_tools_success_clears_its_latest_failure():
    tracker = Tracker()
    for name, result in [("a", {"error": "1"}), ("b", OSError("2")), ("a", {"error": "3"})]:
        tracker.record(name, result)
    tracker.record("c", "fine")
    tracker.record("a", {"denied": True})
    assert tracker.report() == "a: 3; b: 2"
    tracker.record("a", None)
    assert tracker.snapshot() == [{"name": "b", "reason": "2"}]


def test_targets_fallbacks_and_waivers():
    tracker = Tracker(
        targets={"mail": "to", "text": lambda a: a["who"]}, fallbacks={"mail": "text"}
    )
    for who in ("ada", "bob", "cy", 7):
        tracker.record("mail", OSError("bounced"), {"to": who})
    tracker.record("mail", "sent", {"to": "ada"})
    tracker.record("text", "sent", {"who": "bob"})
    (waiver,) = tracker.waive("mail", "has left", target=7)
    assert (tracker.waivers, waiver.why, waiver.failure.target) == ([waiver], "has left", "7")
    copy = Tracker()
    copy.restore(json.loads(json.dumps(tracker.snapshot())))
    assert copy.report() == "mail[cy]: bounced"
    with pytest.raises(ValueError, match="needs a reason"):
        tracker.waive("mail", " ")


def test_restoring_replaces_and_bounds():
    tracker = Tracker()
    tracker.record("old", OSError())
    bad = [None, {"name": 1, "reason": "r"}, {"name": " ", "reason": "r"}, {"name": "n"}]
    bad += [{"name": "n", "reason": " "}, {"name": "n" * 257, "reason": "r"}]
    tracker.restore(
        bad + [{"name": f"t{n}".ljust(256, "x"), "reason": "r" * 5000} for n in range(99)]
    )
    assert [len(each.reason) for each in tracker.failures] == [4096] * (64 - len(bad))
    tracker.restore({"name": "a", "reason": "b"})
    assert tracker.failures == []


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "runs.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.mark.parametrize("sent_as_result", [False, True])
@pytest.mark.parametrize(
    ("tool", "returned", "reason"),
    [
        ("edit_item", {"ok": False, "error": "invalid easing: wobble"}, "invalid easing: wobble"),
        ("analyze_music", {"error": "the clip is unlinked"}, "the clip is unlinked"),
    ],
)
def test_a_business_failure_holds_at_every_layer(store, tool, returned, reason, sent_as_result):
    Run("job", store=store).expect("call_1", tool, {"item": "c1"})

    sent = submission("call_1", returned)
    assert sent == {"toolCallId": "call_1", "error": reason}

    events = []
    worker = Run("job", store=store, observer=events.append)
    outcome = worker.settle(
        {"toolCallId": "call_1", "result": returned} if sent_as_result else sent
    )
    assert [each.data.event() for each in events] == [
        {
            "type": "tool-result",
            "toolCallId": "call_1",
            "toolName": tool,
            "argsDigest": Run().record("other", None, '{ "item":"c1" }').args_digest,
            "error": reason,
        }
    ]
    assert json.loads(outcome.for_model()) == {"success": False, "error": reason}
    worker.pause()

    reloaded = Run("job", store=store)
    assert reloaded.settle({"toolCallId": "call_1", "result": {"ok": True}}).success is False
    assert [(each.kind, each.summary) for each in reloaded.ledger] == [("terminal_failure", reason)]
    assert reloaded.status == "paused"
    with pytest.raises(RunFailedError, match=f"^{tool}: {reason}$"):
        reloaded.finish("All done!")
    assert Run("job", store=store).status == "failed"
    assert Run("another job", store=store).ledger == []


def test_two_holders_of_a_run_see_each_others_failures_and_waivers(store):
    one, two = Run("job", store=store), Run("job", store=store)
    one.record("a", OSError("down"))
    two.record("b", OSError("down"))
    one.waive("b", "optional")
    with pytest.raises(RunFailedError, match=r"^a: down$"):
        two.finish()
    assert [each.why for each in two.tracker.waivers] == ["optional"]


def test_cancelling_discards_failures_and_an_unanswered_call_is_one(store):
    run = Run("job", store=store)
    run.expect("call_1", "refund")
    with pytest.raises(LookupError, match="not expecting"):
        run.settle({"toolCallId": "call_2", "result": 1})
    with pytest.raises(RunFailedError, match="refund: its result never came"):
        run.finish()
    run.cancel()
    reloaded = Run("job", store=store)
    assert (reloaded.status, reloaded.tracker.failures) == ("cancelled", [])


def test_a_tracked_tool_tells_the_model_and_the_block_is_the_gate():
    def divide(by):
        return 1 / by

    run = Run()
    assert run.tool(divide)(2) == 0.5
    with pytest.raises(RunFailedError, match="divide: division by zero"), run:
        assert json.loads(run.tool(divide)(by=0))["success"] is False


def test_cancelling_from_another_process_stops_the_next_tool_or_model_call(store):
    ran, one, two = [], Run("job", store=store), Run("job", store=store)
    Run("job", store=store).cancel()
    with pytest.raises(RunCancelledError):
        one.tool(ran.append)("tool")
    with pytest.raises(RunCancelledError):
        two.call(lambda input, timeout: ran.append(input), "model")
    assert ran == []


@pytest.mark.parametrize("how", ["aanswer", "tool"])
def test_a_tool_that_its_caller_gave_up_on_is_a_failure(how):
    async def refund():
        await asyncio.Event().wait()

    async def main():
        with Run() as run:
            work = run.tool(refund)() if how == "tool" else run.aanswer(chat_call("a"), [refund])
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(work, 0.001)

    with pytest.raises(RunFailedError, match="refund: the call was interrupted"):
        asyncio.run(main())


def test_work_that_never_ran_or_never_ended_is_no_success():
    def job():
        with run:
            yield

    run = Run()
    with pytest.raises(TypeError, match="async def"):
        run.tool(lambda: asyncio.sleep(0))()
    next(abandoned := job())
    abandoned.close()
    assert (run.ledger, run.status) == ([], "cancelled")


def test_keys_reach_neither_the_file_nor_the_model(tmp_path):
    key, path = "sk-abcdefghijklmnopqrstuvwx", tmp_path / "guard.db"
    run = Run("job", store=path)
    assert key not in run.record("a", OSError(f"bad key {key}"), {"token": key}).for_model()
    run.record("b", {"api_key": "hunter2hunter2"})

    @once(journal=path)
    def pay(password):
        raise OSError(f"refused {key}")

    with pytest.raises(OSError, match="refused"):
        pay("hunter2hunter2")
    written = b"".join(each.read_bytes() for each in tmp_path.iterdir())
    assert b"refused" in written
    assert key.encode() not in written
    assert b"hunter2" not in written


def test_the_first_format_still_opens_and_a_newer_one_is_refused(tmp_path):
    path = shutil.copy(ROOT / "tests/samples/guards/journal-1.db", tmp_path)

    @once(journal=path)
    def refund(order_id, amount_cents):
        raise AssertionError("it ran again")

    assert refund("1042", 4999) == {"ok": True, "refund": "re_1"}
    assert [each.arguments["order_id"] for each in Journal(path).in_doubt()] == ["1043"]
    run = Run("job-1", store=path)
    assert (run.status, run.tracker.report()) == ("paused", "edit_item: invalid easing")
    assert [each.why for each in run.tracker.waivers] == ["optional"]
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("update shakeout_guard set version = 2")
    with pytest.raises(InputError, match="format 2, from a newer Shakeout"):
        Run("job-1", store=path)


USER = {"role": "user", "content": "Hello?"}


def chat_call(id):
    return {"id": id, "type": "function", "function": {"name": "refund", "arguments": "{}"}}


def responses_call(id):
    return {"type": "function_call", "call_id": id, "name": "refund", "arguments": "{}"}


def block(id):
    return {"type": "tool_use", "id": id, "name": "refund", "input": {}}


@pytest.mark.parametrize("ending", [[], [USER]])
@pytest.mark.parametrize(
    ("path", "asked", "answered"),
    [
        (
            "/v1/chat/completions",
            [{"role": "assistant", "tool_calls": [chat_call("a"), chat_call("b")]}],
            {"role": "tool", "tool_call_id": "a", "content": "ok"},
        ),
        (
            "/v1/responses",
            [responses_call("a"), responses_call("b")],
            {"type": "function_call_output", "call_id": "a", "output": "ok"},
        ),
        (
            "/v1/messages",
            [{"role": "assistant", "content": [block("a"), block("b")]}],
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]},
        ),
    ],
)
def test_a_repaired_history_is_one_that_providers_accept(path, asked, answered, ending):
    from shakeout.wire.conversation import first_orphan
    from shakeout.wire.provider import Provider

    def orphan(history):
        body = {"model": "m", "max_tokens": 1, "messages": history, "input": history}
        request = Provider().dialect_for("POST", path).parse(json.dumps(body).encode(), path)
        return first_orphan(request.items, adjacent=True)

    for answers in ([], [answered]):
        history = [USER, *asked, *answers, *ending]
        repaired = repair_history(history)
        assert orphan(history) is not None
        assert orphan(repaired) is None
        assert str(repaired).count("may or may not have taken effect") == 2 - len(answers)
        assert repair_history(repaired) == repaired
