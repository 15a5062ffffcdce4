"""A client's connection to a mail server, which aiosmtpd plays."""

import asyncio
import email.policy
import logging
import ssl
from contextlib import suppress
from typing import Any

from aiosmtpd.smtp import SMTP, AuthResult, Envelope

from shakeout.explore.log.fields import digest_of
from shakeout.explore.log.marks import MARKER
from shakeout.explore.services.source import Operation, Traits
from shakeout.explore.stage.server import Line, Server
from shakeout.explore.stage.service_calls import ServiceCalls

logging.getLogger("mail.log").disabled = True  # it would log logins, and each reset of ours


class MailLine(Line):
    def __init__(self, server: Server, calls: ServiceCalls, tls: ssl.SSLContext | None) -> None:
        """`tls` is for STARTTLS."""
        super().__init__(server)
        self._calls = calls
        self._is_answering = True  # the server speaks first
        self.protocol = _Session(self, tls)

    def owe_an_answer(self, owes: bool) -> None:
        self._is_answering = owes

    async def handle_DATA(self, _server: SMTP, _session: object, envelope: Envelope) -> str:
        async def deliver() -> tuple[bool, object]:
            return True, None

        traits = Traits(Operation("SMTP", "send", _values_of(envelope)), honours_keys=False)
        work = asyncio.ensure_future(self._calls.serve_command("smtp", traits, self, deliver))
        self._server.spawn(work)
        # A message that was sent whole counts, also if its sender has gone.
        is_taken = await asyncio.shield(work) == "answer"
        return "250 OK" if is_taken else f"451 try again later ({MARKER})"


class _Session(SMTP):
    """Tells its line what happens, so that time is skipped only while no answer is owed."""

    def __init__(self, line: MailLine, tls: ssl.SSLContext | None) -> None:
        super().__init__(
            line,
            hostname="shakeout",
            enable_SMTPUTF8=True,
            tls_context=tls,
            authenticator=lambda *_: AuthResult(success=True),
            auth_require_tls=False,
            loop=asyncio.get_running_loop(),
        )
        self._line = line

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self.transport is None:  # it is called again after STARTTLS
            self._line.connection_made(transport)
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._line.owe_an_answer(True)
        super().data_received(data)

    def eof_received(self) -> bool:
        super().eof_received()
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self._line.connection_lost(error)
        super().connection_lost(error)

    async def push(self, status: Any) -> None:
        await super().push(status)
        self._line.owe_an_answer(False)


def _values_of(envelope: Envelope) -> dict[str, object]:
    """Less the date, the id and the boundaries, which are new in every message."""
    content = envelope.original_content or b""
    values: dict[str, object] = {"from": envelope.mail_from, "to": envelope.rcpt_tos}
    with suppress(Exception):  # the parser has no one error for a malformed header
        message = email.message_from_bytes(content, policy=email.policy.default)
        parts: Any = (each for each in message.walk() if not each.is_multipart())
        bodies = [
            part.get_content().strip()
            if part.get_content_maintype() == "text"
            else digest_of(part.get_payload(decode=True))
            for part in parts
        ]
        return values | {"subject": str(message["subject"] or ""), "text": "\n".join(bodies)}
    return values | {"text": content.decode(errors="replace")}
