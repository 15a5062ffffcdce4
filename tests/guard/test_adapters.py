"""What every adapter must do, on every API, against a provider on loopback."""

import json
import socket
from dataclasses import dataclass, replace

import pytest
from guarded_agents import Served, chat_kits, either_way, every_kit, provider
from scripted_model import Cut, Refusal, calls, says, scripted_model

from shakeout.guard import (
    Decision,
    Failover,
    Retry,
    RetryExhaustedError,
    RunFailedError,
    current_run,
)
from shakeout.guard.testing import FailingStream, InputRecorder
from shakeout.wire.conversation import Result

pytestmark = pytest.mark.xdist_group("guard")
AT_ONCE = Retry(1, backoff=lambda _: 0)


def results_in(request):
    return [each for each in request.items if isinstance(each, Result)]


@every_kit
@either_way
def test_only_a_clean_reply_reaches_tools_and_history(kit, stream):
    refunds = []

    def refund(cents: int) -> str:
        """Refund."""
        refunds.append(cents)
        return "refunded"

    good = calls("refund", {"cents": 4999})
    bad = [
        says(""),
        replace(good, calls=good.calls * 2),
        replace(calls("refund", '{"cents": 49'), out_of_tokens=True),
        replace(says("BROKEN"), out_of_tokens=True),
    ]
    if stream:
        bad += [Cut(calls("refund", '{"cents": 49')), Cut(says("BROKEN"))]
    if stream or kit.api != "messages":  # a whole reply of Messages holds arguments as an object
        bad += [calls("refund", '{"cents": 49')]
    retry = Retry(len(bad), backoff=lambda _: 0)
    with provider(*bad, replace(good, text="One moment."), says("Done.")) as source:
        assert kit.run(source, tools=[refund], stream=stream, retry=retry) == "Done."
    assert (refunds, len(source.requests)) == ([4999], len(bad) + 2)
    assert "BROKEN" not in str(source.requests[-1].items)
    assert len(results_in(source.requests[-1])) == 1


@every_kit
def test_our_retries_do_not_multiply_with_the_sdks(kit):
    with provider(then=500) as source, pytest.raises(RetryExhaustedError):
        kit.run(source, retry=AT_ONCE)
    assert len(source.requests) == 2


@every_kit
def test_a_long_retry_after_fails_over_at_once_and_the_run_stays_there(kit):
    def ping() -> str:
        """Ping."""
        return "pong"

    with provider(Refusal(429, 3600), calls("ping", {}), says("Done.")) as source:
        failover = Failover([kit.model(source, "spare")])
        assert kit.run(source, tools=[ping], retry=3, failover=failover) == "Done."
    assert [each.model for each in source.requests] == ["test", "spare", "spare"]


@chat_kits
@either_way
def test_a_silent_model_meets_the_timeout(kit, stream):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source = Served(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(Exception, match=r"(?i)timed out|did not finish within"):
            kit.run(source, stream=stream, retry=Retry(timeout=0.1))


@chat_kits
def test_without_configuration_nothing_is_retried(kit):
    model = FailingStream(at=None)
    with pytest.raises(Exception, match="failed on call 1") as raised:
        kit.run(model)
    assert (model.calls, raised.value.status_code) == (1, 500)


@chat_kits
def test_an_observer_that_raises_cancels_the_stream(kit):
    def observer(event):
        if event.text == "two ":
            raise LookupError("seen enough")

    model = InputRecorder()
    with pytest.raises(LookupError, match="seen enough"):
        kit.run(model, stream=True, retry=3, observer=observer)
    assert (model.calls, model.open_streams) == (1, 0)


@chat_kits
@pytest.mark.parametrize("persist", [False, True])
def test_a_decision_changes_later_attempts_and_persists_only_if_asked(kit, persist):
    def ping() -> str:
        """Ping."""
        return "pong"

    def should_retry(attempt):
        if attempt.text == "No.":
            new, options = kit.prompt("Please go."), {"temperature": 0.5}
            return Decision(retry=True, input=new, persist=persist, options=options)
        return None

    retry = replace(AT_ONCE, should_retry=should_retry)
    with provider(says("No."), calls("ping", {}), says("Done.")) as source:
        assert kit.run(source, tools=[ping], retry=retry) == "Done."
    prompts = [each.items[0].text for each in source.requests]
    assert prompts == ["Go.", "Please go.", "Please go." if persist else "Go."]
    assert [each.body.get("temperature") for each in source.requests] == [None, 0.5, None]
    assert len(results_in(source.requests[-1])) == 1


@dataclass
class Analysis:
    success: bool
    note: str


@every_kit
@either_way
def test_business_failures_fail_the_run_whatever_the_model_claims(kit, stream):
    ran, events = [], []

    def edit_item(easing: str) -> dict:
        """Edit."""
        ran.append("edit_item")
        return {"ok": False, "error": f"invalid easing: {easing}", "valid": ["linear"]}

    def analyze_music(clip: str) -> Analysis:
        """Analyze."""
        ran.append("analyze_music")
        return Analysis(False, "the clip is not linked to any audio")

    answers = (calls("edit_item", {"easing": "wobble"}), calls("analyze_music", {"clip": "c1"}))
    options = {"tools": [edit_item, analyze_music], "retry": 3, "observer": events.append}
    with (
        provider(*answers, says("All done!")) as source,
        pytest.raises(RunFailedError) as raised,
    ):
        kit.run(source, stream=stream, **options)
    assert str(raised.value) == (
        "edit_item: invalid easing: wobble; analyze_music: the clip is not linked to any audio"
    )
    assert ran == ["edit_item", "analyze_music"]
    assert [e.data.kind for e in events if e.kind == "tool-result"] == ["terminal_failure"] * 2
    told = results_in(source.requests[-1])
    for result in told:
        said = json.loads(result.text)
        # Where the API has no flag for a failure, pydantic-ai wraps it in {"error": ...}.
        assert (json.loads(said["error"]) if len(said) == 1 else said)["success"] is False
        assert result.is_error == (kit.api == "messages")
    assert "linear" in told[0].text


@chat_kits
def test_failures_resolve_by_success_fallback_or_waiver(kit):
    def send(to: str) -> str:
        """Send."""
        if to == "nobody":
            raise ValueError("no such address")
        return '{"ok": false}'  # text, so no failure

    def text_message() -> str:
        """Text."""
        return "sent"

    def give_up() -> str:
        """Give up."""
        current_run().waive("send", "the customer has no address")
        return "noted"

    def run(*more, **options):
        with provider(calls("send", {"to": "nobody"}), *more, says("Done.")) as source:
            return kit.run(source, tools=[send, text_message, give_up], **options)

    again, other = calls("send", {"to": "ada"}), calls("text_message", {})
    assert run(again) == run(calls("give_up", {})) == "Done."
    assert run(other, fallbacks={"send": "text_message"}) == "Done."
    with pytest.raises(RunFailedError, match=r"(?m)^send: no such address$"):
        run(other)
    with pytest.raises(RunFailedError, match=r"(?m)^send\[nobody\]: no such address$"):
        run(again, targets={"send": "to"})
    with pytest.raises(RunFailedError, match=r'(?m)^send: \{"ok": false\}$'):
        run(again, json_text=True)


@chat_kits
def test_a_looping_model_is_stopped(kit):
    def ping() -> str:
        """Ping."""
        return "pong"

    with scripted_model(lambda _: calls("ping", {})) as model:
        with pytest.raises(RunFailedError, match="after 3 turns"):
            kit.run(Served(model.url), tools=[ping], max_turns=3)
        assert len(model.requests) == 3
