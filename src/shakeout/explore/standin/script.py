"""The steps that the stand-in model means to take: the user's script, or one call to each tool."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from shakeout.base.wording import ordinal
from shakeout.explore.log.places import FINAL_ANSWER
from shakeout.explore.scenario.settings import Step
from shakeout.wire.conversation import Item, Json, Request, Text

DEFAULT_ANSWER = "All done: every step went through as you asked."

_ANSWER_TOOL = re.compile(r"final_?(answer|result|output|response)", re.IGNORECASE)


@dataclass(frozen=True)
class PlannedCall:
    label: str  # the tool's name, numbered if the script calls it more than once
    name: str
    args: Json | None = None


@dataclass(frozen=True)
class PlannedStep:
    calls: tuple[PlannedCall, ...] = ()
    label: str = FINAL_ANSWER  # these two are for a step without calls
    say: str | Json = DEFAULT_ANSWER
    when: str | None = None


class Script:
    def __init__(
        self,
        steps: Sequence[Step] | None,
        skipped: Collection[str] = (),
        *,
        plain_arguments: bool = False,
    ) -> None:
        """`skipped` are tools that are not called when there are no steps."""
        self.plain_arguments = plain_arguments
        self._skipped = skipped
        self.is_given = steps is not None
        # The steps that answer each user turn; those before any are under "".
        self._turns: list[tuple[str, list[PlannedStep]]] = [("", [])]
        self.calls: list[PlannedCall] = []
        uses: Counter[str] = Counter()
        last_say = max((i for i, s in enumerate(steps or ()) if s.say is not None), default=None)
        for index, step in enumerate(steps or ()):
            if step.user is not None:
                self._turns.append((step.user.strip(), []))
            elif step.say is not None:
                label = FINAL_ANSWER if index == last_say else f"the answer at step {index + 1}"
                self._turns[-1][1].append(PlannedStep((), label, step.say, step.when))
            else:
                first = len(self.calls)
                for each in step.calls:
                    uses[each.call] += 1
                    nth = f" ({ordinal(uses[each.call])} call)" if uses[each.call] > 1 else ""
                    self.calls.append(PlannedCall(each.call + nth, each.call, each.args))
                self._turns[-1][1].append(PlannedStep(tuple(self.calls[first:]), when=step.when))

    def current_turn(
        self, request: Request, items: Sequence[Item]
    ) -> tuple[list[PlannedStep], int]:
        """The steps that apply, and the index of the item at which their turn began."""
        if not self.is_given:
            answer = self.answer_tool(request)
            names = [name for name in request.tools if name != answer and name not in self._skipped]
            return [PlannedStep((PlannedCall(name, name),)) for name in names], 0
        turn, start = 0, 0
        for index, item in enumerate(items):
            if isinstance(item, Text) and item.role == "user":
                for later in range(turn + 1, len(self._turns)):
                    if self._turns[later][0] in item.text:
                        turn, start = later, index
                        break
        if turn == 0 and not self._turns[0][1] and len(self._turns) > 1:
            turn = 1  # the agent reworded the first user turn
        prompts = [i.text for i in items if isinstance(i, Text) and i.role != "assistant"]
        steps = self._turns[turn][1]
        return [s for s in steps if not s.when or any(s.when in p for p in prompts)], start

    def makes_up(self, label: str) -> bool:
        """Whether this call's arguments are left to the stand-in."""
        return all(call.args is None for call in self.calls if call.label == label)

    def answer_tool(self, request: Request) -> str | None:
        """The tool through which the model has to give its answer, if there is one."""
        scripted = {call.name for call in self.calls}
        spare = [name for name in request.tools if name not in scripted]
        named = [name for name in spare if _ANSWER_TOOL.search(name)]
        if named:
            return named[0]
        # Frameworks that forbid plain text append their answer tool to the user's own.
        return (spare or list(request.tools))[-1] if request.must_call else None
