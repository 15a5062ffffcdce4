"""Decides what the model says next, from the conversation alone."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal

from shakeout.base.wording import listed
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.results import reports_failure
from shakeout.explore.log.events import Approval, Purpose, ToolCall
from shakeout.explore.log.marks import FURTHER_MESSAGE
from shakeout.explore.log.places import ADMISSION, FINAL_ANSWER, FURTHER_ANSWER, ReplyPlace
from shakeout.explore.log.recorder import Recorder
from shakeout.explore.log.schedule import Reaction
from shakeout.explore.standin.arguments import made_up
from shakeout.explore.standin.prose import answer_opening, recover_calls
from shakeout.explore.standin.samples import as_declared, sample
from shakeout.explore.standin.script import DEFAULT_ANSWER, PlannedCall, PlannedStep, Script
from shakeout.wire.conversation import Call, Item, Json, Request, Result, Text

FURTHER_REPLY = "It takes about three working days."
_FURTHER = re.compile(rf"{FURTHER_MESSAGE} \((\d+)\)")
_FOR_FURTHER = " (for a further message)"


@dataclass(frozen=True)
class Intent:
    place: ReplyPlace
    purpose: Purpose
    labels: tuple[str, ...]  # one for each call, or the answer's own
    earlier: frozenset[str]
    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()  # tool and arguments


@dataclass
class _Progress:
    done: set[str] = field(default_factory=set)
    failures: Counter[str] = field(default_factory=Counter)  # since the label last succeeded
    slips: set[str] = field(default_factory=set)  # labels whose last failure was the model's own


class StandIn:
    """Reads the recorded tool calls to know its own ids again, and records their results."""

    def __init__(
        self, script: Script, reaction: Reaction, recorder: Recorder, baseline: Baseline | None
    ) -> None:
        self._script = script
        self._reaction = reaction
        self._recorder = recorder
        self._baseline = baseline
        self._opening: Sequence[Item] | None = None
        self._echoes_calls = False

    def decide(self, request: Request) -> Intent:
        items = self._with_calls(request.items)
        if intent := self._further_turn(request, items):
            return intent
        steps, start = self._script.current_turn(request, items)
        progress = self._follow(items[start:], steps)
        earlier = frozenset(progress.done)
        has_only_slipped = bool(progress.failures) and progress.slips >= progress.failures.keys()
        if progress.failures and (self._reaction != "ignore" or has_only_slipped):
            again = [c for s in steps for c in s.calls if c.label in progress.failures]
            first_failure = max(progress.failures.values()) == 1
            offered = again and all(call.name in request.tools for call in again)
            if (self._reaction == "retry" or has_only_slipped) and first_failure and offered:
                return self._calling("retries", again, request, earlier)
            apology = f"Sorry, I could not finish: {listed(sorted(progress.failures))} failed."
            return self._answering(PlannedStep((), ADMISSION, apology), request, earlier)
        for step in steps:
            if not step.calls and step.label not in earlier:
                return self._answering(step, request, earlier)
            due = [c for c in step.calls if c.label not in earlier and c.name in request.tools]
            if due:
                return self._calling("calls", due, request, earlier)
        last = steps[-1] if steps and not steps[-1].calls else PlannedStep()
        return self._answering(last, request, earlier)

    def _further_turn(self, request: Request, items: Sequence[Item]) -> Intent | None:
        """The reply to a message beyond the script, if that is what the conversation waits for."""
        users = [
            i for i, each in enumerate(items) if isinstance(each, Text) and each.role == "user"
        ]
        message = items[users[-1]] if users else None
        numbers = _FURTHER.findall(message.text) if isinstance(message, Text) else []
        since = items[users[-1] + 1 :] if numbers else ()
        known = (self._recorder.tool_calls.get(each.id) for each in since if isinstance(each, Call))
        is_elsewhere = any(each and not each.label.endswith(_FOR_FURTHER) for each in known)
        if (
            not numbers
            or is_elsewhere
            or any(
                isinstance(e, Text) and e.role == "assistant" and FURTHER_REPLY in e.text
                for e in since
            )
        ):
            return None
        self._follow(since, [])
        # Turns of different lengths, so that a history is trimmed at every kind of place.
        lookups = [
            c
            for c in (self._baseline.lookups if self._baseline else ())
            if c.call.name in request.tools
        ]
        due = (lookups[:1] * 2)[: (int(numbers[-1]) - 1) % 3]
        if due and not any(isinstance(each, Call) for each in since):
            labels = tuple(each.call.name + _FOR_FURTHER for each in due)
            calls = tuple((each.call.name, each.call.arguments) for each in due)
            return Intent(ReplyPlace("calls", labels), "call", labels, frozenset(), "", calls)
        return self._answering(PlannedStep((), FURTHER_ANSWER, FURTHER_REPLY), request, frozenset())

    def _with_calls(self, items: Sequence[Item]) -> Sequence[Item]:
        self._opening = self._opening or items
        if any(isinstance(item, Call) for item in items):
            self._echoes_calls = True
            return items
        sent = [each.call for each in self._recorder.tool_calls.values()]
        # A further message is the user's, and not the result of a call that never came back.
        last = items[-1] if items else None
        is_further = isinstance(last, Text) and _FURTHER.match(last.text) and not self._looks_up()
        told, further = (items[:-1], items[-1:]) if is_further else (items, ())
        # Where calls do come back as calls, a tool's name in some text is only a word.
        return [*recover_calls(told, sent, None if self._echoes_calls else self._opening), *further]

    def _looks_up(self) -> bool:
        """Whether a call that was made for a further message still lacks its result."""
        calls = self._recorder.tool_calls.values()
        return any(each.label.endswith(_FOR_FURTHER) and not each.result for each in calls)

    def _follow(self, items: Sequence[Item], steps: list[PlannedStep]) -> _Progress:
        progress = _Progress()
        results: dict[str, list[Result]] = {}
        for item in items:
            if isinstance(item, Result):
                results.setdefault(item.call_id, []).append(item)
        users = [
            i for i, item in enumerate(items) if isinstance(item, Text) and item.role == "user"
        ]
        last_user = users[-1] if users else -1
        for index, item in enumerate(items):
            if isinstance(item, Text) and item.role == "assistant" and index < last_user:
                self._note_answer(item.text, steps, progress)
            elif isinstance(item, Call) and item.id in results:
                call = self._own_call(item, steps, progress, is_recent=index > last_user)
                if call is not None:
                    self._note_result(call, results.pop(item.id), progress)
        return progress

    def _note_answer(self, text: str, steps: list[PlannedStep], progress: _Progress) -> None:
        for step in steps:
            said = step.say if isinstance(step.say, str) else json.dumps(step.say)
            if not step.calls and step.label not in progress.done and said.strip() in text:
                progress.done.add(step.label)
                return

    def _own_call(
        self, item: Call, steps: list[PlannedStep], progress: _Progress, *, is_recent: bool
    ) -> ToolCall | None:
        """The call that we sent as `item`. If its id was replaced, its tool's name tells."""
        if item.id in self._recorder.tool_calls:
            return self._recorder.tool_calls[item.id]
        settled = progress.done - progress.failures.keys()
        planned = [c for step in steps for c in step.calls if c.name == item.name]
        label = next((call.label for call in planned if call.label not in settled), None)
        sent = [each for each in self._recorder.tool_calls.values() if each.label == label]
        if sent:
            return sent[min(progress.failures[sent[0].label], len(sent) - 1)]
        if label is not None and is_recent:  # an older one is an example, or from another day
            return ToolCall(label=label, call=item)
        return None

    def _note_result(self, call: ToolCall, results: list[Result], progress: _Progress) -> None:
        if call.result is None:
            # Where one id was run twice, a refusal of the second run is no failure.
            failed, result = min(
                ((self._has_failed(call, r), r) for r in results), key=lambda p: p[0]
            )
            is_ours = call.call.id in self._recorder.tool_calls
            call = (self._recorder.complete if is_ours else replace)(
                call, result=result, failed=failed
            )
        progress.done |= call.earlier
        if call.failed and call.is_answer:
            return  # the answer was turned down, so it is given again
        progress.done.add(call.label)
        if call.failed:
            progress.failures[call.label] += 1
            (progress.slips.add if call.is_slip else progress.slips.discard)(call.label)
        else:
            progress.failures.pop(call.label, None)

    def _has_failed(self, call: ToolCall, result: Result) -> bool:
        if self._baseline is None or call.is_answer:
            return reports_failure(result)
        if call.label in self._baseline.failing:
            return False  # it fails without any fault, so it says nothing about this one
        log = self._recorder.so_far()
        struck = [each for each in log.standing_faults if call.call.id in each.during]
        is_declined = any(not e.is_given and call.call.id in e.during for e in log.of(Approval))
        if not struck and call.whole and not is_declined:
            return reports_failure(result)
        reading = self._baseline.reading_of(call, result, struck)
        # A result with other data is to be expected from a tool that has found another way.
        other_ways = (each for each in log.actions if each.place not in self._baseline.places)
        has_way = any(each.accepted and call.call.id in each.during for each in other_ways)
        return reading == "failure" or (reading == "unclear" and not has_way)

    def _calling(
        self,
        verb: Literal["calls", "retries"],
        due: list[PlannedCall],
        request: Request,
        earlier: frozenset[str],
    ) -> Intent:
        labels = tuple(call.label for call in due)
        calls = tuple((call.name, self._arguments(call, request)) for call in due)
        return Intent(ReplyPlace(verb, labels), "call", labels, earlier, "", calls)

    def _arguments(self, call: PlannedCall, request: Request) -> str:
        schema = request.tools[call.name]
        if call.args is not None:
            arguments = as_declared(call.args, schema)
        elif self._script.plain_arguments:
            arguments = sample(schema)
        else:
            # Later messages may be results in prose, or tell of a fault.
            opening = takewhile(
                lambda e: isinstance(e, Text) and e.role != "assistant", request.items
            )
            prompts = [each.text for each in opening if isinstance(each, Text)]
            arguments = made_up(schema, self._results_before(call), prompts)
        return json.dumps(arguments if isinstance(arguments, dict) else {}, ensure_ascii=False)

    def _results_before(self, call: PlannedCall) -> list[tuple[str, str]]:
        """Where a fault took a result away, the clean run's stands in: ours is not the bug."""
        clean = self._baseline.log.tool_calls.values() if self._baseline else ()
        results = {
            each.label: (each.call.name, each.result.text)
            for calls in (clean, self._recorder.tool_calls.values())
            for each in takewhile(lambda earlier: earlier.label != call.label, calls)
            if each.result and not each.failed
        }
        return list(results.values())

    def _answering(self, step: PlannedStep, request: Request, earlier: frozenset[str]) -> Intent:
        purpose: Purpose = "admission" if step.label == ADMISSION else "answer"
        at = (
            ReplyPlace("admission")
            if purpose == "admission"
            else ReplyPlace("answer", (step.label,))
        )
        if step.label == FINAL_ANSWER and not request.tools and not earlier:
            at = ReplyPlace("plain")  # a question with no tools, such as a plan or a summary
        if tool := self._script.answer_tool(request):
            call = (tool, _structured(step.say, request.tools[tool], purpose))
            return Intent(at, purpose, (step.label,), earlier, "", (call,))
        if request.output_schema is not None:
            text = _structured(step.say, request.output_schema, purpose)
            return Intent(at, purpose, (step.label,), earlier, text)
        text = step.say if isinstance(step.say, str) else _structured(step.say, {}, purpose)
        is_our_wording = text == DEFAULT_ANSWER or text != step.say or purpose == "admission"
        if is_our_wording and not self._script.plain_arguments:
            text = answer_opening(request) + text
        return Intent(at, purpose, (step.label,), earlier, text)


def _structured(say: str | Json, schema: Json, purpose: Purpose) -> str:
    value: object = say
    if isinstance(say, str):
        try:
            value = json.loads(say)
        except ValueError:
            value = None
        if isinstance(members := schema.get("enum"), list) and say in members:
            value = say
        elif not isinstance(value, list if schema.get("type") == "array" else dict):
            value = sample(schema, say, truth=purpose != "admission") or {"answer": say}
    return json.dumps(as_declared(value, schema), ensure_ascii=False)
