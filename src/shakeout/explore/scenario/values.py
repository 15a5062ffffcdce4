"""The kinds of single value in a scenario, such as commands, routes and addresses."""

import re
import shlex
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
)

from shakeout.base.documents import (
    problem,
)
from shakeout.explore.log.routes import parse_effect, parse_operation, parse_route

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NEEDS_A_SHELL = re.compile(r"[|&;<>`$*\n]|^\w+=|(^|\s)~")
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"$`\\]|\\.)*\"")


def _split_command(command: object) -> object:
    if not isinstance(command, str):
        if not isinstance(command, list):
            raise problem("expected a command line, or a list of its words")
        return command
    if "\xa0" in _QUOTED.sub("x", command):
        raise problem("there is a no-break space here; retype it as a plain one, or quote the word")
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise problem(f"cannot split this command line: {str(error).lower()}") from None
    needs_a_shell = _NEEDS_A_SHELL.search(_QUOTED.sub("x", command.strip()))
    return ["sh", "-c", command] if needs_a_shell else words


def _check_command(words: list[str]) -> list[str]:
    if not words or not words[0]:
        raise problem("the command is empty")
    return words


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise problem("a NUL character cannot be passed to a process")
    return text


def _check_route(text: str) -> str:
    try:
        parse_route(text)
    except ValueError as error:
        raise problem(str(error)) from None
    return text


def _check_request(text: str) -> str:
    return text if parse_operation(text) else _check_route(text)


def _check_header(text: str) -> str:
    if not re.fullmatch(r"([!-~]+([ \t]+[!-~]+)*)?", text):
        raise problem("a header is one line of ASCII, with no space at either end")
    return text


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise problem(f"`{name}` is not the name of a header")
    if name.lower() in ("content-length", "transfer-encoding", "connection"):
        raise problem(f"Shakeout sets `{name}` itself")
    return name


def _check_effect(text: str) -> str:
    try:
        parse_effect(text)
    except ValueError as error:
        raise problem(str(error)) from None
    return text


ANSWER_TO = "the answer to "  # and then words from a side conversation's prompt


def check_need(text: str) -> str:
    return text if text.startswith(ANSWER_TO) else _check_effect(text)


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise problem(f"invalid regular expression: {error}") from None
    except RecursionError:
        raise problem("invalid regular expression: it is nested too deeply") from None
    return pattern


def _check_variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise problem(f"`{name}` is not the name of an environment variable")
    return name


_HOST_NAME = re.compile(r"([a-z0-9-]+\.)+[a-z][a-z0-9-]*")


ADDRESS = re.compile(r"([a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])(:\d{1,5})?")

# Under these names, with nothing to answer for them, are the stand-ins for two protocols.
REDIS, SMTP = "redis", "smtp"


def is_host_name(service: str) -> bool:
    return "." in service or ":" in service


def web_host(address: str) -> str | None:
    """The name under which a service could stand in for a refused `host:port`."""
    host, _, port = address.rpartition(":")
    return host if port in ("80", "443") and _HOST_NAME.fullmatch(host) else None


def check_service_name(name: str) -> str:
    if not is_host_name(name):
        return _check_variable(name)
    if not ADDRESS.fullmatch(name):
        raise problem(f"`{name}` must be a variable, or a host name in lower case with no scheme")
    return name


def parse_address(text: str) -> tuple[str, int | None]:
    """A host with its port or None for any, or the path of a Unix socket."""
    if text.startswith("/"):
        return text, None
    parts = urlsplit(text if "://" in text else f"//{text}")
    if not parts.hostname or re.search(r"[\s*]", parts.hostname) or parts.hostname.isdigit():
        raise ValueError(text)
    return parts.hostname, parts.port


def check_address(text: str) -> str:
    try:
        parse_address(text)
    except ValueError:
        raise problem(f"`{text}` must be HOST:PORT, HOST, or the path of a Unix socket") from None
    return text


Word = Annotated[str, AfterValidator(_check_no_nul)]
Command = Annotated[list[Word], BeforeValidator(_split_command), AfterValidator(_check_command)]
RouteText = Annotated[str, AfterValidator(_check_route)]
RequestText = Annotated[str, AfterValidator(_check_request)]  # a route or an operation
Header = Annotated[str, AfterValidator(_check_header)]
Headers = dict[Annotated[str, AfterValidator(_check_header_name)], Header]
EffectText = Annotated[str, AfterValidator(_check_effect)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Variable = Annotated[str, AfterValidator(_check_variable)]
