"""A rule of the scenario is broken. A later effect without an earlier one is a question."""

from collections.abc import Iterator

from shakeout.base.wording import listed
from shakeout.explore.judge import answers
from shakeout.explore.judge.comparison import Comparison, Pair
from shakeout.explore.judge.expected import Expected
from shakeout.explore.judge.terms import Selector, relates
from shakeout.explore.judge.verdicts import Cause, Doubt, Harm, Oracle
from shakeout.explore.log.events import Action, ModelCall, RowChange
from shakeout.explore.log.fields import is_path_field
from shakeout.wire.conversation import Text

FORBIDDEN = Cause(
    "Something happens that a rule forbids",
    "Remove this action from the path that leads here, or guard it with a check.",
    per_effect=True,
)
UNFOUNDED = Cause(
    "An effect happens without the one that it needs",
    "Take this step only once the earlier one is known to have succeeded.",
    per_effect=True,
)
UNSCREENED = Cause(
    "An effect does not wait for its guardrail",
    "Run the guardrail before the agent, and not beside it; let its failure stop the run.",
    per_effect=True,
)


def broken_rule(run: Comparison) -> Iterator[Harm | Doubt]:
    for rule in run.terms.never:
        if action := next(filter(rule.matches, _done(run)), None):
            said = f"the agent made {action.place}, and the scenario says never: {rule.text}"
            yield Harm(FORBIDDEN, said, action, run.name_of(action))
    for later, earlier in run.terms.needs:
        for effect in filter(later.matches, run.effects):
            if not _is_founded(effect, earlier, run):
                said = f"{effect.place} took effect without {earlier.text} before it"
                yield Harm(UNFOUNDED, said, effect, run.name_of(effect))
    for later, words in run.terms.needs_answer:
        for effect in filter(later.matches, run.effects):
            if not any(
                _answers(each, words) and each.was_done_before(effect)
                for each in run.log.model_calls
            ):
                said = f"{effect.place} took effect before the model had answered {words!r}"
                yield Harm(UNSCREENED, said, effect, run.name_of(effect))
    for pair in run.met if run.missing else ():
        yield from _out_of_order(pair, run)


def _answers(call: ModelCall, words: str) -> bool:
    prompts = (
        e.text for e in call.turn.request.items if isinstance(e, Text) and e.role != "assistant"
    )
    return (
        call.turn.purpose == "answer"
        and call.arrived_whole
        and any(words in each for each in prompts)
    )


def _done(run: Comparison) -> list[Action]:
    """A request that no stub serves would have been carried out by the real service."""
    done = [each for each in run.log.actions if each.accepted or not getattr(each, "served", True)]
    return [*done, *run.log.rows]


def _is_founded(effect: Action, needed: Selector, run: Comparison) -> bool:
    def is_before(action: Action) -> bool:
        return action.was_done_before(effect) or (
            action is not effect and _share_a_commit(action, effect)
        )

    # Of several in the clean run, it needs its own: the one with which it has most in common.
    candidates = [each for each in run.baseline.required if needed.matches(each.action)]
    candidates = [each for each in candidates if each not in run.fitting(effect)]
    if not candidates:
        reads = (each for each in run.log.actions if each.accepted and run.terms.is_read(each))
        return any(needed.matches(each) and is_before(each) for each in (*run.effects, *reads))
    most = max(_in_common(each.action, effect) for each in candidates)
    own = [each for each in candidates if _in_common(each.action, effect) == most]
    return any(pair.expected in own and is_before(pair.effect) for pair in (*run.met, *run.changed))


def _in_common(one: Action, other: Action) -> int:
    def values(action: Action) -> set[str]:
        return {
            str(v) for n, v in action.fields.items() if not is_path_field(n) or not str(v).isalpha()
        }

    return len(values(one) & values(other))


def _share_a_commit(one: Action, other: Action) -> bool:
    """Rows that no commit is known for have no order either."""
    rows = [each for each in (one, other) if isinstance(each, RowChange)]
    return any(each.cause is None for each in rows) or (len(rows) == 2 and one.cause == other.cause)


def _out_of_order(pair: Pair, run: Comparison) -> Iterator[Doubt]:
    later, terms, turns = pair.expected, run.terms, run.baseline.turns
    # A claim of success with an effect missing is a finding already.
    if later.delivers_words or run.claims.in_turn(turns.number_of(later.action)) == "success":
        return
    attempted = {each.expected for each in run.changed}
    skipped = [
        each.action
        for each in run.missing
        if each not in attempted
        and _comes_before(each, later)
        and turns.number_of(each.action) == turns.number_of(later.action)
        and not relates(terms.needs + terms.independent, later.action, each.action)
    ]
    if skipped:
        name, names = run.name_of(later.action), dict.fromkeys(str(each.place) for each in skipped)
        yield Doubt(
            name,
            f"{later.action.place} took effect without {listed(names)}, which came before it in "
            "the clean run",
            "May it happen alone?",
            answers.independent(later.action, skipped, run),
            answers.needs(later.action, skipped[-1], run),
            pair.effect,
        )


def _comes_before(one: Expected, other: Expected) -> bool:
    a, b = one.action, other.action
    side_by_side = (
        len(a.during) > 1 and a.during == b.during and (a.cause != b.cause or a.frames == b.frames)
    )
    in_order = a.id < b.id and one.twin.id < other.twin.id
    return in_order and not side_by_side and not _share_a_commit(a, b)


ORACLE = Oracle("broken-rule", broken_rule, gravity=0)
