"""A stage's ports, and which of the model and the services each request is for."""

import ssl
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from shakeout.explore.scenario.settings import is_host_name, parse_address
from shakeout.explore.stage.server import Connection, HttpRequest, Server, json_response

MODEL, _PROXY = "<model>", "<proxy>"

Handler = Callable[[str, HttpRequest, Connection], Awaitable[None]]


class Front:
    def __init__(self, services: Iterable[str], handler: Handler) -> None:
        self.server = Server(self._serve)
        self.names: dict[int, str] = {}  # what each port stands for
        self.urls: dict[str, str] = {}
        self.hosts: dict[str, list[int]] = {}  # the plain and TLS ports of each stubbed host
        self.authority: Path | None = None
        self.refused: list[str] = []
        self._services = list(services)
        self._handler = handler
        self._tls: ssl.SSLContext | None = None

    @property
    def proxy(self) -> str:
        return self.urls[_PROXY]

    async def open(self, home: Path) -> None:
        for name in (MODEL, _PROXY, *self._services):
            port = await self.server.listen()
            self.names[port], self.urls[name] = name, f"http://127.0.0.1:{port}"
            if is_host_name(name):
                self.hosts[name] = [port]
        if self.hosts:
            from shakeout.explore.stage.authority import issue  # slow to import

            self.authority, self._tls = issue(list(self.hosts), home)
        for name, ports in self.hosts.items():
            ports.append(await self.server.listen(self._tls))
            self.names[ports[-1]] = name

    async def _serve(self, http: HttpRequest, connection: Connection) -> None:
        name = connection.tunnel_to or self.names[http.port]
        if name != _PROXY:
            return await self._handler(name, http, connection)
        try:
            host, port = parse_address(http.target)
        except ValueError:
            return connection.send(json_response(400, {"error": "this is Shakeout's proxy"}))
        if http.method == "CONNECT":
            if host in self.hosts:
                return await connection.accept_tunnel(host, None if port == 80 else self._tls)
        else:
            # Some clients ignore the ports in NO_PROXY, and send what is for us this way too.
            own = self.names.get(port or 0, _PROXY) if host == "127.0.0.1" else _PROXY
            if (name := host if host in self.hosts else own) != _PROXY:
                http.port, http.target = port or 80, "/" + "".join(http.target.split("/", 3)[3:])
                return await self._handler(name, http, connection)
        self.refused.append(f"[{host}]:{port or 80}" if ":" in host else f"{host}:{port or 80}")
        return connection.send(json_response(403, {"error": "refused by Shakeout"}))
