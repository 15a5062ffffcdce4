"""What a Python function is given when it does a Work or checks a criterion."""

import copy
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from shakeout.goals.workers.session import Session
    from shakeout.goals.workers.tools import Toolbox


class Attempt:
    """One run of one Work. After a crash or an approval the function starts again from its top.

    Attributes:
        goal, work: Their ids.
        number: Which attempt this is, from 1.
        folder: The goal file's folder. The working directory is the worker's own.
        instructions, inputs: From the goal file.
        outputs: What each Work that this one depends on reported, by its id.
        gaps: The failed criteria that this attempt is meant to put right.
        note: What a person wrote when asking for a retry.
    """

    def __init__(self, session: "Session", tools: "Toolbox") -> None:
        self._session, self._tools, job = session, tools, session.job
        self.goal: str = job.lease.goal
        self.work: str = job.work
        self.number: int = job.attempt
        self.folder: Path = job.folder
        self.instructions: str = job.instructions
        self.inputs: dict[str, Any] = copy.deepcopy(job.inputs)
        self.outputs: dict[str, str] = job.outputs
        self.gaps: list[str] = job.gaps
        self.note: str = job.note

    @property
    def stopping(self) -> bool:
        """True once the run is canceled, timed out or replaced. Long loops should look at it."""
        return self._session.should_stop()

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Calls one of the goal's tools, and returns its result.

        A call that this Work has already made returns its stored result, unless the tool is
        `repeatable`. One that needs approval does not return: the run ends, and starts again once
        a person has answered. Raises `ToolError` if the tool fails or the person refuses. If it
        may have taken effect all the same, this does not return, and the Work goes to a person.
        """
        return self._tools.call(tool, arguments)

    def spend(self, cost: float) -> None:
        """Adds to the goal's cost, and stores it at once.

        Spending that follows a replayed call is replayed with it, and is not added again.
        """
        self._session.spend(cost, self._tools.stretch)

    def come_back_in(self, seconds: float) -> NoReturn:
        """Ends this run and frees its worker. The function runs again then, in the same attempt."""
        if not 0 <= seconds < math.inf:
            raise ValueError(f"a wait must be at least 0 seconds, not {seconds!r}")
        self._session.stop("sleeping", "", float(seconds))
        self._session.halt()
