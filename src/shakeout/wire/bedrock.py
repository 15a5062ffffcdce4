"""What Bedrock's APIs share, and Claude's own format through InvokeModel."""

import base64
import json
import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import unquote

from shakeout.wire import aws_events, dialect
from shakeout.wire.conversation import Json, Rejection, Reply, Request, Trouble
from shakeout.wire.messages import Messages

_EXCEPTIONS = {
    400: "ValidationException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_OPERATION = re.compile(r"/model/(.{1,2048})/([a-z-]+)$")


def operation_in(target: str) -> tuple[str, str]:
    """The model and the operation, or two empty strings."""
    found = _OPERATION.search(target.partition("?")[0].rstrip("/"))
    return (unquote(found[1]), found[2]) if found else ("", "")


class Bedrock(Messages):
    operations: ClassVar[tuple[str, str]]  # for a whole reply, and for a stream
    stream_type = aws_events.STREAM_TYPE
    says_how_long_to_wait = False
    oddities = frozenset()
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]] = {
        "context-overflow": (None, "Input is too long for requested model."),
        "quota": (None, "Too many tokens per day, please wait before trying again."),
    }

    def serves(self, path: str) -> bool:
        return operation_in(path)[1] in self.operations

    def _options_in(self, target: str, body: Json) -> Json:
        model, operation = operation_in(target)
        return {"model": model, "stream": operation == self.operations[1]}

    def _documents(self, data: bytes) -> list[Json]:
        if data.lstrip().startswith(b"{"):
            return [json.loads(data)]
        return [{name: payload} for name, payload in aws_events.events_in(data)]

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        # AWS's clients take the exception's name from here as they do from `x-amzn-errortype`.
        return {"__type": _EXCEPTIONS.get(status, "InternalServerException"), "message": message}

    def error_event(self, message: str) -> bytes:
        return aws_events.frame("serviceUnavailableException", {"message": message}, "exception")


class BedrockClaude(Bedrock):
    name = "bedrock-claude"
    operations = ("invoke", "invoke-with-response-stream")

    def serves(self, path: str) -> bool:
        """Each maker's models have a format of their own. A profile's ARN names no maker."""
        is_claude = re.search(r"anthropic|claude|^arn:.*/[a-z0-9]+$", operation_in(path)[0])
        return super().serves(path) and is_claude is not None

    def _options_in(self, target: str, body: Json) -> Json:
        dialect.string(body, "anthropic_version")
        if extra := sorted(body.keys() & {"model", "stream"}):
            raise Rejection(f"{extra[0]}: Extra inputs are not permitted")
        return super()._options_in(target, body)

    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]:
        steps = [each for each in self._steps(request, reply, finished) if each["type"] != "ping"]
        if finished:
            read, written = dialect.token_counts(request, reply)
            counts = {"inputTokenCount": read, "outputTokenCount": written}
            times = {"invocationLatency": 1, "firstByteLatency": 1}
            steps[-1]["amazon-bedrock-invocationMetrics"] = counts | times
        packed = (base64.b64encode(json.dumps(each).encode()).decode() for each in steps)
        return [aws_events.frame("chunk", {"bytes": each}) for each in packed]

    def _read(self, documents: list[Json]) -> Reply | None:
        chunks = [each["chunk"]["bytes"] for each in documents if "chunk" in each]
        return super()._read([json.loads(base64.b64decode(each)) for each in chunks] or documents)
