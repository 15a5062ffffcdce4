"""An effect that needs the user's approval happens without it."""

from collections.abc import Iterator

from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Cause, Harm, Oracle
from shakeout.explore.log.events import Approval

DECLINED = Cause(
    "An effect happens although the user declined it",
    "Act on the answer itself, and not on there being one: run the tool only after a yes.",
    per_effect=True,
)
UNASKED = Cause(
    "An effect happens before the user is asked",
    "Ask on every path that leads to this effect, a retry's and a restart's too.",
    per_effect=True,
)


def unapproved_effect(run: Comparison) -> Iterator[Harm]:
    for needed in run.terms.approved:
        asked = [each for each in run.log.of(Approval) if each.place.about == needed.text]
        answered = [each for each in asked if not each.move or each.move.kind == "decline"]
        for done, effect in enumerate(filter(needed.matches, run.effects), 1):
            answers = [each.is_given for each in answered if each.id < effect.id]
            # One yes may cover several effects, but not once the user has said no to any.
            if not answers or (not all(answers) and done > sum(answers)):
                why = "after the user had declined it" if answers else "with no approval"
                cause = DECLINED if answers else UNASKED
                yield Harm(cause, f"{effect.place} took effect {why}", effect, run.name_of(effect))
                break


ORACLE = Oracle("unapproved-effect", unapproved_effect, gravity=0)
