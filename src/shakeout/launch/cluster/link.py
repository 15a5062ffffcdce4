"""The connection to a Dask scheduler, and every use of Dask's client."""

import asyncio
import logging
import pickle
import uuid
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from shakeout.base.errors import InputError, missing_extra
from shakeout.launch.cluster.host import Failure, Job, Unfit

_SECONDS_TO_CONNECT = 5
_SECONDS_TO_ANSWER = 30


class Link:
    def __init__(self, address: str) -> None:
        _check_address(address)
        try:
            import distributed
        except ImportError:
            raise missing_extra("--scheduler", "cluster") from None
        # We say what went wrong in our own words, and Dask would add tracebacks.
        for name in ("distributed", "distributed.client", "tornado.application"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")
        self.address = address
        self._dask: Any = distributed
        self._session = f"shakeout-{uuid.uuid4().hex}"
        self._opened_on: set[str] = set()
        self._client: Any = None
        self._job: Any = None
        self._identify, self._call, self._close_session = _self_contained_functions()
        self._identity = self._identify()

    @property
    def is_lost(self) -> bool:
        """Dask may reconnect, but by then it has cancelled every task, the job included."""
        return self._client.status != "running" or (self._job is not None and self._job.cancelled())

    async def connect(self) -> None:
        try:
            self._client = self._dask.Client(
                self.address, asynchronous=True, set_as_default=False, timeout=_SECONDS_TO_CONNECT
            )
            await self._client
        except Exception as error:  # whatever else listens there may answer anything
            cause = error.__cause__ or error
            detail = "the connection was refused" if "Refused" in str(cause) else str(cause)
            raise InputError(
                f"--scheduler: no Dask scheduler answers at {self.address}: "
                f"{detail or 'it timed out'}"
            ) from None

    async def close(self) -> None:
        """Returns once the workers have cleaned up. Those out of reach do so by themselves."""
        if self._client is None:
            return
        if self._opened_on and self._client.status == "running":
            with suppress(Exception):
                async with asyncio.timeout(_SECONDS_TO_ANSWER):
                    there = [each for each in await self.workers() if each in self._opened_on]
                    await self._client.run(
                        self._close_session, self._session, workers=there, on_error="ignore"
                    )
        with suppress(Exception):
            async with asyncio.timeout(_SECONDS_TO_CONNECT):
                await self._client.close()

    async def workers(self) -> dict[str, int]:
        """Their addresses and numbers of threads. Raises OSError if the scheduler is lost."""
        if self.is_lost:
            raise ConnectionError
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                return dict(await self._client.nthreads())
        except RuntimeError as error:  # the client closed meanwhile
            raise ConnectionError from error

    async def check_version(self, worker: str) -> None:
        answers = await self._client.run(self._identify, workers=[worker])
        (version, digest), (our_version, our_digest) = answers[worker], self._identity
        if version is None:
            raise Unfit(f"Shakeout is not installed there; install {our_version}")
        if version != our_version:
            raise Unfit(f"it has Shakeout {version}, and this is {our_version}")
        if digest != our_digest:
            raise Unfit(f"its Shakeout {version} was built from other source than this one")

    def publish(self, job: Job) -> None:
        """Uploads it once; workers fetch it from each other."""
        self._job = self._client.submit(bytes, pickle.dumps(job), key=self._session)

    async def open_job(self, worker: str) -> None:
        self._opened_on.add(worker)
        await self._ask(worker, "open_session", self._job)

    async def run_batch(self, worker: str, items: Sequence[object]) -> list[Any]:
        return await self._ask(worker, "serve", pickle.dumps(items))

    async def _ask(self, worker: str, function: str, message: object) -> list[Any]:
        executor: Executor = self._client.get_executor(workers=[worker], pure=False)
        task = asyncio.wrap_future(executor.submit(self._call, function, self._session, message))
        # A plain `await` would pass cancellation on, both ways. Dask cannot stop a running task,
        # and its executor raises when a cancelled one finishes.
        await asyncio.wait([task])
        if task.cancelled():
            raise Unfit("Dask cancelled its task")
        answer: list[Any] | Failure = pickle.loads(task.result())
        if isinstance(answer, Failure):
            raise Unfit(answer.reason)
        return answer


def _self_contained_functions() -> tuple[Callable[..., Any], ...]:
    """Nested functions are pickled by value, so they load where Shakeout is absent or differs."""

    def identify() -> tuple[str | None, str]:
        import hashlib
        from importlib import metadata, util
        from pathlib import Path

        spec, digest = util.find_spec("shakeout"), hashlib.sha256()
        if spec is None or spec.origin is None:
            return None, ""
        for path in sorted(Path(spec.origin).parent.rglob("*.py")):
            digest.update(path.read_bytes())
        return metadata.version("shakeout"), digest.hexdigest()

    def call(function: str, session: str, message: bytes) -> Any:
        from distributed import get_worker

        from shakeout.launch.cluster import worker_sessions

        return getattr(worker_sessions, function)(get_worker(), session, message)

    async def close_session(session: str) -> None:
        from shakeout.launch.cluster import worker_sessions

        await worker_sessions.close_session(session)

    return identify, call, close_session


def _check_address(address: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme in ("tcp", "tls") and parts.hostname and parts.port and not parts.path:
            return
    raise InputError(f"--scheduler: `{address}` must be HOST:PORT, with tcp://, tls:// or neither")
