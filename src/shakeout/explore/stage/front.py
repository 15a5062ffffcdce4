"""A stage's ports, and which of the model and the services each request is for."""

import asyncio
import re
import ssl
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from shakeout.explore.scenario.settings import Settings, is_variable
from shakeout.explore.scenario.values import REDIS, SMTP, parse_address
from shakeout.explore.services import hosts
from shakeout.explore.services.messages import HttpRequest, json_response
from shakeout.explore.stage.authority import Authority
from shakeout.explore.stage.server import Connection, Server
from shakeout.launch.environment import Diversion
from shakeout.wire.hosts import speaks_a_dialect

MODEL, _PROXY, _ANY_HOST = "<model>", "<proxy>", "<host>"
_ABSOLUTE = re.compile(r"(https?)://([^/?]*)/?(.*)", re.IGNORECASE)

Handler = Callable[[str, HttpRequest, Connection], Awaitable[None]]


@dataclass
class Visits:
    """The hosts that one trial has asked for."""

    refused: list[str] = field(default_factory=list)  # addresses
    answered: set[str] = field(default_factory=set)  # the names of their services
    model_hosts: dict[str, None] = field(default_factory=dict)  # known only by their requests
    tunnels: list[str] = field(default_factory=list)


class Front:
    def __init__(
        self, settings: Settings, handler: Handler, has_route: Callable[[str, HttpRequest], bool]
    ) -> None:
        self.server = Server(self._serve)
        self.names: dict[int, str] = {}  # what each port stands for
        self.urls: dict[str, str] = {}
        self.visits = Visits()
        self._models_at_hosts = True
        self._services = settings.services
        self._is_open = settings.stand_ins == "auto"
        self._variables = [name for name, each in self._services.items() if is_variable(name, each)]
        self._hosts = self._services.keys() - self._variables
        self._handler = handler
        self._has_route = has_route

    @property
    def proxy(self) -> str:
        return self.urls[_PROXY]

    async def open(
        self,
        home: Path,
        redis: Callable[[], asyncio.Protocol],
        mail: Callable[[ssl.SSLContext | None], asyncio.Protocol],
    ) -> None:
        self.authority = Authority(home)
        for name in (MODEL, _PROXY, *self._variables):
            port = await self.server.listen()
            self.names[port], self.urls[name] = name, f"http://127.0.0.1:{port}"
        port = self.server.listen_for_any(self.authority.context_for)
        self.names[port] = _ANY_HOST
        by_port: dict[int, int | None] = dict.fromkeys(hosts.MODEL_PORTS, port)
        if self._is_open:
            by_port |= dict.fromkeys(hosts.FOREIGN_PORTS)
        if self._is_open or REDIS in self._hosts:
            self.server.by_first_byte[b"*"] = redis
            by_port |= dict.fromkeys(hosts.REDIS_PORTS, port)
        if self._is_open or SMTP in self._hosts:
            tls = self.authority.context_for()
            plain = await self.server.listen(lambda: mail(tls))
            secure = await self.server.listen(lambda: mail(None), tls)
            self.names |= dict.fromkeys((plain, secure), _ANY_HOST)
            by_port |= dict.fromkeys(hosts.MAIL_PORTS, plain)
            by_port |= dict.fromkeys(hosts.SECURE_MAIL_PORTS, secure)
        self.diversion = Diversion(
            dict.fromkeys(self._hosts, port), by_port, port if self._is_open else None
        )

    def begin(self, *, models_at_hosts: bool) -> None:
        self._models_at_hosts = models_at_hosts
        self.visits, self.server.has_had_strangers = Visits(), False

    def refused(self, diverted: Iterable[str]) -> list[str]:
        """`diverted` are the addresses that the guards sent here."""
        unheard = [*diverted, *self.visits.tunnels] if self.server.has_had_strangers else []
        ends = ((each, *parse_address(each)) for each in unheard)
        return self.visits.refused + [
            address
            for address, host, port in ends
            if hosts.service_name(host, port or 0) not in self.visits.answered
            if port not in (*hosts.REDIS_PORTS, *hosts.MAIL_PORTS, *hosts.SECURE_MAIL_PORTS)
        ]

    async def _serve(self, http: HttpRequest, connection: Connection) -> None:
        name = self.names[http.port]
        if name == _PROXY and http.method == "CONNECT" and connection.tunnel_to is None:
            return await self._tunnel(http, connection)
        authority, is_secure = http.headers.get("host", ""), connection.is_tls
        # A proxy is sent an absolute URI. So is the host itself, when urllib sends a request again.
        if absolute := _ABSOLUTE.fullmatch(http.target):
            is_secure, authority = absolute[1].lower() == "https", absolute[2]
            http.target = f"/{absolute[3]}"
        if name not in (_PROXY, _ANY_HOST):
            return await self._handler(name, http, connection)
        try:
            host, port = connection.tunnel_to or parse_address(authority)
        except ValueError:
            return connection.send(json_response(400, {"error": "this is Shakeout's proxy"}))
        host, port = host.rstrip("."), port or (443 if is_secure else 80)
        # Some clients ignore the ports in NO_PROXY, and send what is for us through the proxy too.
        if host == "127.0.0.1" and port in self.names:
            if self.names[port] in (_PROXY, _ANY_HOST):
                return connection.send(json_response(400, {"error": "this is Shakeout's proxy"}))
            http.port = port
            return await self._handler(self.names[port], http, connection)
        http.host = hosts.service_name(host, port)
        party = self._party_for(host, port, http)
        if party and (party != MODEL or self._models_at_hosts):
            self.visits.answered.add(http.host)
            return await self._handler(party, http, connection)
        self.visits.refused.append(hosts.address_of(host, port))
        if name == _PROXY and connection.tunnel_to is None:
            return connection.send(json_response(403, {"error": "refused by Shakeout"}))
        return connection.reset()  # the nearest thing to a refusal, once connected

    def _party_for(self, host: str, port: int, http: HttpRequest) -> str | None:
        declared = self._declared(host, port)
        if declared and (self._services[declared].is_real or self._has_route(declared, http)):
            return declared
        if speaks_a_dialect(http.method, http.target, http.decoded_body()):
            if not hosts.serves_models(host, port):
                self.visits.model_hosts[http.host] = None
            return MODEL
        if declared:
            return declared
        lists_models = http.host in self.visits.model_hosts and http.path.endswith("/models")
        if lists_models or hosts.serves_models(host, port):
            return MODEL
        # No guess is of any use to a client of MCP or of a WebSocket.
        is_plain = "websocket" not in http.headers.get("upgrade", "").lower() and not (
            b'"jsonrpc"' in http.body and "text/event-stream" in http.headers.get("accept", "")
        )
        return http.host if self._is_open and is_plain and hosts.may_be_guessed(host) else None

    def _declared(self, host: str, port: int) -> str | None:
        names = (hosts.address_of(host, port), hosts.service_name(host, port), host)
        return next((each for each in names if each in self._hosts), None)

    async def _tunnel(self, http: HttpRequest, connection: Connection) -> None:
        try:
            host, given = parse_address(http.target)
        except ValueError:
            return connection.send(json_response(400, {"error": "this is Shakeout's proxy"}))
        address = hosts.address_of(host, port := given or 443)
        is_heard = self.diversion.by_port.get(port, self.diversion.other)
        is_wanted = hosts.may_be_guessed(host) or hosts.serves_models(host, port)
        if self._declared(host, port) or (is_heard and is_wanted):
            self.visits.tunnels.append(address)
            tls = None if port in (80, hosts.MODEL_PORTS[1]) else self.authority.context_for(host)
            return await connection.accept_tunnel((host, port), tls)
        self.visits.refused.append(address)
        return connection.send(json_response(403, {"error": "refused by Shakeout"}))
