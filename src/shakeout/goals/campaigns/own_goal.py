"""A user's own goal in a drill. The campaign plays its workers, its person and its clock."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shakeout.chaos import RuntimeAdapter
from shakeout.goals.campaigns.drill import Drill
from shakeout.goals.campaigns.in_process import answer_and_note
from shakeout.goals.errors import ToolError
from shakeout.goals.goal_file import GoalFile
from shakeout.goals.graph import Graph
from shakeout.goals.records import Completion, Decision
from shakeout.goals.workers import functions, results
from shakeout.goals.workers.session import Hooks
from shakeout.goals.workers.worker import Worker

_STEPS_FOR_EACH_WORK = 100
_A_DAY_MS = 86_400_000  # no keeper renews a drill's leases
_YES = {"approval": "approve", "review": "accept"}


@dataclass(frozen=True)
class CleanRun:
    """What the goal does with no fault."""

    obstacle: str = ""  # to its being achieved
    runs: Counter[str] = field(default_factory=Counter)  # of each tool
    results: dict[str, Any] = field(default_factory=dict)  # each stored tool's first
    questions: int = 0


class OwnGoal(Drill, Hooks):
    def __init__(self, database: str, spec: GoalFile, folder: Path, clean: CleanRun) -> None:
        super().__init__(database, spec.id)
        self.id, self.spec, self.clean, self._home = spec.id, spec, clean, folder
        self.answers = RuntimeAdapter("answers")
        self.loses_workers = False
        self.runs: Counter[str] = Counter()  # of tools that really ran, and did not raise
        self.unapproved: list[str] = []
        self._idle_tool: str | None = None
        self._delivered: set[str] = set()
        self._withheld: list[Completion] = []
        limits = spec.limits.model_copy(update={"operation_lease_timeout_ms": _A_DAY_MS})
        update = {"queue": self.id, "notify": None, "limits": limits}
        self.service.submit(spec.model_copy(update=update), folder)
        self.submitted = True

    def play(self) -> None:
        """Until the goal ends, or needs more of a person than a yes."""
        for _ in range(_STEPS_FOR_EACH_WORK * (1 + len(self.spec.works))):
            if session := self.claim():
                while self._withheld:  # now that another has its job
                    self.service.complete(self._withheld.pop())
                self._worker().carry_out(session)
            elif not self._help(self.stored()):
                return

    def obstacle(self) -> str:
        graph = self.stored()
        if graph.goal.status == "achieved":
            return ""
        asked = "; ".join(each.question for each in graph.pending_decisions())
        return asked or f"the goal is still {graph.goal.status}. {graph.goal.reason}".strip()

    def as_clean_run(self) -> CleanRun:
        graph = self.stored()
        done = (call for call in reversed(graph.calls.values()) if call.status == "done")
        first = {call.shown.partition("(")[0]: call.result for call in done}
        return CleanRun(self.obstacle(), self.runs, first, len(graph.decisions))

    def _help(self, graph: Graph) -> bool:
        if asked := graph.pending_decisions():
            return self._say_yes(graph, asked[0])
        asleep = [task for task in graph.tasks.values() if task.wake_at is not None]
        with self.service.changing(self.id, "system") as changing:
            for task in asleep:
                changing.change(task, wake_at=None)
        return bool(asleep)

    def _say_yes(self, graph: Graph, decision: Decision) -> bool:
        is_our_doing = graph.tasks[decision.work].reason == "lease_expired"
        if (option := "retry" if is_our_doing else _YES.get(decision.kind)) is None:
            return False
        self.restart()
        self.answers.deliver_completion(
            lambda: answer_and_note(self, decision.id, option), operation_id=decision.id
        )
        return True

    def _worker(self) -> Worker:
        return Worker(self.service, hooks=self)

    def before_tool_call(self, operation: str, tool: str, index: int) -> None:
        if self.faults.before_tool_call(operation_id=operation, api_name=tool, call_index=index):
            self._idle_tool = tool

    def tool_attempt(
        self, attempt: Callable[[], Any], operation: str, tool: str, index: int
    ) -> Any:
        if self._idle_tool == tool:  # it answers as in the clean run, so the Work cannot tell
            self._idle_tool = None
            function = functions.find(self.spec.tools[tool].python, self._home, {})
            return results.restored(self.clean.results.get(tool), function.__globals__)
        if failure := self.faults.tool_attempt(lambda: None, operation_id=operation, api_name=tool):
            raise ToolError(failure["error"]["message"], kind="retry")
        if self.spec.tools[tool].approval and not self._is_approved(tool):
            self.unapproved.append(tool)
        result = attempt()
        self.runs[tool] += 1
        return result

    def _is_approved(self, tool: str) -> bool:
        graph = self.stored()
        approved = {each.subject for each in graph.decisions.values() if each.answer == "approve"}
        started = [call for call in graph.calls.values() if call.status == "started"]
        return any(call.id in approved and call.shown.startswith(f"{tool}(") for call in started)

    def deliver(
        self, completion: Completion, send: Callable[[Completion], object] | None = None
    ) -> None:
        operation = self.stored().operations[completion.lease.operation]
        is_first = operation.step == "work" and operation.task not in self._delivered
        if self.loses_workers and not (is_first and completion.ending == "done"):
            self.service.complete(completion)
            return
        self._delivered.add(operation.task)
        arrivals: list[bool] = []
        self.faults.deliver_completion(
            lambda: arrivals.append(self.service.complete(completion)), operation_id=operation.id
        )
        if not arrivals:
            self.expire(operation.id)
            self._withheld.append(completion)
