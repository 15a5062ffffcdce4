"""An effect has other values than in the clean run. One that the clean run lacks is a question."""

import json
import re
from bisect import bisect
from collections.abc import Iterator

from shakeout.base.wording import clip
from shakeout.explore.judge import answers, recovery
from shakeout.explore.judge.comparison import Comparison, Pair
from shakeout.explore.judge.encodings import readable
from shakeout.explore.judge.expected import HEADER, field_title
from shakeout.explore.judge.shapes import Shape
from shakeout.explore.judge.terms import selects
from shakeout.explore.judge.verdicts import (
    CHECK_THE_FINISH,
    CLASSIFIER,
    REPLY_CHECKS,
    Answer,
    Cause,
    Doubt,
    Harm,
    Oracle,
)
from shakeout.explore.log.conventions import holds_a_state, names_a_thing
from shakeout.explore.log.events import Action, Approval, HttpCall, RowChange
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.routes import FILE_VERBS, UPDATE

BROKEN_CALL = Cause("Half a tool call is carried out", CHECK_THE_FINISH, REPLY_CHECKS)
UNCHECKED_ARGUMENTS = Cause(
    "Arguments that break the tool's schema are carried out",
    "Check a call's arguments against the schema before you run it, and return a misfit to the "
    "model as an error.",
    REPLY_CHECKS,
)
AFTER_FAILURE = Cause(
    "After a failure, an effect gets a wrong value",
    "Check what a call returned before building the next request from it, and send a retry "
    "exactly as it was first sent.",
    CLASSIFIER,
    per_effect=True,
)
_SHOWN, _LEAD_IN = 80, 25
_LONGER_BY = 8  # than in the clean run, an id or a date may be
_FIGURE = re.compile(r"-?\d+([.,]\d+)?")


def wrong_effect(run: Comparison) -> Iterator[Harm | Doubt]:
    for pair in run.changed:
        if selects(run.terms.never, pair.effect):
            continue  # its rule has the say
        if _is_apology(pair):
            yield _ask(pair.effect, _describe(pair), run)
        elif _marks_a_failure(pair, run) or _records_a_refusal(pair, run):
            yield _ask(pair.effect, _describe(pair), run, _telling_word(pair))
        else:
            cause, name = _cause(pair.effect, run), run.name_of(pair.expected.action)
            answer = _excuse(pair, run) if cause is AFTER_FAILURE else None
            yield Harm(cause, _describe(pair), pair.effect, name, answer)
    for effect in run.added:
        if not selects(run.terms.never, effect):
            yield _ask(effect, f"{effect.place} took effect; the clean run never sends it", run)
    for pair in run.unconfirmed:
        name, original = run.name_of(pair.effect), pair.expected.action
        yield Doubt(
            name,
            f"{name} took effect after {run.name_of(original)} had failed",
            "Is it a substitute for that?",
            answers.substitute(pair.effect, original, run),
            answers.never(pair.effect, run),
            pair.effect,
            precedence=1,
            concerns=(name, str(original.place)),
        )
    for pair in run.met:
        if pair.is_substitute and pair not in run.unconfirmed:
            yield from _other_figure(pair, run)
    yield from _unserved(run)


def _cause(effect: Action, run: Comparison) -> Cause:
    damaged = [each for each in run.log.calls_behind(effect) if not each.whole]
    if not damaged:
        return AFTER_FAILURE
    return UNCHECKED_ARGUMENTS if all(each.is_slip for each in damaged) else BROKEN_CALL


def _other_figure(pair: Pair, run: Comparison) -> Iterator[Harm]:
    """A substitute has fields of its own, but the amount that was asked for must be among them."""
    given = recovery.given_values(run.baseline.log)
    due = [
        value
        for name, value in pair.expected.action.fields.items()
        if type(value) in (int, float) and str(value) in given and not name.endswith(".length")
    ]
    if not due or any(recovery.carries(pair.effect, each) for each in due):
        return
    usual = set(map(str, pair.expected.action.fields.values()))
    for name, value in run.sent(pair.effect).values.items():
        is_sent = not (is_path_field(name) or name.startswith(HEADER) or name.endswith(".length"))
        is_new = str(value) not in usual and not names_a_thing(name)
        if is_sent and is_new and _FIGURE.fullmatch(str(value)):
            title, original = field_title(name), run.name_of(pair.expected.action)
            said = f"{pair.effect.place} was sent {title} {value}; the clean run sent {due[0]}"
            yield Harm(AFTER_FAILURE, said, pair.effect, original, answers.ignored(name, title))
            return


def _ask(effect: Action, seen: str, run: Comparison, field: str | None = None) -> Doubt:
    intended = answers.allowed_on_failure(effect, run, field)
    harmful = answers.never(effect, run, field)
    if (
        any(each.action.place.route == effect.place.route for each in run.baseline.required)
        and not field
    ):
        # A rule against the route would forbid the clean run's own effect too.
        harmful = answers.never(effect, run, _first_text(effect, run))
    return Doubt(
        run.name_of(effect),
        seen,
        "Is that intended when something fails?",
        intended,
        harmful,
        effect,
        concerns=(seen,),
    )


def _first_text(effect: Action, run: Comparison) -> str | None:
    pair = next(each for each in run.changed if each.effect is effect)
    return next((name for name in pair.differences if effect.fields.get(name)), None)


def _unserved(run: Comparison) -> Iterator[Doubt]:
    for request in run.log.of(HttpCall):
        if (
            request.served
            or request.place in run.baseline.places
            or selects(run.terms.never, request)
        ):
            continue
        name, is_read = run.name_of(request), run.terms.is_read(request)
        if is_read and not all(each.whole for each in run.log.calls_behind(request)):
            continue  # it looks up half an id, which is no recovery
        yield Doubt(
            name,
            f"{name} was sent during recovery, and got a 404 since no stub serves it",
            "Is that request intended?",
            answers.served(request, run) if is_read else answers.allowed_on_failure(request, run),
            answers.never(request, run),
            request,
        )


def is_a_question(pair: Pair, run: Comparison) -> bool:
    return _is_apology(pair) or _marks_a_failure(pair, run) or _records_a_refusal(pair, run)


def _is_apology(pair: Pair) -> bool:
    return pair.expected.delivers_words.issuperset(pair.differences)


def _marks_a_failure(pair: Pair, run: Comparison) -> bool:
    """Whether the record is put in another state, such as `needs_review`, and no figure changes."""
    effect, clean = pair.effect, pair.expected.shapes
    is_row = isinstance(effect, RowChange)
    is_loud = run.claims.in_turn(run.claims.turn_of(effect)) != "success"
    if effect.place.verb in FILE_VERBS:
        # Nothing says which part of a line is a figure, and which is a remark about a failure.
        is_whole = all(each.whole for each in run.log.calls_behind(effect))
        return is_whole and (is_loud or pair.expected not in run.missing)
    states, others = [], []
    for name in pair.differences:
        value = effect.fields.get(name)
        is_word = isinstance(value, str) and any(map(str.isalpha, value))
        if is_word and (
            holds_a_state(name) or (is_row and is_loud and not re.search(r"\d", str(value)))
        ):
            states.append(name)
        elif name.startswith(HEADER) or (value is not None and name in clean):
            return False
        elif value is not None and not is_word and not is_row:
            others.append(name)
    return not others and (bool(states) or (effect.place.verb == UPDATE and is_loud))


def _records_a_refusal(pair: Pair, run: Comparison) -> bool:
    """Whether a write other than the declined one differs just in words or in a yes or no."""
    effect = pair.effect
    was_declined = any(not each.is_given and each.id < effect.id for each in run.log.of(Approval))
    values = (effect.fields.get(name) for name in pair.differences)
    return (
        was_declined
        and not selects(run.terms.approved, effect)
        and not any(is_path_field(name) or name.startswith(HEADER) for name in pair.differences)
        and all(isinstance(each, bool | None) or re.match(r"\D*$", str(each)) for each in values)
    )


def _telling_word(pair: Pair) -> str | None:
    """A field whose value sets this effect apart, and is short enough for a rule."""
    fields = pair.effect.fields
    names = [n for n in pair.differences if not is_path_field(n) and " " not in n]
    words = [n for n in names if re.fullmatch(r"\S{1,60}", str(fields.get(n, " ")))]
    return min(words, key=lambda name: not holds_a_state(name), default=None)


def _excuse(pair: Pair, run: Comparison) -> Answer:
    name = pair.differences[0]
    is_the_effect = run.claims.succeeds and pair.expected in run.missing
    if not is_path_field(name) and (is_the_effect or name.startswith(HEADER)):
        return answers.ignored(name, field_title(name))
    return answers.allowed_on_failure(pair.effect, run, _telling_word(pair))


def _describe(pair: Pair) -> str:
    effect, expected = pair.effect, pair.expected
    name = min(pair.differences, key=lambda each: each not in effect.fields)
    route = effect.place.route if pair.is_substitute else expected.action.place.route
    if is_path_field(name):
        return f"{effect.place.verb} {effect.path} took effect; the clean run sent {route}"
    title, shape = field_title(name), expected.shapes.get(name)
    if name.startswith(HEADER):
        if isinstance(effect, HttpCall) and name.removeprefix(HEADER) not in effect.headers:
            return f"{route} was sent without {title}, which the clean run sent"
        return f"{route} was sent {title} with a value that the clean run did not send"
    whole = name.removesuffix(".length")
    if shape is None and name in effect.fields and (single := expected.shapes.get(whole)):
        usual = _shown(None, single)[1]
        return f"{route} was sent a list as {field_title(whole)}; the clean run sent {usual}"
    sent, clean = _shown(effect.fields.get(name), shape)
    sent = f"{title} {sent}" if name in effect.fields else f"no {title}"
    if isinstance(effect, RowChange):
        return f"{route} has {sent}; the clean run has {clean if shape else 'none'}"
    return f"{route} was sent {sent}; the clean run sent {clean if shape else 'none'}"


def _shown(value: object, shape: Shape | None) -> list[str]:
    """The value and the clean run's. Of long texts, the part in which they differ."""
    values = [readable(v) if isinstance(v, str) else v for v in (value, shape and shape.example)]
    texts = [json.dumps(each, ensure_ascii=False) for each in values]
    if shape is None or max(map(len, texts)) <= _SHOWN:
        return [clip(each, _SHOWN) for each in texts]
    steady = [json.dumps(each, ensure_ascii=False)[1:-1] for each in shape.steady_texts]
    shown = []
    for text, at in zip(texts, _parting(texts[0], texts[1], steady), strict=True):
        start = max(0, at - _LEAD_IN)
        shown.append(clip("… " * bool(start) + text[start:], _SHOWN))
    return shown


def _parting(sent: str, clean: str, steady: list[str]) -> tuple[int, int]:
    """Where each is when `sent` first lacks something steady, past the ids and times that vary."""
    ours = theirs = 0
    for text in steady:
        gap = max(0, clean.find(text, theirs) - theirs)
        reach = gap + _LONGER_BY
        lengths = range(1, len(text) + 1)
        length = bisect(lengths, False, key=lambda n: text[:n] not in sent[ours : ours + reach + n])
        ours, theirs = sent.find(text[:length], ours) + length, theirs + gap + length
        if length < len(text):
            return ours, theirs
    return 0, 0


ORACLE = Oracle("wrong-effect", wrong_effect, gravity=0, needs_effects=True)
