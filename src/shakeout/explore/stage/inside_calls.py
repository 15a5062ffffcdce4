"""What the agent's process announces: tool calls, commits, MCP over pipes, and reads of input."""

from collections.abc import Callable
from dataclasses import replace

from shakeout.base.wording import listed
from shakeout.explore.faults.symptoms import Symptom
from shakeout.explore.log.events import Action, Commit, HttpCall, McpCall, ToolRun
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.routes import TOOL_RUN
from shakeout.explore.log.schedule import MCP_OVER_STDIO, PYTHON_TOOLS
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.stage.drafts import Drafts, Message
from shakeout.explore.stage.timing import DELAY_SECONDS
from shakeout.explore.stage.trial import Trial


class InsideCalls:
    def __init__(
        self, trial: Trial, settings: Settings, drafts: Drafts, on_commit: Callable[[Commit], None]
    ) -> None:
        self._on_commit = on_commit
        self._trial = trial
        self._recorder = trial.recorder
        self._settings = settings
        self._drafts = drafts
        self._begun: list[tuple[Action, Symptom | None]] = []
        self.found_tools: dict[str, None] = {}
        self.new_process()

    def new_process(self) -> None:
        baseline = self._trial.baseline
        self._tools_seen = set(baseline.wrapper_tools if baseline else ())

    def on_message(self, message: Message) -> Message:
        """Answer a question from inside the agent's process."""
        match message["about"]:
            case "tools":
                new = [name for name in self._trial.offered_tools if name not in self._tools_seen]
                self._tools_seen.update(new)
                given = self._settings.tools
                return {"wanted": {n: given[n].function if n in given else None for n in new}}
            case "found":
                self.found_tools[message["name"]] = None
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
        else:
            own = tuple(c.call.id for c in under_way if c.call.name == name and not c.is_answer)
            if not own:  # the agent's own code is using the function
                return {"id": None, "acts": True, "then": "return"}
            draft = replace(
                ToolRun(**self._drafts.named(PYTHON_TOOLS, TOOL_RUN, name, arguments)), during=own
            )
        action, kind = self._trial.begin_action(draft, frames)
        self._begun.append((action, kind.symptom if kind else None))
        order = {"id": len(self._begun) - 1, "acts": kind is None or kind.acts, "then": "return"}
        order |= {"pause": DELAY_SECONDS} if action.move else {}
        baseline = self._trial.baseline
        as_text = baseline is not None and action.path in baseline.text_tools
        return order | (kind.symptom.in_process(action, as_text=as_text) if kind else {})

    def _end(self, message: Message) -> None:
        action, symptom = self._begun[message["id"]]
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
