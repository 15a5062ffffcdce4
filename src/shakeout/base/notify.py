"""Telling someone, through a command or a webhook.

This is one delivery. Whoever owns the news keeps it until a delivery succeeds, so a receiver may
hear it twice, and knows a repeat by its id.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Annotated, Self
from urllib.parse import quote, urlsplit

from pydantic import Field, model_validator

from shakeout.base.documents import LenientSection, problem
from shakeout.base.forwarding import proxy_for
from shakeout.base.processes import signal_group
from shakeout.base.secrets import Redactor
from shakeout.base.wording import clip

_URL_EXPECTED = "a URL such as https://example.com/hook, without a user name or password"


class NotifyError(Exception):
    """The notice may not have arrived. The message holds no secret, and no webhook's path."""


class Notify(LenientSection):
    """Who is told. A command gets the notice as JSON on its standard input; a webhook, by POST."""

    command: str | None = None
    webhook: str | None = None
    timeout_ms: Annotated[float, Field(gt=0, le=600_000)] = 10_000

    @model_validator(mode="after")
    def _names_one_receiver(self) -> Self:
        if (self.command is None) == (self.webhook is None):
            raise problem("give either `command` or `webhook`")
        if self.command is not None and (not self.command.strip() or "\0" in self.command):
            raise problem("expected a shell command", "command")
        if self.webhook is not None and not (self.webhook.startswith("$") or _is_url(self.webhook)):
            raise problem(f"expected a $VARIABLE, or {_URL_EXPECTED}", "webhook")
        return self


@dataclass(frozen=True)
class Notice:
    id: str  # the same in every delivery of the same news
    kind: str
    text: str  # for a person; chat services show a field of this name
    details: Mapping[str, object] = field(default_factory=dict)

    def as_json(self) -> bytes:
        head = {"id": self.id, "kind": self.kind, "text": self.text}
        return json.dumps({**head, **self.details, **head}).encode()


def deliver(notify: Notify, notice: Notice, folder: Path | str | None = None) -> None:
    """Blocks for about `timeoutMs` at most, and raises NotifyError. A command runs in `folder`."""
    seconds = notify.timeout_ms / 1000
    if notify.command is not None:
        _run(notify.command, notice, folder, seconds)
    else:
        _post(notify.webhook or "", notice, seconds)


def _run(command: str, notice: Notice, folder: Path | str | None, seconds: float) -> None:
    # Files, not pipes: a command may ignore its input, or leave a child that holds its output.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(notice.as_json() + b"\n")
        given.seek(0)
        variables = {"SHAKEOUT_NOTICE_ID": notice.id, "SHAKEOUT_NOTICE": clip(notice.text, 4000)}
        try:
            process = subprocess.Popen(
                ["sh", "-c", command],
                cwd=folder,
                env=os.environ | {name: _printable(text) for name, text in variables.items()},
                stdin=given,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise NotifyError(f"the command could not start: {error}") from None
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise NotifyError(f"the command did not end within {seconds:g} s") from None
        finally:
            if process.returncode is None:
                signal_group(process.pid)
                process.wait()
        if code:
            output.seek(0)
            said = Redactor.of_environment(os.environ)(output.read(65536).decode(errors="replace"))
            raise NotifyError(f"the command exited with {code}: {clip(said, 300)}".rstrip(": "))


def _post(webhook: str, notice: Notice, seconds: float) -> None:
    import urllib.request
    from http.client import HTTPException

    try:
        url = Template(webhook).substitute(os.environ)
    except KeyError as error:
        raise NotifyError(f"the webhook needs ${error.args[0]}, which is not set") from None
    except ValueError:
        raise NotifyError("the webhook has a `$` that names no variable; write `$$`") from None
    if not _is_url(url):
        raise NotifyError(f"the webhook is not {_URL_EXPECTED}")
    headers = {"Content-Type": "application/json", "Idempotency-Key": quote(notice.id, "/:")}
    # Only these handlers: a redirect would turn the POST into a GET, whose 200 proves nothing.
    opener = urllib.request.OpenerDirector()
    parts = urlsplit(url)
    if proxy := proxy_for(parts.scheme, parts.hostname):
        opener.add_handler(urllib.request.ProxyHandler({parts.scheme: proxy}))
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    where = f"the webhook at {parts.netloc}"
    try:
        with opener.open(
            urllib.request.Request(url, notice.as_json(), headers), None, seconds
        ) as r:
            status = r.status
    except OSError as error:
        raise NotifyError(f"{where} did not answer: {getattr(error, 'reason', error)}") from None
    except (HTTPException, ValueError) as error:  # their messages may quote the URL
        raise NotifyError(f"{where} did not answer: {type(error).__name__}") from None
    if not 200 <= status < 300:
        raise NotifyError(f"{where} answered {status}")


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(is_whole) and "@" not in parts.netloc


def _printable(text: str) -> str:
    """An environment cannot hold a NUL or half of a surrogate pair."""
    return "".join(each if each.isprintable() else " " for each in text)
