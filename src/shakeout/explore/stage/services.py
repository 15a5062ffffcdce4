"""Real services: a process started for the trial, or a URL."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from shakeout.base.wording import clip
from shakeout.explore.log.events import Source
from shakeout.explore.services.messages import HOP_BY_HOP as HOP_BY_HOP
from shakeout.explore.services.messages import HttpRequest, HttpResponse
from shakeout.explore.services.source import ServiceDown as ServiceDown
from shakeout.explore.services.source import Traits
from shakeout.launch.launcher import Launcher
from shakeout.launch.runs import Exit, ImportPlan, RunOptions

if TYPE_CHECKING:
    import aiohttp

_ANSWER_SECONDS = 60


class Upstream:
    kind: Source = "real"

    def __init__(self, title: str, url: str, timeout: float | None = _ANSWER_SECONDS) -> None:
        self._title = title
        self._timeout = timeout
        parts = urlsplit(url)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._session: aiohttp.ClientSession | None = None

    async def begin(self, options: RunOptions) -> None:
        """Get ready for a trial."""

    async def traits_of(self, request: HttpRequest) -> Traits:
        return Traits()

    async def answer(
        self, request: HttpRequest, on_sent: Callable[[], None] = lambda: None
    ) -> HttpResponse:
        import aiohttp  # slow to import, and stubs do without it
        from yarl import URL

        async def tell(_: object, context: Any, __: object) -> None:
            context.trace_request_ctx["on_sent"]()

        if self._session is None:
            tracing = aiohttp.TraceConfig()
            tracing.on_request_headers_sent.append(tell)
            self._session = aiohttp.ClientSession(
                # On a reused connection aiohttp may send a request twice, which we would not count.
                connector=aiohttp.TCPConnector(force_close=True),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
                timeout=aiohttp.ClientTimeout(total=self._timeout),
                auto_decompress=False,
                trace_configs=[tracing],
            )
        headers = {name: text for name, text in request.headers.items() if name not in HOP_BY_HOP}
        try:
            async with self._session.request(
                request.method,
                URL(self._origin + request.target, encoded=True),
                headers=headers | {"accept-encoding": "identity"},
                data=request.body or None,
                allow_redirects=False,
                trace_request_ctx={"on_sent": on_sent},
            ) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = clip(str(error)) or f"no reply within {_ANSWER_SECONDS} s"
            raise ServiceDown(f"{self._title} did not answer: {cause}") from None
        ours = f"http://127.0.0.1:{request.port}"
        passed = [
            (name, text.replace(self._origin, ours) if name.lower() == "location" else text)
            for name, text in reply.headers.items()
            if name.lower() not in HOP_BY_HOP
        ]
        return HttpResponse(reply.status, body, passed)

    async def end(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None


class Started(Upstream):
    """Started anew for every trial, so that each finds it in the same state."""

    def __init__(
        self,
        title: str,
        launcher: Launcher,
        start_seconds: float,
        timeout: float | None = _ANSWER_SECONDS,
        port: int | None = None,
    ) -> None:
        """`port` is for a server that takes no other."""
        self._start_seconds = start_seconds
        self._port = port
        super().__init__(title, "http://127.0.0.1", timeout)
        self.ended = Exit()
        self.launcher = launcher
        self.imports: ImportPlan | None = None
        self._run: asyncio.Task[Exit] | None = None

    async def begin(self, options: RunOptions) -> None:
        await self.start(RunOptions(learn=options.learn, shift=options.shift))

    async def start(self, options: RunOptions) -> None:
        port = self._port or self.launcher.next_port or _free_port()
        if self._port and _is_listening(port):  # our requests would go to someone else's server
            raise ServiceDown(f"{self._title} needs the port {port}, which is in use")
        self._origin = f"http://127.0.0.1:{port}"
        self._run = asyncio.create_task(
            self.launcher.run(replace(options, substitute={"{port}": str(port)}))
        )
        loop = asyncio.get_running_loop()
        began = loop.time()
        while not _is_listening(port):
            if self._run.done() or loop.time() > began + self._start_seconds:
                ended_early = self._run.done()
                elsewhere = self.launcher.ports_and_processor_time()[0]
                self.launcher.stop()
                ended = await self._run
                late = f"never listened within {self._start_seconds:g} s (`limits.startSeconds`)"
                late += f", except at {elsewhere[0]}" if elsewhere else ""
                what = f"exited with code {ended.code}" if ended_early else late
                output = (ended.stderr or ended.stdout)[-1500:].strip()
                raise ServiceDown(
                    f"{self._title} {what}; it must listen on 127.0.0.1 at "
                    f"{self._port or '{port}'} (also in $PORT)\n{output}".strip()
                )
            await asyncio.sleep(0.001 + (loop.time() - began) / 20)

    async def end(self) -> None:
        await super().end()
        if self._run is not None:
            run, self._run = self._run, None
            await asyncio.sleep(0)  # the run may not have been ordered yet
            self.launcher.stop()
            self.ended = await run
            self.imports = self.imports or self.ended.imports


_recent_ports: dict[int, None] = {}


def _free_port() -> int:
    """A port that is free now, and that no other stage has just been given."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _recent_ports:
            _recent_ports[port] = None
            if len(_recent_ports) > 256:
                del _recent_ports[next(iter(_recent_ports))]
            return port


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        # Connecting to a closed loopback port can, by chance, connect a socket to itself.
        return probe.connect_ex(("127.0.0.1", port)) == 0 and probe.getsockname()[1] != port
