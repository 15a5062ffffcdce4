"""The user of an agent that is a server: sends the scenario's requests, one after another."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from shakeout.explore.faults import type_of
from shakeout.explore.faults.moves import Move
from shakeout.explore.log.events import Attempt, Stop, UserRequest
from shakeout.explore.log.places import UserPlace
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Drive
from shakeout.explore.stage.server import HttpRequest, HttpResponse
from shakeout.explore.stage.services import ServiceDown, Started
from shakeout.explore.stage.trial import Trial
from shakeout.explore.stage.user.driver import Driver, Outcome
from shakeout.explore.stage.user.requests import NoSuchValue, http_request, with_texts
from shakeout.explore.stage.user.streams import errors_in
from shakeout.launch.runs import Exit, RunOptions

_Role = Literal["scripted", "redelivered", "overlapping", "further"]
_MOST_APPROVALS = 50


class Client(Driver):
    """A server's exit code is 0 for a 2xx, or else its status; its replies count as output."""

    def __init__(self, trial: Trial, scenario: Scenario, resume: Sequence[str] | None) -> None:
        super().__init__(trial, scenario, resume)
        self._server = Started(
            "the agent", trial.agent, self._settings.limits.start_seconds, None, self._settings.port
        )
        self._due = deque(self._settings.requests)
        self._replies: list[HttpResponse] = []  # to the scenario's own requests
        self._sent: list[tuple[str, HttpRequest]] = []  # with each one's route
        self._asking: asyncio.Task[HttpResponse | None] | None = None
        self._beside: list[asyncio.Task[HttpResponse | None]] = []
        self._has_hung_up = self._delays_next = False
        self._printed = 0

    async def make(self, move: Move, at: Attempt) -> bool:
        if move.act == "hang-up" and self._asking:
            self._has_hung_up = True
            self._asking.cancel()
            await self._trial.clock.until_idle(hooked=self._trial.agent.is_hooked)
        elif move.act == "resend":
            await self._send_beside(*self._sent[-1], "redelivered")
        elif move.act == "write" and (second := self._with_message(self._new_message())):
            self._delays_next = move.first_finishes
            await self._send_beside(*second, "overlapping")
        else:
            return await super().make(move, at)
        return True

    def delays_next_call(self) -> bool:
        delays, self._delays_next = self._delays_next, False
        return delays

    async def _run_process(self, options: RunOptions) -> Outcome:
        trial, clock = self._trial, self._trial.clock
        clock.paused = True  # a server that is starting has nothing to skip to
        try:
            await self._server.start(options)
            try:
                await self._converse()
                clock.paused = True
                await clock.until_idle(hooked=trial.agent.is_hooked)
            except ServiceDown:
                pass  # it died or was ended, which its exit tells
        finally:
            for task in self._beside:
                task.cancel()
            await asyncio.gather(*self._beside, return_exceptions=True)
            await self._server.end()
        return self._outcome(self._server.ended)

    def _next_command(self, ended: Exit) -> Sequence[str] | None:
        trial = self._trial
        trial.killed_at = trial.killed_at or self._cancelled_at
        return self._resume if trial.killed_at else None

    async def _converse(self) -> None:
        """A request that had its reply before a kill is not sent again."""
        while self._due and not self._has_failed:
            if not await self._ask(self._due[0]):
                return
        if not self._has_failed or self._has_hung_up:
            # Every clean run pays this wait where time cannot be skipped.
            patience = 5.0 if self._trial.baseline else 1.0
            await self._trial.clock.linger(self._may_have_work_left, real_seconds=patience)
        await asyncio.gather(*self._beside)
        while (
            self._goes_on
            and (text := self._further_message())
            and (further := self._with_message(text))
        ):
            response = await self._send(*further, "further")
            if response is None or response.status >= 300:
                break

    async def _ask(self, drive: Drive) -> bool:
        """Whether the server is still there."""
        trial = self._trial
        try:
            request = http_request(drive, self._replies[-1] if self._replies else None)
        except NoSuchValue as error:
            if trial.baseline is None:
                trial.stop(Stop("unknown", str(error)))
            self._has_hung_up = True  # the user has nothing to go on with
            return True
        self._sent.append((drive.route, request))
        self._asking = asyncio.create_task(self._send(drive.route, request, "scripted"))
        try:
            await asyncio.wait([self._asking])
        finally:
            self._asking.cancel()
        if self._asking.cancelled():
            return True
        if (response := self._asking.result()) is None:
            return False
        self._due.popleft()
        self._replies.append(response)
        self._answer_prompt(response)
        if self._runs_again:
            self._runs_again = False
            await self._send(drive.route, request, "redelivered")
        return self._goes_on

    def _answer_prompt(self, response: HttpResponse) -> None:
        text = response.body.decode(errors="replace")
        prompt = next((each for each in self._settings.approvals if each.prompt in text), None)
        if prompt and response.status < 300 and len(self._replies) < _MOST_APPROVALS:
            answer = prompt.approve if self._be_asked(prompt).is_given else prompt.decline
            assert isinstance(answer, Drive)
            self._due.appendleft(answer)

    async def _send(self, route: str, request: HttpRequest, role: _Role) -> HttpResponse | None:
        """None if the server is killed first."""
        trial = self._trial
        draft = UserRequest(place=UserPlace("request", route), role=role, cause=trial.latest)
        if role != "scripted":  # no fault is addressed to these
            draft = replace(draft, place=UserPlace("request", f"{route} ({role})"))
        event = trial.record(trial.strike(draft)[0])
        if event.fault:
            trial.killed_at = event
            return None
        if event.move and isinstance(move := type_of(event.move), Move):
            await self.make(move, event)
        with trial.clock.while_sending() as on_sent:
            response = await self._server.answer(request, on_sent)
        assert response is not None
        trial.recorder.complete(event, status=response.status, stream_errors=errors_in(response))
        return response

    async def _send_beside(self, route: str, request: HttpRequest, role: _Role) -> None:
        async def send() -> HttpResponse | None:
            try:
                return await self._send(route, request, role)
            except ServiceDown:
                return None

        self._beside.append(asyncio.create_task(send()))
        await asyncio.sleep(0)  # it begins, and so stops the clock, before the other call waits

    def _with_message(self, text: str) -> tuple[str, HttpRequest] | None:
        """The latest request that holds the user's words, with these in their place."""
        baseline = self._trial.baseline
        said = baseline.user_texts if baseline else ()

        def changed(value: str) -> str:
            return text if value in said else value

        for index, drive in reversed(list(enumerate(self._settings.requests))):
            if with_texts(drive.body, changed) != drive.body and index <= len(self._replies):
                further = drive.model_copy(update={"body": with_texts(drive.body, changed)})
                try:
                    return drive.route, http_request(
                        further, self._replies[index - 1] if index else None
                    )
                except NoSuchValue:
                    continue
        return None

    @property
    def _goes_on(self) -> bool:
        return not (self._trial.stopped or self._trial.killed_at or self._cancelled_at)

    @property
    def _has_failed(self) -> bool:
        return self._has_hung_up or any(each.status >= 300 for each in self._replies[-1:])

    def _may_have_work_left(self) -> bool:
        """In the background: something that the clean run does, or a retry of what just failed."""
        trial = self._trial
        if not self._goes_on:
            return False
        attempts = trial.recorder.so_far().attempts
        if trial.baseline is None or not trial.baseline.sites <= {each.site for each in attempts}:
            return True
        was_redelivered = any(isinstance(e, UserRequest) and e.role != "scripted" for e in attempts)
        return (
            was_redelivered
            or self._has_hung_up
            or any({each.place: each.fault for each in attempts}.values())
        )

    def _outcome(self, ended: Exit) -> Outcome:
        new, self._printed = self._replies[self._printed :], len(self._replies)
        ended.stdout += "\n".join(each.body.decode(errors="replace") for each in new)
        status = self._replies[-1].status if self._replies else None
        if status is not None and status >= 300:
            ended.code = status
        elif self._due:
            ended.code, status = ended.code or 1, None
        else:
            ended.code = 0
        return Outcome(ended, status, sum(map(errors_in, self._replies)))
