"""AWS, as moto plays it. moto's state is global, so each stage has it in a process of its own."""

import asyncio
import pickle
import re
import sys
from functools import partial
from importlib.util import find_spec
from typing import Any
from xml.sax.saxutils import escape

from shakeout.base.errors import missing_extra
from shakeout.explore.log.events import Source as SourceKind
from shakeout.explore.services.messages import HttpRequest, HttpResponse, json_response
from shakeout.explore.services.source import Operation, ServiceDown, Traits

_SCOPE = re.compile(r"AWS4-\S+ Credential=[^/]*/\d+/([a-z0-9-]+)/([a-z0-9-]+)/")
_NOT_AWS_ITSELF = ("execute-api", "es", "aoss", "appsync")  # signed, but the user's own API
_ONLY_READS = re.compile(
    r"(Batch|Transact)?(Get|List|Describe|Head|Query|Scan|Receive|Select|Search|Lookup|Filter"
    r"|AssumeRole|Decrypt|Encrypt|Generate|Detect).*"
)
_SETS = re.compile(
    r"(Delete|Set|Tag|Untag|Update|Change|Copy).*|Put(Object|Item|Bucket|Parameter).*"
    r"|Create(Bucket|Queue|Topic)|BatchWriteItem|UploadPart"
)
_ADDS = re.compile(r"\bADD\b|list_append|\+| - ", re.IGNORECASE)
_ADDRESS = re.compile(r"Bucket|Key|\w*Name|QueueUrl|\w*Arn|Item")
_CODES = {400: "InvalidRequest", 422: "InvalidRequest", 429: "ThrottlingException"}


def scope_of(request: HttpRequest) -> tuple[str, str] | None:
    """The region and service that it is signed for."""
    signed = _SCOPE.match(request.headers.get("authorization", ""))
    return (signed[1], signed[2]) if signed and signed[2] not in _NOT_AWS_ITSELF else None


class Aws:
    kind: SourceKind = "known"

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._is_stale = False

    async def begin(self, *, is_expected: bool) -> None:
        """If it is expected, it starts now, while no timeout of the agent's is running."""
        self._is_stale = True
        if is_expected and self._process is None:
            await self._ask("warm", None)

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is not None and process.returncode is None:
            process.kill()
            await process.wait()

    async def traits_of(self, request: HttpRequest) -> Traits | None:
        if scope_of(request) is None or (named := await self._ask("name", request)) is None:
            return None
        operation, protocol = named
        return _traits(operation, protocol)

    async def answer(self, request: HttpRequest) -> HttpResponse:
        response: HttpResponse = await self._ask("answer", request)
        return response

    async def _ask(self, what: str, request: HttpRequest | None) -> Any:
        async with self._turn:
            process = self._process = self._process or await _start()
            assert process.stdin is not None
            assert process.stdout is not None
            process.stdin.write(pickle.dumps((what, request, self._is_stale)))
            self._is_stale = False
            try:
                size = int.from_bytes(await process.stdout.readexactly(8))
                return pickle.loads(await process.stdout.readexactly(size))
            except asyncio.IncompleteReadError:
                await self.close()
                raise ServiceDown("moto, which stands in for AWS, has stopped") from None
            except asyncio.CancelledError:
                await self.close()  # its answer would be taken for the next one
                raise


async def _start() -> asyncio.subprocess.Process:
    if find_spec("moto") is None:
        raise ServiceDown(str(missing_extra("standing in for AWS", "aws")))
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    command = (sys.executable, "-P", "-m", f"{__package__}.aws_process")
    return await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=nowhere, start_new_session=True
    )


def _traits(operation: Operation, protocol: str) -> Traits:
    values = operation.values
    target = str(values.get("QueueUrl") or values.get("TopicArn") or "")
    is_fifo = target.endswith(".fifo")
    # A FIFO queue that is sent no id tells repeats by their content.
    sets = _SETS.fullmatch(operation.name) or (is_fifo and "MessageDeduplicationId" not in values)
    adds = _ADDS.search(str(values.get("UpdateExpression", "")))
    address = repr([value for name, value in values.items() if _ADDRESS.fullmatch(name)])
    has_token = any(name.lower().endswith("token") for name in values)
    return Traits(
        operation,
        read_only=bool(_ONLY_READS.fullmatch(operation.name)),
        overwrites=address if sets and not adds else None,
        honours_keys=is_fifo or has_token,
        error=partial(_error, protocol),
    )


def _error(protocol: str, status: int, message: str) -> HttpResponse:
    code = _CODES.get(status, "ServiceUnavailable")
    if "json" in protocol:
        return json_response(status, {"__type": code, "message": message})
    body = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
    body = body if protocol == "rest-xml" else f"<ErrorResponse>{body}</ErrorResponse>"
    return HttpResponse(status, body.encode(), [("content-type", "text/xml")])
