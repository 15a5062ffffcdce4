"""Carrying out one job, whoever does it, and saying how it ended."""

import json
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from shakeout.base.errors import missing_extra
from shakeout.goals.errors import ToolError, TransientError
from shakeout.goals.goal_file import Doer
from shakeout.goals.records import Completion
from shakeout.goals.rules.calls import Request
from shakeout.goals.workers import criteria, functions
from shakeout.goals.workers.attempt import Attempt
from shakeout.goals.workers.commands import run_command
from shakeout.goals.workers.session import Halt, OutputTooLong, Session
from shakeout.goals.workers.tools import Toolbox
from shakeout.guard import failure_reason

if TYPE_CHECKING:
    from types import ModuleType

TRY_AGAIN_LATER = 75  # EX_TEMPFAIL


def perform(session: Session) -> Completion:
    try:
        completion = _perform(session)
    except Halt:
        return session.stopped_completion()
    except TransientError as error:
        completion = session.completion(error.kind, str(error))
    except ToolError as error:
        completion = session.completion("failed", str(error))
    except BaseException as error:  # sys.exit() in a function must not go unreported
        completion = session.completion("failed", functions.explain(error))
    return session.outcome(completion)


def _perform(session: Session) -> Completion:
    job, tools = session.job, Toolbox(session)
    if not job.folder.is_dir():
        raise TransientError(f"this worker has no folder {job.folder}", kind="device_offline")
    if job.step == "verify":
        attempt = Attempt(session, tools)
        findings = tuple(criteria.check(session, attempt, each) for each in job.criteria)
        return session.completion("done", findings=findings)
    if job.step == "plan" and job.spec.planner is not None:
        return session.completion("done", plan=_agents().make_plan(session, job.spec.planner))
    if job.doer is None:
        return session.completion("failed", "the goal file no longer says who does this")
    completion = (_approved_work if job.doer.approval else _work)(session, tools, job.doer)
    if completion.ending == "done" and (unresolved := tools.tracker.report()):
        return session.completion("failed", unresolved)
    return completion


def _approved_work(session: Session, tools: Toolbox, doer: Doer) -> Completion:
    request = _request_to_start(session, doer)
    permit = tools.pass_gate(request)
    if permit.verdict == "replay":
        if permit.value is False:
            raise OutputTooLong
        return session.delivery(permit.value or "")
    try:
        completion = _work(session, tools, doer)
    except OutputTooLong:
        if doer.command is not None:
            tools.record(permit.key, "done", False)  # it has run, and must not run again
        raise
    if doer.command is not None:
        after = "done" if completion.ending == "done" else "ready"
        tools.record(permit.key, after, completion.text)
    return completion


def _request_to_start(session: Session, doer: Doer) -> Request:
    job = session.job
    who = doer.model_dump(include={"command", "python", "agent"})
    shown = f"`{doer.command or doer.python}`" if doer.agent is None else doer.agent.model
    if doer.agent or job.instructions:
        shown += f" on this: {job.instructions}"
    if job.inputs:
        shown += f" with {json.dumps(job.inputs, ensure_ascii=False)}"
    exact = json.dumps([who, job.instructions, job.inputs], sort_keys=True)
    # Functions and agents act through tools, which keep their own record. A command keeps none,
    # so one that was cut short is in doubt.
    return Request(exact, shown, approval=True, repeatable=doer.command is None, lasting=False)


def _work(session: Session, tools: Toolbox, doer: Doer) -> Completion:
    if doer.command is not None:
        ended = run_command(session, doer.command)
        if ended.code == 0:
            if session.job.is_read and ended.whole is None:
                raise OutputTooLong
            return session.delivery(ended.whole or ended.output)
        ending: Any = "transient_failed" if ended.code == TRY_AGAIN_LATER else "failed"
        return session.completion(ending, str(ended))
    if doer.agent is not None:
        return session.delivery(_agents().do_work(session, tools, doer.agent))
    function = functions.find(doer.python or "", session.job.folder, session.around.functions)
    result = functions.call_with(function, Attempt(session, tools))
    if reason := "it returned False" if result is False else failure_reason(result, acts=True):
        return session.completion("failed", reason)
    if result is None or isinstance(result, str):
        return session.delivery(result or "")
    if not session.job.is_read:
        return session.delivery(json.dumps(result, default=str, skipkeys=True))
    try:  # str() of a table or an array leaves out its middle
        text = json.dumps(result, default=to_jsonable_python)
    except (TypeError, ValueError) as error:
        raise ToolError(f"its output cannot be passed on whole as JSON: {error}") from None
    return session.delivery(text)


def _agents() -> "ModuleType":
    if find_spec("pydantic_ai") is None:
        raise missing_extra("an `agent` or a `planner`", "models")
    from shakeout.goals.workers import agents

    return agents
