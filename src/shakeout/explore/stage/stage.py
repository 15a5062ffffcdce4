"""Sets up one job's ports, folder and launchers, and runs trials on them one after another."""

import asyncio
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from shakeout.base.wording import clip
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.history import History, Stop
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import is_host_name, parse_address
from shakeout.explore.stage.actions import Actions
from shakeout.explore.stage.agent import run_agent
from shakeout.explore.stage.checks import UserOracle
from shakeout.explore.stage.database_copies import DatabaseCopies
from shakeout.explore.stage.environment import Environment
from shakeout.explore.stage.front import MODEL, Front
from shakeout.explore.stage.interim_rows import InterimRows
from shakeout.explore.stage.server import Connection, Handler, HttpRequest, json_response
from shakeout.explore.stage.services import Backend, ServiceDown, Started, Stubs, Upstream
from shakeout.explore.stage.timing import TrialClock
from shakeout.explore.stage.trial import Trial, without_our_marks
from shakeout.explore.standin.model import StandIn
from shakeout.explore.standin.script import Script
from shakeout.launch.launcher import Launcher, Reach
from shakeout.launch.output import FLOOD_BYTES
from shakeout.launch.runs import ImportPlan, RunOptions
from shakeout.launch.workspace import Layout, Workspace


@dataclass(frozen=True)
class Conditions:
    options: RunOptions
    real_time: bool
    baseline: Baseline | None  # None in a clean run
    model: Handler | None = None  # answers in place of the stand-in


class Stage:
    def __init__(
        self, scenario: Scenario, environment: Environment, layout: Layout, home: Path
    ) -> None:
        self._scenario = scenario
        self._settings = scenario.settings
        self._environment = environment
        self._script = Script(scenario.settings.script)
        self._workspace = Workspace(layout, home)
        self._cwd = self._workspace.copy_of(scenario.folder)
        self._front = Front(scenario.settings.services, self._serve)
        self._launchers: list[Launcher] = []
        self._backends: dict[str, Backend] = {}
        self._databases = DatabaseCopies(scenario, environment, self._workspace)
        self._running: tuple[Trial, Actions] | None = None
        self._model: Handler | None = None

    async def open(self) -> None:
        settings, front, workspace = self._settings, self._front, self._workspace
        await front.open(workspace.home)
        self._particulars = {str(workspace.mirror): "", str(workspace.home): "<stage>"}
        self._particulars |= {
            f"127.0.0.1:{port}": f"<{name.strip('<>')}>" for port, name in front.names.items()
        }
        self._particulars |= self._databases.particulars
        services = {
            name: front.urls[name] + urlsplit(service.url or "").path
            for name, service in settings.services.items()
            if not is_host_name(name)
        }
        databases = {name: each.address for name, each in self._databases.by_name.items()}
        self._env = self._environment.variables(
            front.urls[MODEL], services, databases, front.proxy, self._cwd
        )
        if front.authority:
            from shakeout.explore.stage.authority import trust_variables

            self._env |= trust_variables(front.authority)
        self._agent = self._launcher(settings.command, serves=settings.request is not None)
        check = settings.success and settings.success.command
        self._success_check = self._launcher(check) if check else None
        self._oracles = [
            UserOracle(
                each,
                self._cwd,
                self._databases.by_name,
                self._launcher(each.command) if each.command else None,
            )
            for each in settings.oracles
        ]
        for name, service in settings.services.items():
            title = f"the service {name}"
            if service.start:
                self._backends[name] = Started(title, self._launcher(service.start, serves=True))
            else:
                self._backends[name] = (
                    Upstream(title, service.url) if service.url else Stubs(service)
                )

    async def close(self) -> None:
        self._front.server.close()
        await asyncio.gather(*(launcher.close() for launcher in self._launchers))
        self._databases.drop()

    async def warm_agent(self, plan: ImportPlan, learnt_on: "Stage") -> str | None:
        return await self._agent.warm_up(self._adapted(plan, learnt_on))

    async def warm_services(self, learnt_on: "Stage") -> None:
        for name, backend in self._backends.items():
            teacher = learnt_on._backends[name]
            if isinstance(backend, Started) and isinstance(teacher, Started) and teacher.imports:
                await backend.launcher.warm_up(self._adapted(teacher.imports, learnt_on))

    async def cool_down(self) -> None:
        for launcher in self._launchers:
            await launcher.cool_down()

    def reset_folder(self) -> None:
        self._workspace.restore()

    async def run(self, schedule: Schedule, conditions: Conditions) -> History:
        history = History(schedule, can_resume=self._settings.resume is not None)
        self._model = conditions.model
        self.reset_folder()
        try:
            await self._databases.reset()
            for backend in self._backends.values():
                await backend.begin(conditions.options)
            interim = InterimRows(
                self._databases.by_name if conditions.baseline is None else {},
                self._settings.ignore.tables,
                lambda text: self._neutral(without_our_marks(text)),
            )
            await self._run_agent(history, conditions, interim.note_commit)
            await self._databases.add_rows(history, conditions.baseline, self._neutral)
            history.interim_rows = interim.other_than(history.rows)
            history.claims_success = await self._claims_success(history, conditions.baseline)
            await self._consult_oracles(history)
        except ServiceDown as error:
            history.stop = history.stop or Stop("unknown", self._neutral(str(error)))
        finally:
            self._running = None
            for backend in self._backends.values():
                await backend.end()
        return history

    async def _run_agent(
        self, history: History, conditions: Conditions, on_commit: Callable[[str], None]
    ) -> None:
        def stop(cause: Stop) -> None:
            history.stop = history.stop or cause
            self._agent.stop()

        baseline, settings, front = conditions.baseline, self._settings, self._front
        clock = TrialClock(
            front.server,
            settings.limits,
            stop,
            real_time=conditions.real_time,
            usual_silence=baseline.history.longest_silence if baseline else 0.0,
        )
        # Made-up arguments may not suit every tool, and one refusal should not hide the others.
        exploring = baseline is None and not self._script.is_given
        model = StandIn(
            self._script, "ignore" if exploring else history.schedule.reaction, history, baseline
        )
        trial = Trial(
            history, model, baseline, clock, stop=stop, neutral=self._neutral, agent=self._agent
        )
        skipped_tools = baseline.wrapper_tools if baseline else frozenset()
        actions = Actions(trial, settings, skipped_tools, on_commit)
        self._running, front.refused = (trial, actions), []
        options = replace(
            conditions.options,
            timekeeper=clock,
            stdin=self._scenario.stdin,
            on_action=actions.on_message,
            watch_tools=baseline is None or baseline.has_tools,
        )
        resume = settings.resume and [self._in_copy(word) for word in settings.resume]
        watchdog = asyncio.create_task(clock.watch())
        try:
            ended = history.exit = await run_agent(
                self._agent,
                options,
                trial,
                resume=resume,
                drive=settings.request,
                between=actions.new_process,
            )
        finally:
            watchdog.cancel()
        clock.note_activity()
        await front.server.drain()
        self._running = None
        history.stop = clock.overran or history.stop
        if ended.flooded:
            history.stop = Stop(
                "unknown", f"the agent wrote over {FLOOD_BYTES >> 20} MiB of output"
            )
        ended.stdout, ended.stderr = self._neutral(ended.stdout), self._neutral(ended.stderr)
        # A chat loop has no other way to end. It counts only where the clean run ends so too.
        clean = baseline.history if baseline else history
        if self._scenario.stdin and clean.is_chat_loop and history.hit_end_of_input:
            ended.code = 0
        ended.refused = [
            self._neutral(each) for each in dict.fromkeys(ended.refused + front.refused)
        ]
        for call in history.calls.values():
            call.result = call.result and replace(call.result, text=self._neutral(call.result.text))
        history.skipped, history.longest_silence = clock.skipped, clock.longest_silence
        history.waited_for_real = clock.waited_for_real

    async def _claims_success(self, history: History, baseline: Baseline | None) -> bool:
        success, ended = self._settings.success, history.exit
        if history.stop is not None:
            return False
        if success is None:
            return ended.code == 0 and history.admission is None
        if success.status is not None:
            return history.http_status == success.status
        if baseline is not None and ended.code != baseline.exit_code:
            return False
        if self._success_check is None:
            pattern = re.compile(success.output or "", re.MULTILINE)
            return any(pattern.search(output) for output in (ended.stdout, ended.stderr))
        try:
            async with asyncio.timeout(self._settings.limits.trial_seconds):
                return (await self._success_check.run(RunOptions(stdin=ended.stdout))).code == 0
        except TimeoutError:
            history.stop = Stop("unknown", "the `success` command did not finish")
            return False

    async def _consult_oracles(self, history: History) -> None:
        for oracle in self._oracles:
            try:
                async with asyncio.timeout(self._settings.limits.trial_seconds):
                    harm = await oracle.find_harm(history)
                history.verdicts[oracle.name] = harm and self._neutral(harm)
            except Exception as error:
                cause = self._neutral(clip(f"{type(error).__name__}: {error}", 300))
                history.undecided[oracle.name] = f"the oracle `{oracle.name}` crashed: {cause}"

    async def _serve(self, name: str, http: HttpRequest, connection: Connection) -> None:
        if self._running is None:
            return connection.send(json_response(503, {"error": "no trial is running"}))
        trial, actions = self._running
        if name == MODEL:
            return await (self._model or trial.serve_model)(http, connection)
        return await actions.serve_http(name, self._backends[name], http, connection)

    def _launcher(self, command: Sequence[str], *, serves: bool = False) -> Launcher:
        front, databases = self._front, self._databases.by_name
        allowed = [parse_address(each) for each in self._settings.allow]
        allowed += self._databases.servers
        names = {each.key: name for name, each in databases.items()}
        launcher = Launcher(
            str(len(self._launchers)),
            [self._in_copy(word) for word in command],
            workspace=self._workspace,
            cwd=self._cwd,
            env=self._env | ({"PORT": "{port}"} if serves else {}),
            reach=Reach(list(front.names), allowed, front.hosts, front.authority, names),
        )
        self._launchers.append(launcher)
        return launcher

    def _in_copy(self, word: str) -> str:
        """An absolute path to one of the user's files means the working folder's copy of it."""
        if not os.path.isabs(word) or not os.path.exists(word):
            return word
        original = Path(word).parent.resolve() / Path(word).name
        copy = self._workspace.copy_of(original)
        copied = any(original.is_relative_to(each) for each in self._workspace.layout.originals)
        return str(copy) if copied and copy.exists() and copy.resolve() == copy else word

    def _neutral(self, text: str) -> str:
        for particular, general in self._particulars.items():
            text = text.replace(particular, general)
        return self._environment.redact(text)

    def _adapted(self, plan: ImportPlan, learnt_on: "Stage") -> ImportPlan:
        """The plan with this stage's folder and ports in place of the other's."""
        text = json.dumps(plan)
        for theirs, ours in zip(learnt_on._particulars, self._particulars, strict=True):
            text = text.replace(theirs, ours)
        adapted: ImportPlan = json.loads(text)
        return adapted
