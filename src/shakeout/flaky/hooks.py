"""The user's shell hooks. Unlike a test run, a setup may leave a server running behind it."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from shakeout.base.processes import signal_group
from shakeout.base.secrets import Redactor

_SECONDS_FOR_A_HOOK = 1800
_BYTES_READ, _CHARACTERS_QUOTED = 64 * 1024, 1500  # so that no key is cut before it is redacted


class SetupFailed(Exception):
    pass


@dataclass(frozen=True)
class Hooks:
    scope: str  # as in the names of their flags
    setup: str | None
    teardown: str | None
    folder: Path
    env: Mapping[str, str]

    @asynccontextmanager
    async def around(self, teardown_failed: Callable[[str], None]) -> AsyncIterator[None]:
        """The teardown runs however the work ends, and after a setup that got only halfway."""
        try:
            if failure := await self._run("setup", self.setup):
                raise SetupFailed(failure)
            yield
        finally:
            if self.teardown:
                tearing_down = asyncio.ensure_future(self._run("teardown", self.teardown))
                try:
                    await asyncio.shield(tearing_down)
                finally:
                    if failure := await tearing_down:
                        teardown_failed(failure)

    async def _run(self, phase: str, script: str | None) -> str | None:
        if not script:
            return None
        with tempfile.TemporaryFile() as log:
            process = await asyncio.create_subprocess_shell(
                script,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(_SECONDS_FOR_A_HOOK):
                    if await process.wait() == 0:
                        return None
                ending = f"exited with {process.returncode}"
            except TimeoutError:
                ending = f"was ended after {_SECONDS_FOR_A_HOOK // 60} minutes"
            finally:
                if process.returncode is None:
                    signal_group(process.pid)
                    await process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _BYTES_READ))
            said = log.read().decode(errors="replace").strip()
        said = Redactor.of_environment(self.env)(said)[-_CHARACTERS_QUOTED:]
        return f"--{self.scope}-{phase} {ending}" + (f":\n{said}" if said else "")
