"""The Python API."""

import getpass
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from shakeout.base.errors import InputError, missing_extra
from shakeout.goals.errors import StoreError

if TYPE_CHECKING:
    from shakeout.goals.service import Service

DEFAULT_DATABASE = ".shakeout/goals.db"

# How long `run` sits out a database that is away. `work` does so for ever.
_PATIENCE_SECONDS = 10

_log = logging.getLogger("shakeout.goals")


def require_extra() -> None:
    if not (find_spec("sqlalchemy") and find_spec("alembic")):
        raise missing_extra("running goals", "goals")


def open_service(database: str, *, create: bool = True) -> "Service":
    require_extra()
    from shakeout.goals.service import Service

    return Service(database, create=create)


class Runtime:
    """Goals in one database. Any number of threads, processes and hosts may each have one.

    `database` is a SQLite file's path, or a sqlite:// or postgresql:// URL. `functions` are what
    `python: NAME` refers to in a goal. With `create=False`, a missing SQLite file is an error.

    Whatever is refused raises `InputError`. A database that cannot be used raises `StoreError`,
    and the call may then be made again.
    """

    def __init__(
        self,
        database: str | os.PathLike[str] = DEFAULT_DATABASE,
        *,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        create: bool = True,
    ) -> None:
        self._service = open_service(os.fspath(database), create=create)
        self._functions = dict(functions or {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._service.close()

    def submit(
        self,
        goal: str | os.PathLike[str] | Mapping[str, Any],
        *,
        id: str | None = None,
        update: bool = False,
    ) -> str:
        """Stores a goal file, or a mapping with its keys, and returns the goal's id.

        Submitting it again changes nothing. A changed goal is refused, unless `update` is given.
        """
        from shakeout.base.documents import Document
        from shakeout.goals import goal_file, loading

        if isinstance(goal, Mapping):
            folder = Path.cwd()
            spec = loading.goal_from(goal, folder)
        else:
            folder = Path(goal).absolute().parent.resolve()
            spec = loading.goal_in(Document(Path(goal)))
        if id is not None:
            if cause := goal_file.name_problem(id):
                raise InputError(f"the id {cause}")
            spec = spec.model_copy(update={"id": id})
        self._service.submit(spec, folder, update=update)
        return spec.id

    def run(self, goal_id: str, *, wait: bool = False) -> dict[str, Any]:
        """Works on one goal until it ends or needs a person, and returns its status.

        With `wait`, it stays for people's answers too.
        """
        from shakeout.goals.loading import check_extras
        from shakeout.goals.storage.store import can_move
        from shakeout.goals.views import waits_in
        from shakeout.goals.workers.worker import Worker

        explained = set()

        def enough() -> bool:
            graph = self._service.store.read(goal_id)
            if (graph.ended or not wait) and not can_move(graph):
                return True
            for each in waits_in(graph):
                subject = each["work"], each["on"], graph.works[each["work"]].owner
                if each["on"] != "work" and subject not in explained:
                    explained.add(subject)
                    _log.info("%s %s", each["work"], each["text"])
            return False

        spec = self._service.store.read(goal_id).spec
        check_extras(spec)
        worker = Worker(
            self._service,
            functions=self._functions,
            goal=goal_id,
            slots=spec.limits.max_concurrent_tasks,
            warn=_log.warning,
        )
        worker.run(enough, patience=None if wait else _PATIENCE_SECONDS)
        return self.status(goal_id)

    def work(self, *, queue: str = "default", jobs: int = 4, until_idle: bool = False) -> None:
        """Works on every goal of a queue, `jobs` at a time, until it is interrupted.

        With `until_idle`, it returns once each goal has ended or needs a person.
        """
        from shakeout.goals.workers.worker import Worker

        if jobs < 1:
            raise InputError("a worker needs at least 1 job at a time")
        worker = Worker(
            self._service, functions=self._functions, queue=queue, slots=jobs, warn=_log.warning
        )
        worker.run(lambda: until_idle and not self._service.store.expects_work(queue))

    def status(self, goal_id: str) -> dict[str, Any]:
        """What `shakeout goal status --json` prints."""
        from shakeout.goals.views import status_of

        return status_of(self._service.store.read(goal_id))

    def log(self, goal_id: str) -> list[dict[str, Any]]:
        """Every change to the goal, oldest first."""
        from shakeout.goals.views import event_json

        return [event_json(event) for event in self._service.store.events(goal_id)]

    def decide(
        self, goal_id: str, decision: str, option: str, *, note: str = "", by: str | None = None
    ) -> None:
        """Answers a pending Decision. A second answer to it is refused."""
        from shakeout.base.secrets import Redactor

        note = Redactor.of_environment(os.environ)(note)
        self._service.decide(goal_id, decision, option, note, by or _user())
        self._send_notices(goal_id)

    def pause(self, goal_id: str) -> None:
        """Nothing more starts. Running jobs go on up to their next tool call."""
        self._service.pause(goal_id)

    def resume(self, goal_id: str) -> None:
        self._service.resume(goal_id)

    def cancel(self, goal_id: str) -> None:
        """Ends the goal for good. Running jobs lose their leases and are stopped."""
        self._service.cancel(goal_id, f"{_user()} canceled it")
        self._send_notices(goal_id)

    def _send_notices(self, goal_id: str) -> None:
        """There may be no worker to tell of what a person has just brought about."""
        from shakeout.goals.workers.telling import send_notices

        with suppress(StoreError):  # the change is made, and its notice is in the outbox
            send_notices(self._service, goal_id, _user(), _log.warning)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container whose user has no name
        return f"user {os.getuid()}"
