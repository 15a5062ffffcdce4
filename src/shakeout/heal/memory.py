"""What outlives the process: lessons and the agent graph, as audit entries, and the casebook."""

import asyncio
from contextlib import suppress
from pathlib import Path

from shakeout.base.errors import InputError, suggest
from shakeout.heal.audit import AuditLog
from shakeout.heal.casebook import read_casebook, save_casebook
from shakeout.heal.changes import (
    LESSON,
    PATCHES,
    RESTART,
    RETIRE,
    SPECIALIST,
    Change,
    Refused,
)
from shakeout.heal.gates.approvals import Request
from shakeout.heal.learning.lessons import Lessons, by_meaning, by_words
from shakeout.heal.learning.topology import Topology
from shakeout.heal.planning import Planner, RulePlanner
from shakeout.heal.signing import Json, Signer

_EVENTS = {LESSON: "lesson.added", RETIRE: "lesson.retired", SPECIALIST: "agent.added"}
_FORBIDDABLE = (*PATCHES, RESTART)


class Memory:
    def __init__(
        self, folder: Path, signer: Signer, model: str | None, embeddings: bool, now: float = 0
    ) -> None:
        self._folder, self._signer, self._model = folder, signer, model
        self.book = read_casebook(folder, signer.public, now)
        self.lessons = Lessons(by_meaning() if embeddings else by_words)
        self.topology = Topology()
        self.audit = AuditLog(folder, signer, self._recall)
        self.planner = self._planner_for(self.topology)
        # Whatever changes the casebook is logged straight afterwards.
        self.audit.listeners.append(lambda entry: self.save())

    def save(self) -> None:
        with suppress(InputError):  # a full disk must not stop a rollback
            save_casebook(self.book, self._folder, self._signer)

    def check(self, change: Change) -> None:
        """Nobody should be asked to approve what cannot be done."""
        params = change.params
        if change.action == SPECIALIST:
            self.topology.joined_by(params["name"], params["parent"])
        elif change.action == LESSON and params["forbids"] not in _FORBIDDABLE:
            hint = suggest(params["forbids"], _FORBIDDABLE)
            raise Refused("lesson", "MALFORMED", f"a lesson cannot forbid that; {hint}")
        elif change.action == RETIRE and params["id"] not in self.lessons.stored:
            hint = suggest(params["id"], self.lessons.stored)
            raise Refused("lesson", "UNKNOWN_LESSON", f"no lesson has this id; {hint}")

    def has(self, change: Change) -> bool:
        params = change.params
        if change.action == SPECIALIST:
            return (params["parent"], params["name"]) in self.topology.edges
        return change.action == LESSON and Lessons.id_of(params) in self.lessons.stored

    async def commit(self, request: Request) -> str:
        """The new planner is built before anything is stored, so a failure leaves all as it was."""
        change, planner = request.change, self.planner
        if self.has(change):
            return "nothing to add: it is there already"
        if change.action == SPECIALIST:
            grown = self.topology.joined_by(change.params["name"], change.params["parent"])
            try:
                planner = await asyncio.to_thread(self._planner_for, grown)
            except Exception as error:
                raise Refused("topology", "UNDONE", f"the graph did not build: {error}") from None
        params = change.params
        self._recall(
            self.audit.record(
                _EVENTS[change.action], str(change), params=params, approvers=request.approvers
            )
        )
        self.planner = planner
        return "stored"

    def _recall(self, entry: Json) -> None:
        params = entry["details"].get("params")
        if entry["event"] == _EVENTS[LESSON]:
            self.lessons.add(params)
        elif entry["event"] == _EVENTS[RETIRE]:
            self.lessons.stored.pop(params["id"], None)
        elif entry["event"] == _EVENTS[SPECIALIST]:
            self.topology = self.topology.joined_by(params["name"], params["parent"])

    def _planner_for(self, topology: Topology) -> Planner:
        if self._model is None:
            return RulePlanner(topology)
        from shakeout.heal.agents import ModelPlanner

        return ModelPlanner(self._model, topology)
