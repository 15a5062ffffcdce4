"""A real goal in a test database, driven one step at a time through the production code."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from shakeout.base.errors import InputError
from shakeout.chaos import RuntimeAdapter
from shakeout.goals.graph import Graph
from shakeout.goals.loading import goal_from
from shakeout.goals.records import Acceptance, Completion, Event
from shakeout.goals.rules import leases
from shakeout.goals.service import Service
from shakeout.goals.workers.performing import perform
from shakeout.goals.workers.session import Hooks, Session
from shakeout.goals.workers.worker import Worker

# Far more than any campaign needs. It ends the exercise of a runtime that would go on for ever.
MOST_STEPS = 40

_SECONDS_BETWEEN_LOOKS = 0.02
_SECONDS_TO_WAIT = 500


def errand(name: str) -> str:
    return f"shakeout.goals.campaigns.errands:{name}"


class FaultHooks(Hooks):
    """Puts the fault engine's runtime adapter at the worker's three hooks."""

    def __init__(self, adapter: RuntimeAdapter) -> None:
        self._adapter = adapter

    def before_tool_call(self, operation: str, tool: str, index: int) -> Any:
        return self._adapter.before_tool_call(
            operation_id=operation, api_name=tool, call_index=index
        )

    def tool_attempt(
        self, attempt: Callable[[], Any], operation: str, tool: str, index: int
    ) -> Any:
        return self._adapter.tool_attempt(
            attempt, operation_id=operation, api_name=tool, call_index=index
        )

    def deliver(self, completion: Completion, send: Callable[[Completion], object]) -> None:
        operation = completion.lease.operation
        self._adapter.deliver_completion(lambda: send(completion), operation_id=operation)


class Drill:
    def __init__(self, database: str, name: str) -> None:
        self.id = f"{name}-{secrets.token_hex(4)}"
        self.faults = RuntimeAdapter()
        self.database = database
        self.service = Service(database)
        self.exits = ExitStack()
        self.folder = Path(self.exits.enter_context(tempfile.TemporaryDirectory()))
        self.submitted = False
        self.vanished: list[str] = []  # the Operations whose workers the campaign took away
        self.seen: dict[str, Graph] = {}  # stored state at moments that an oracle asks about

    def submit(self, **keys: Any) -> None:
        # A queue of its own keeps the goal from other workers, and its workers from other goals.
        spec = goal_from({"id": self.id, "queue": self.id, **keys}, self.folder)
        self.service.submit(spec, self.folder)
        self.submitted = True

    def stored(self) -> Graph:
        return self.service.store.read(self.id)

    def log(self, kind: str | None = None) -> list[Event]:
        return [each for each in self.service.store.events(self.id) if kind in (None, each.kind)]

    def lines(self, name: str = "effects") -> list[str]:
        path = self.folder / name
        return path.read_text().split() if path.exists() else []

    def restart(self) -> None:
        """From here on, nothing is known but what was stored."""
        self.service.close()
        self.service = Service(self.database)

    def claim(self, worker: str = "campaign") -> Session | None:
        for _ in range(MOST_STEPS):
            moved, job = self.service.sweep(worker, self.id, self.id)
            if job is not None:
                return Session(job, self._worker().around)
            if not moved:
                break
        return None

    def work_and_withhold(self, worker: str) -> Completion:
        """Does the next job, but keeps its completion for the campaign to deliver."""
        session = self.claim(worker)
        if session is None:
            raise RuntimeError("the runtime offered no job")
        return perform(session)

    def deliver(self, completion: Completion) -> None:
        FaultHooks(self.faults).deliver(completion, self.service.complete)

    def drain(self) -> None:
        """Works until the goal has ended or waits."""
        for _ in range(MOST_STEPS):
            if (session := self.claim()) is None:
                return
            self._worker().carry_out(session)

    def _worker(self) -> Worker:
        return Worker(self.service, hooks=FaultHooks(self.faults))

    def answer(self, decision: str, option: str) -> bool:
        try:
            self.service.decide(self.id, decision, option, "", "the campaign")
        except InputError:
            return False
        return True

    def expire(self, *operations: str) -> None:
        with self.service.changing(self.id, "system") as graph:
            for name in operations:
                leases.expire(graph, graph.operations[name])
        self.vanished += operations

    def spawn(self, environment: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """A real `shakeout goal worker`, which is killed when the drill closes."""
        with (self.folder / "workers.log").open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "shakeout", "goal", "worker", "--queue", self.id],
                env={**os.environ, "SHAKEOUT_DATABASE": self.database, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.exits.enter_context(process)
        self.exits.callback(process.kill)
        return process

    def wait_for(self, condition: Callable[[], object], seconds: float = _SECONDS_TO_WAIT) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return True

    def require(self, condition: Callable[[], object], what: str) -> None:
        self.wait_for(lambda: condition() or self.stored().pending_decisions())
        if not condition():
            said = (self.folder / "workers.log").read_text(errors="replace")[-1000:]
            raise RuntimeError(f"{what} did not happen. The workers said: {said}")

    def attach(self, evidence: dict[str, Any]) -> None:
        with self.service.changing(self.id, "system") as graph:
            if not graph.acceptances:  # the goal never came as far as a delivery
                work = next(iter(graph.works))
                graph.add(Acceptance(id="a1", status="closed", work=work, delivery=None, checks=[]))
            latest = list(graph.acceptances.values())[-1]
            graph.change(latest, evidence=[*latest.evidence, evidence])
            graph.remark(latest, "the campaign attached its evidence")

    def close(self) -> None:
        try:
            self.exits.close()
            if self.submitted:
                with suppress(InputError):  # it has ended
                    self.service.cancel(self.id, "its campaign is over")
        finally:
            self.service.close()
