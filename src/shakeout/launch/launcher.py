"""Runs one command again and again: forked from a warm parent if it can be, or else fresh."""

import asyncio
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from shakeout.launch.control import Line, Message
from shakeout.launch.environment import (
    INSIDE,
    Reach,
    guarded_environment,
    hooked_environment,
)
from shakeout.launch.mcp_servers import McpServers
from shakeout.launch.output import KEPT_BYTES, Output
from shakeout.launch.parents import Parent, SetUpParent
from shakeout.launch.runs import Exit, ImportPlan, ParentLost, RunOptions
from shakeout.launch.workspace import Workspace

_WARM_UP_SECONDS = 300
_MOST_WARM_UPS = 6  # each finds more of the libraries that import one which is left out


@dataclass
class _Loaded:
    """How a parent fared in importing a program's libraries."""

    obstacle: str | None
    left_out: dict[str, str] = field(default_factory=dict)  # libraries, and what they do wrong
    arguments: int = 0  # how many of the command's words are the program's own
    parent: Parent | None = None


class Launcher:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        *,
        workspace: Workspace,
        cwd: Path,
        env: Mapping[str, str],
        reach: Reach | None,
        moved: Mapping[Path, Path] | None = None,
    ) -> None:
        """With no `reach` there are no guards, and clocks are real.

        Python imports from the copies in `moved`, as from the workspace's, and not their originals.
        """
        self._command = list(command)
        self._program = self._command  # the part before the program's own arguments
        self._cwd = cwd
        self._workspace = workspace
        self._control = workspace.home / f"{name}.sock"
        self._stdin = workspace.home / f"{name}.in"
        self._stdin_text: str | None = None
        copies = {folder: workspace.copy_of(folder) for folder in workspace.layout.originals}
        settings = {
            "control": str(self._control),
            "moved": {str(old): str(new) for old, new in (copies | dict(moved or {})).items()},
        }
        self._env = hooked_environment(env, settings)
        if reach is not None:
            self._env = guarded_environment(env, settings, workspace, reach)
        self._stdout, self._stderr = Output(self._flooded), Output(self._flooded)
        self._server: asyncio.Server | None = None
        self._keeper: Parent | None = None
        self._warm: Parent | None = None
        self._set_up: SetUpParent | None = None
        self._may_skip_set_up = False
        self._loading: Parent | None = None
        self._mcp_servers = McpServers(self._load_server)
        self.left_out: dict[str, str] = {}  # libraries that each run imports, and what they do
        self._arriving: Parent | None = None
        self._running: Parent | None = None
        self._options, self._exit = RunOptions(), Exit()
        self._signal: int | None = None

    async def warm_up(self, plan: ImportPlan, env: Mapping[str, str] | None = None) -> str | None:
        """Start a parent that has imported the libraries. Returns what stood in the way, if any."""
        await self.cool_down()
        variables = self._env | dict(env or {})
        return self._adopt(await self._load(self._command, variables, self._cwd, plan))

    async def warm_up_partly(self, plan: ImportPlan) -> str | None:
        """As `warm_up`, but libraries that stand in the way are left for each run to import."""
        await self.cool_down()
        loaded = await self._load_partly(self._command, self._env, self._cwd, plan)
        self.left_out = loaded.left_out
        return self._adopt(loaded)

    async def warm_mcp_servers(self) -> None:
        """Those that earlier runs started are forked too, while the command itself is."""
        if self._warm is not None:
            await self._mcp_servers.warm_up()

    async def share_set_up(self, stdin: str, port: int | None = None) -> bool:
        """Have the program run once up to its first call to the outside, for runs to fork there.

        Tells whether that could be done. The workspace must be as restored.
        A server has a `port`, which is 0 if any will do.
        """
        if self._warm is None or self._warm.line is None or sys.platform != "linux":
            return False
        self._arriving = self._set_up = parent = SetUpParent(self._warm.process, stdin, port)
        order = self._order(self._warm, RunOptions(stdin=stdin, substitute=parent.substitute))
        self._stdout.take()
        self._stderr.take()
        self._warm.line.send(op="branch", port=parent.port, **order)
        with suppress(ParentLost, TimeoutError):
            async with asyncio.timeout(_WARM_UP_SECONDS):
                parent.pid = (await parent.greeting())["pid"]
                answer = await parent.next_message()
            (parent.printed, printed), (parent.logged, logged) = (
                self._stdout.take(),
                self._stderr.take(),
            )
            is_kept_whole = printed + logged <= KEPT_BYTES and not self._workspace.changes()
            if not answer["obstacle"] and is_kept_whole:
                return True
        await self.forget_set_up()
        return False

    async def forget_set_up(self) -> None:
        if self._set_up is not None:
            await self._set_up.close()
            self._set_up = None

    def begin_trial(self, *, others_ran: bool) -> None:
        """The workspace was restored, so the next run alone may find it as the set-up did."""
        self._may_skip_set_up = self._set_up is not None and not (
            others_ran and self._workspace.changes()
        )

    @property
    def next_port(self) -> int | None:
        """The one for `{port}` in the next run, if that is not the caller's to choose."""
        return self._set_up.port if self._set_up and self._may_skip_set_up else None

    async def cool_down(self) -> None:
        await self.forget_set_up()
        await self._mcp_servers.cool_down()
        for parent in filter(None, (self._warm, self._loading)):
            await parent.close()
        self._warm = self._loading = None

    async def run(self, options: RunOptions) -> Exit:
        """Run the command to its end. No descendant outlives this call."""
        parent = await self._parent_for(options)
        order = self._order(parent, options)
        self._stdout.begin_with(parent.printed)
        self._stderr.begin_with(parent.logged)
        self._options, self._exit, self._running = options, Exit(), parent
        parent.busy, self._signal = True, None
        parent.order(op="start", **order)
        try:
            ended = await parent.next_message()
        except asyncio.CancelledError:
            self.stop()
            with suppress(ParentLost):
                await parent.next_message()
            raise
        finally:
            self._running = None
            await self._mcp_servers.end_forks()
        parent.busy = False
        outcome = self._exit
        outcome.code, outcome.leftovers = ended["code"], ended["leftovers"]
        outcome.printed_last = self._stdout.mark()
        (outcome.stdout, printed), (outcome.stderr, logged) = (
            self._stdout.take(),
            self._stderr.take(),
        )
        outcome.output_bytes = printed + logged
        return outcome

    @property
    def is_hooked(self) -> bool:
        """Whether the present run has loaded our hooks, and so tells us when it is idle."""
        return self._exit.reports_waits

    def ports_and_processor_time(self) -> tuple[list[int], float]:
        """Where the present run's processes listen, and the seconds that they have computed."""
        import psutil

        ports, seconds = set[int](), 0.0
        with suppress(psutil.Error):
            parent = self._running and psutil.Process(self._running.process.pid)
            for process in parent.children(recursive=True) if parent else ():
                with suppress(psutil.Error):
                    seconds += sum(process.cpu_times()[:2])
                    sockets = process.net_connections("tcp")
                    ports |= {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}
        return sorted(ports), seconds

    def interrupt(self, number: int) -> None:
        """Send the run a signal. A hooked one raises it itself, between two of our messages."""
        if self.is_hooked and self._options.timekeeper:
            self._signal = number
        elif self._running is not None:
            self._running.order(op="signal", number=number)

    def stop(self) -> None:
        if self._running is not None:
            self._running.order(op="stop")

    async def close(self) -> None:
        await self.cool_down()
        if self._keeper is not None:
            await self._keeper.close()
        if self._server is not None:
            self._server.close()
        self._stdout.close()
        self._stderr.close()

    def _adopt(self, loaded: _Loaded) -> str | None:
        self._warm = loaded.parent
        self._program = self._command[: len(self._command) - loaded.arguments]
        return loaded.obstacle

    async def _load(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path, plan: ImportPlan
    ) -> _Loaded:
        self._loading = parent = await self._spawn(command, {**env, "SHAKEOUT_PARENT": "1"}, cwd)
        loaded = _Loaded(obstacle="its libraries could not be imported ahead of time")
        with suppress(ParentLost, TimeoutError):
            async with asyncio.timeout(_WARM_UP_SECONDS):
                greeting = await parent.greeting()
                # A wrapper that stays around may do more after Python exits, and a fork would not.
                if greeting["pid"] != parent.process.pid and not _only_passes_through(command):
                    loaded.obstacle = f"`{Path(command[0]).name}` runs Python as a separate process"
                else:
                    parent.order(**plan)
                    answer = await parent.next_message()
                    loaded = _Loaded(answer["obstacle"], answer.get("libraries", {}))
                loaded.arguments = greeting["arguments"]
        if loaded.obstacle is None:
            loaded.parent = parent
        else:
            await parent.close()
        self._loading = None
        return loaded

    async def _load_partly(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path, plan: ImportPlan
    ) -> _Loaded:
        left_out: dict[str, str] = {}
        for _ in range(_MOST_WARM_UPS):
            loaded = await self._load(command, env, cwd, plan | {"left_out": list(left_out)})
            if not loaded.left_out.keys() - left_out.keys():
                break
            left_out = loaded.left_out | left_out
        return replace(loaded, left_out=left_out)

    async def _load_server(
        self, command: Sequence[str], env: Mapping[str, str], cwd: Path, plan: ImportPlan
    ) -> Parent | None:
        # A folder that the run made is gone by now.
        return (await self._load_partly(command, env, cwd, plan)).parent if cwd.is_dir() else None

    async def _parent_for(self, options: RunOptions) -> Parent:
        set_up = self._set_up if self._may_skip_set_up else None
        self._may_skip_set_up = False
        command = list(options.command or self._command)
        if not self._warm or options.fresh or command[: len(self._program)] != self._program:
            return await self._ready_keeper()
        is_usual = not (options.command or options.env or options.output or options.shift)
        if (
            set_up
            and is_usual
            and (options.stdin, options.substitute) == (set_up.stdin, set_up.substitute)
        ):
            return set_up
        return self._warm

    def _order(self, parent: Parent, options: RunOptions) -> Message:
        command = list(options.command or self._command)
        if options.stdin != self._stdin_text:
            self._stdin.write_text(options.stdin, encoding="utf-8")
            self._stdin_text = options.stdin
        order: Message = {"cwd": str(self._cwd), "stdin": str(self._stdin)}
        order["outputs"] = [str(options.output)] * 2 if options.output else []
        if parent is self._keeper:
            order["argv"] = [_substituted(word, options) for word in command]
            order["env"] = {name: _substituted(text, options) for name, text in self._env.items()}
            order["env"] |= options.env
        else:
            order["env"] = dict(options.env)
            order["substitute"] = dict(options.substitute)
            order["arguments"] = command[len(self._program) :] if options.command else None
        return order

    async def _ready_keeper(self) -> Parent:
        if self._keeper is None:
            command = [sys.executable, "-I", "-S", str(INSIDE / "keeper.py"), str(self._control)]
            self._keeper = await self._spawn(command, None, self._cwd)
        if self._keeper.line is None or not self._keeper.messages.empty():
            await self._keeper.greeting()
        return self._keeper

    async def _spawn(
        self, command: Sequence[str], env: Mapping[str, str] | None, cwd: Path
    ) -> Parent:
        if self._server is None:
            self._server = await asyncio.get_running_loop().create_unix_server(
                lambda: Line(self._on_message, self._on_close), str(self._control)
            )
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout.writer,
            stderr=self._stderr.writer,
            start_new_session=True,
        )
        self._arriving = Parent(process)
        return self._arriving

    def _flooded(self) -> None:
        if not self._exit.flooded:
            self._exit.flooded = True
            self.stop()

    def _parent_on(self, line: Line) -> Parent | None:
        parents = (
            self._warm,
            self._set_up,
            self._keeper,
            self._loading,
            *self._mcp_servers.parents,
        )
        return next((each for each in parents if each and each.line is line), None)

    def _on_close(self, line: Line) -> None:
        self._mcp_servers.on_close(line)
        if parent := self._parent_on(line):
            parent.messages.put_nowait(None)

    def _on_message(self, line: Line, message: Message) -> None:
        options, outcome, keeper = self._options, self._exit, self._options.timekeeper
        if self._mcp_servers.takes(line, message):
            return
        match message["op"]:
            case "parent" if self._arriving is not None:
                self._arriving.line = line
                self._arriving.messages.put_nowait(message)
                self._arriving = None
            case "warm" | "exit" if parent := self._parent_on(line):
                parent.messages.put_nowait(message)
            case "hello":
                outcome.reports_waits = True
                outcome.hooked |= message.get("runtime") != "node"
                line.send(
                    keep_time=keeper is not None,
                    skipped=keeper.skipped if keeper else 0.0,
                    shift=options.shift,
                    seed=options.seed,
                    learn=options.learn,
                    watch_tools=options.watch_tools,
                    watch_input=options.on_action is not None,
                )
            case "action":
                unwatched = {"id": None, "acts": True, "then": "return"}
                line.send(**options.on_action(message) if options.on_action else unwatched)
            case "idle" if keeper:
                quiet = keeper.is_quiet(message["ports"], message["timer"], message["child_seen"])
                line.send(quiet=quiet, signal=self._signal)
                self._signal = None
            case "skip" if keeper:
                line.send(skipped=keeper.skip(message["timer"]))
            case "refused":
                if message["address"] not in outcome.refused:
                    outcome.refused.append(message["address"])
                line.send()
            case "diverted":
                outcome.diverted.append(message["address"])
                line.send()
            case "imports":
                outcome.imports = message["plan"]
                line.send()
            case "stdin":
                outcome.read_stdin = options.learn
                turn = message | {"about": "input", "printed": self._stdout.mark()}
                line.send(**options.on_action(turn) if options.on_action else {})
            case "wrote":
                outcome.wrote_outside.append(message["path"])
            case "stale":
                outcome.stale_variables.append(message["name"])


def _only_passes_through(command: Sequence[str]) -> bool:
    return Path(command[0]).name == "uv" and command[1:2] == ["run"]


def _substituted(text: str, options: RunOptions) -> str:
    for old, new in options.substitute.items():
        text = text.replace(old, new)
    return text
