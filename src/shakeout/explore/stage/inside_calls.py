"""What the agent's process announces: tool calls, commits, commands, MCP, writes and input."""

from collections.abc import Callable
from dataclasses import replace

from shakeout.base.wording import listed
from shakeout.explore.faults.symptoms import Symptom
from shakeout.explore.log.events import Action, Commit, HttpCall, McpCall, ProcessRun, ToolRun
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.routes import COMMAND, TOOL_RUN
from shakeout.explore.log.schedule import MCP_OVER_STDIO, PYTHON_TOOLS, SUBPROCESSES
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.stage.drafts import Drafts, Message
from shakeout.explore.stage.file_watch import FileWatch
from shakeout.explore.stage.timing import DELAY_SECONDS
from shakeout.explore.stage.trial import Trial

_UNWATCHED = {"id": None, "acts": True, "then": "return"}


class InsideCalls:
    def __init__(
        self,
        trial: Trial,
        settings: Settings,
        drafts: Drafts,
        files: FileWatch,
        on_commit: Callable[[Commit], None],
    ) -> None:
        self._on_commit = on_commit
        self._files = files
        self._trial = trial
        self._recorder = trial.recorder
        self._settings = settings
        self._drafts = drafts
        self._begun: list[tuple[Action, Symptom | None]] = []
        self.found_tools: dict[str, None] = {}
        self._tools_seen: set[str] = set()

    def new_process(self) -> None:
        self._tools_seen = set()
        self._files.new_process()

    def on_message(self, message: Message) -> Message:
        """Answer a question from inside the agent's process."""
        match message["about"]:
            case "tools":
                new = [name for name in self._trial.offered_tools if name not in self._tools_seen]
                self._tools_seen.update(new)
                given = self._settings.tools
                return {"wanted": {n: given[n].function if n in given else None for n in new}}
            case "found":
                self.found_tools |= dict.fromkeys(message["names"])
                self._files.found_tools.update(message["names"])
            case "will-tell-of-writes":
                self._files.is_told_of_writes = True
            case "writing":
                frames = self._trial.own_frames(message["frames"])
                self._files.note_writing(message["path"], frames, is_log=message["is_log"])
            case "sender":
                self._trial.note_sender(message["port"], message["frames"])
            case "input":
                return self._trial.user.on_input(
                    message["printed"],
                    self._trial.own_frames(message["frames"]),
                    whole=message["whole"],
                )
            case "mcp-tools":
                self._drafts.note_tools(message["server"], message["answer"])
            case "begin":
                return self._begin(message, self._trial.own_frames(message["frames"]))
            case "end":
                self._end(message)
            case "gave-up":
                self._trial.clock.release(message["id"])
        return {}

    def _begin(self, message: Message, frames: Frames) -> Message:
        name, arguments = message["name"], message["arguments"]
        under_way = [self._recorder.tool_calls[each] for each in self._trial.calls_under_way]
        draft: Action
        if message["layer"] == "database":
            tools = sorted({call.label for call in under_way})
            where = f"in {listed(tools)}" if tools else "outside the tools"
            draft = Commit(**self._drafts.named(name, "the commit", where, None))
        elif message["layer"] == "mcp":
            draft = self._drafts.mcp_call(
                MCP_OVER_STDIO, message["server"], name, arguments, can_die=True
            )
        elif message["layer"] == "process":
            if not (during := self._files.tool_calls):
                return _UNWATCHED
            name = self._trial.comparable(name)
            command = ProcessRun(**self._drafts.named(SUBPROCESSES, COMMAND, name, arguments))
            draft = replace(command, during=during)
        else:
            own = tuple(c.call.id for c in under_way if c.call.name == name and not c.is_answer)
            if not own:  # the agent's own code is using the function
                return _UNWATCHED
            draft = replace(
                ToolRun(**self._drafts.named(PYTHON_TOOLS, TOOL_RUN, name, arguments)), during=own
            )
        baseline, kind = self._trial.baseline, None
        if isinstance(draft, ToolRun) and baseline and name in baseline.wrapper_tools:
            # It is faulted at its requests, and followed only for the files that it changes.
            self._files.look()
            action: Action = replace(draft, id=-len(self._begun) - 1, frames=frames)
        else:
            action, kind = self._trial.begin_action(draft, frames)
        self._files.note_begin(action)
        self._begun.append((action, kind.symptom if kind else None))
        order = {"id": len(self._begun) - 1, "acts": kind is None or kind.acts, "then": "return"}
        order |= {"pause": DELAY_SECONDS} if action.move else {}
        as_text = baseline is not None and action.path in baseline.text_tools
        return order | (kind.symptom.in_process(action, as_text=as_text) if kind else {})

    def _end(self, message: Message) -> None:
        action, symptom = self._begun[message["id"]]
        if isinstance(action, McpCall):
            self._files.note_service()
        self._files.note_end(action)
        if action.id < 0:
            return
        self._recorder.complete(action, accepted=message["ok"])
        if action.move:
            self._recorder.complete(action, answered_after=len(self._recorder.events) - 1)
        if isinstance(action, ToolRun):
            self._recorder.complete(
                action,
                gave_text=message["gave_text"],
                can_block=message["can_block"],
                is_wrapper=self._has_sent_requests(action),
            )
        elif isinstance(action, ProcessRun):
            self._recorder.complete(action, has_exited=message.get("has_exited", False))
        elif isinstance(action, McpCall) and message["answer"]:
            self._drafts.note_answer(action, message["answer"])
        elif isinstance(action, Commit) and message["ok"]:
            self._on_commit(action)
        self._trial.clock.note_activity()
        if symptom and symptom.ending == "kill":
            self._trial.kill_when_idle(action)
        elif symptom and symptom.ending == "silence":
            self._trial.clock.hold_inside(message["id"], str(action.place))

    def _has_sent_requests(self, run: ToolRun) -> bool:
        log = self._recorder.so_far()
        later = (e for e in log.actions if isinstance(e, HttpCall | McpCall) and e.id > run.id)
        return any(call.call.id in run.during for each in later for call in log.calls_around(each))
