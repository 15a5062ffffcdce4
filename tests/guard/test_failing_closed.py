"""Only a known good ending is a finish, and only a known success is stored as one."""

import json
import sqlite3
import time
import typing
from contextlib import closing, contextmanager

import psycopg
import pytest
from guarded_agents import ALL_KITS, PydanticAI, Served, either_way
from scripted_model import calls, says, scripted_model

from shakeout.base.errors import InputError
from shakeout.guard import (
    BadReplyError,
    InDoubtError,
    Journal,
    Retry,
    Run,
    RunFailedError,
    failure_reason,
    is_transient,
    once,
)
from shakeout.guard.adapters.hooks import require_hooks
from shakeout.guard.core.endings import ending_of
from shakeout.guard.core.replies import failure

pytestmark = pytest.mark.xdist_group("guard")
KITS = [kit for kit in ALL_KITS if "async" not in kit.name]
AT_ONCE = Retry(2, backoff=lambda _: 0)


def literals(kind):
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return [word for each in typing.get_args(kind) for word in literals(each)]


def test_every_ending_that_an_installed_sdk_lists_is_classified():
    import anthropic.types.beta
    import botocore.session
    import pydantic_ai.messages
    from google.genai import types as gemini
    from openai.types.chat.chat_completion import Choice
    from openai.types.responses.response import IncompleteDetails, ResponseStatus

    bedrock = botocore.session.get_session().get_service_model("bedrock-runtime")
    for words in (
        literals(Choice.model_fields["finish_reason"].annotation),
        literals(IncompleteDetails.model_fields["reason"].annotation),
        literals(ResponseStatus),
        literals(anthropic.types.StopReason),
        literals(anthropic.types.beta.BetaStopReason),
        literals(pydantic_ai.messages.FinishReason),
        [each.value for each in (*gemini.FinishReason, *gemini.BlockedReason)],
        bedrock.shape_for("StopReason").enum,
    ):
        assert words
        assert [word for word in words if ending_of(word) is None] == []


def test_of_the_errors_that_responses_lists_only_the_passing_ones_are_retried():
    from openai.types.responses import ResponseError

    codes = literals(ResponseError.model_fields["code"].annotation)
    assert {code for code in codes if is_transient(failure({"code": code}))} == {
        "server_error",
        "rate_limit_exceeded",
        "vector_store_timeout",
        "failed_to_download_image",
    }


@contextmanager
def ending_as(answer, **fields):
    """A provider whose reply has these fields, wherever its dialect gives them a last value."""

    def change(value):
        if isinstance(value, list):
            return [change(each) for each in value]
        if not isinstance(value, dict):
            return value
        value = {key: change(each) for key, each in value.items()}
        if value.get("object") == "response" and value["status"] == "completed":
            value |= fields.get("response", {})
        if value.get("type") == "response.completed":
            value["type"] = f"response.{value['response']['status']}"
        return value | {
            k: fields["reason"] for k in ("finish_reason", "stop_reason") if value.get(k)
        }

    def rewrite(body):
        if not isinstance(body, bytes):
            return change(body)
        lines = body.decode().split("\n")
        return "\n".join(
            "data: " + json.dumps(change(json.loads(line[6:])))
            if line.startswith("data: {")
            else line
            for line in lines
        ).encode()

    with scripted_model(lambda _: answer, rewrite) as model:
        yield Served(model.url, model.requests)


@pytest.mark.parametrize("kit", KITS, ids=repr)
@either_way
def test_no_tool_runs_and_no_text_passes_under_a_bad_or_new_ending(kit, stream):
    def refund(cents: int) -> str:
        """Refund."""
        pytest.fail("the tool ran")

    for answer, reason in [
        (calls("refund", {"cents": 49}), "schema_enforcement_failed"),
        (calls("refund", {"cents": 49}), "refusal"),
        (says("Your refund of $4"), "server_timeout"),
        (says("Your refund of $4"), "new_this_year"),
    ]:
        response = {"status": "incomplete", "incomplete_details": {"reason": reason}}
        with (
            ending_as(answer, reason=reason, response=response) as source,
            pytest.raises(Exception, match=f"{reason}|refused|`incomplete`|`error`"),
        ):
            kit.run(source, tools=[refund], stream=stream, tolerate=["refused"] * bool(answer.text))


@pytest.mark.parametrize("kit", [kit for kit in KITS if kit.api == "chat"], ids=repr)
def test_a_vendor_need_not_say_why_a_whole_reply_ended_but_a_stream_must(kit):
    with ending_as(says("Done."), reason=None) as source:
        assert kit.run(source) == "Done."
        with pytest.raises(BadReplyError, match="without a finish reason"):
            kit.run(source, stream=True)


@pytest.mark.parametrize("kit", [kit for kit in KITS if kit.api == "responses"], ids=repr)
@either_way
def test_an_error_inside_a_reply_keeps_its_code(kit, stream):
    for code, requests in [
        ("insufficient_quota", 1),
        ("context_length_exceeded", 1),
        ("invalid_prompt", 1),
        ("server_error", 3),
    ]:
        failed = {"status": "failed", "error": {"code": code, "message": "No."}}
        with (
            ending_as(says("Your"), response=failed) as source,
            pytest.raises(Exception, match=r"\w"),
        ):
            kit.run(source, stream=stream, retry=AT_ONCE)
        assert (code, len(source.requests)) == (code, requests)


@pytest.mark.parametrize("kit", [kit for kit in KITS if kit.api == "messages"], ids=repr)
def test_an_error_event_of_messages_keeps_its_type(kit):
    for kind, requests in [("billing_error", 1), ("overloaded_error", 3)]:
        error = json.dumps({"type": "error", "error": {"type": kind, "message": "No."}})
        event = f"event: error\ndata: {error}\n\n".encode()
        with (
            scripted_model(lambda _: says("Your"), lambda _, event=event: event) as model,
            pytest.raises(Exception, match=kind),
        ):
            kit.run(Served(model.url), stream=True, retry=AT_ONCE)
        assert len(model.requests) == requests


@either_way
def test_geminis_other_is_no_finish(stream):
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    def other(body):
        if isinstance(body, bytes):
            return body.replace(b'"STOP"', b'"OTHER"')
        return json.loads(json.dumps(body).replace('"STOP"', '"OTHER"'))

    with scripted_model(lambda _: says("Your refund of $4"), other) as model:
        gemini = GoogleModel("test", provider=GoogleProvider(api_key="x", base_url=model.url))
        kit = PydanticAI("gemini", model=lambda _: gemini)
        with pytest.raises(BadReplyError, match="ended as `other`"):
            kit.run(None, stream=stream)


def test_an_adapter_that_cannot_hook_its_framework_says_so():
    from pydantic_ai.capabilities import AbstractCapability

    with pytest.raises(ImportError, match=r"pydantic-ai-slim \d.*no AbstractCapability.wrap_all"):
        require_hooks("pydantic-ai-slim", "2.82", {AbstractCapability: "for_run wrap_all"})


@pytest.mark.parametrize(
    ("result", "for_a_read", "for_an_act"),
    [
        ({"status": "error", "message": "declined"}, "declined", "declined"),
        ({"error": True, "message": "declined"}, "declined", "declined"),
        ({"error": ["no card", {"message": "no name"}]}, "no card; no name", "no card; no name"),
        ({"errors": [{"message": "denied"}], "data": {"refund": None}}, "denied", "denied"),
        ({"status": "FAILED", "message": "declined"}, None, "declined"),
        ({"errors": [{"message": "one field"}], "data": {"order": {"id": 1}}}, None, None),
        ({"file": "a.py", "errors": ["line 3"]}, None, None),
        ({"ok": True, "status": "failed"}, None, None),
        ({"error": [], "errors": [], "status": "cancelled"}, None, None),
    ],
)
def test_shapes_of_failure(result, for_a_read, for_an_act):
    assert (failure_reason(result), failure_reason(result, acts=True)) == (for_a_read, for_an_act)


def test_a_read_may_report_another_jobs_failure_but_not_hide_its_own():
    run = Run(failed_if={"job": lambda result: result["id"] is None and "no such job"})
    assert run.record("job", {"id": 1, "status": "error"}).success
    assert run.record("job", {"id": None}).summary == "no such job"
    assert "KeyError" in run.record("job", {}).summary
    run.expect("c", "job")
    assert run.settle({"toolCallId": "c", "error": "offline"}).summary == "offline"


@pytest.mark.parametrize("kit", [kit for kit in KITS if kit.api == "chat"], ids=repr)
def test_a_declined_payment_is_not_stored_as_done_and_fails_the_run(kit, tmp_path):
    @once(journal=tmp_path / "j.db")
    def pay() -> dict:
        """Pay."""
        return {"status": "failed", "message": "declined"}

    answers = iter([calls("pay", {}), says("Paid.")])
    with scripted_model(lambda _: next(answers)) as model, pytest.raises(RunFailedError) as raised:
        kit.run(Served(model.url), tools=[pay])
    assert str(raised.value) == "pay: declined"
    assert [each.detail for each in Journal(tmp_path / "j.db").in_doubt()] == ["declined"]


def test_a_key_is_trusted_for_its_lifetime_from_the_first_try(tmp_path):
    tries = []

    def pay():
        tries.append(1)
        raise TimeoutError

    def after(hours, **options):
        with closing(sqlite3.connect(tmp_path / "j.db")) as db, db:
            db.execute("update shakeout_effects set changed_at = changed_at - ?", [hours * 3600])
        once(pay, journal=tmp_path / "j.db", idempotent=True, **options)()

    Journal(tmp_path / "j.db").in_doubt()
    for hours in (0, 20):
        with pytest.raises(TimeoutError):
            after(hours)
    with pytest.raises(InDoubtError, match=r"first tried 40h.*forgotten the key"):
        after(20)
    with pytest.raises(TimeoutError):
        after(0, key_lifetime=7 * 86400)
    assert len(tries) == 3


def test_both_stores_serve_a_role_that_may_create_nothing_and_whose_idle_sessions_end(postgres):
    from shakeout.goals import Runtime

    owner = postgres.new_database()
    role = owner.rpartition("/")[2]
    app = owner.replace("//me@", f"//{role}@")

    def slow():
        time.sleep(0.4)
        return [each.tool for each in Journal(owner).in_doubt()]  # empty while it has its lock

    with psycopg.connect(owner, autocommit=True) as db:
        db.execute(f"create role {role} login; revoke create on schema public from public")
        with pytest.raises(InputError, match="a role that may create tables"):
            Journal(app).in_doubt()
        Journal(owner).in_doubt()
        Runtime(owner).close()
        db.execute(f"grant all on all tables in schema public to {role}")
        db.execute("update shakeout_goals_version set version_num = '0001'")  # it must migrate too
        with Runtime(app) as runtime:
            assert db.execute("table shakeout_goals_version").fetchall() != [("0001",)]
            runtime.submit({"id": "g", "works": [{"id": "w", "command": "true"}]})
            end = "select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = %s"
            assert db.execute(end, [role]).fetchall()
            assert runtime.status("g")["status"] == "running"
        db.execute(f"alter role {role} set idle_session_timeout = 250")
    assert once(slow, journal=app)() == []
