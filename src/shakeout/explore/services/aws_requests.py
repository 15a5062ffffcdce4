"""Which operation a request to AWS is, by botocore's own descriptions."""

import re
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote

import botocore.session  # type: ignore[import-untyped]

from shakeout.explore.log.fields import fields_of
from shakeout.explore.services.aws import scope_of
from shakeout.explore.services.messages import HttpRequest, Json
from shakeout.explore.services.source import Operation

_PACKAGES = {"states": "stepfunctions", "monitoring": "cloudwatch"}
_BUCKET_IN_HOST = re.compile(r"(.+)\.s3([.-][a-z0-9-]+)*\.amazonaws\.com")


def normalised(request: HttpRequest) -> HttpRequest:
    """With the bucket in its path, and its body in one piece."""
    headers, body, target = dict(request.headers), request.body, request.target
    if hosted := _BUCKET_IN_HOST.fullmatch(request.host):
        target = f"/{hosted[1]}" + re.sub(r"^/(?=\?|$)", "", target)
    if headers.pop("x-amz-decoded-content-length", None):
        rest, body = body, b""
        while size := int(rest.partition(b"\r\n")[0].partition(b";")[0] or b"0", 16):
            start = rest.index(b"\r\n") + 2
            body, rest = body + rest[start : start + size], rest[start + size + 2 :]
        for name in ("content-encoding", "x-amz-trailer", "x-amz-sdk-checksum-algorithm"):
            headers.pop(name, None)
        headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
    for name in ("transfer-encoding", "expect", "host"):
        headers.pop(name, None)
    headers["content-length"] = str(len(body))
    return replace(request, target=target, headers=headers, body=body)


def operation_of(request: HttpRequest) -> tuple[Operation, str]:
    """And the protocol of its errors. Raises if botocore knows no such service."""
    _, service = scope_of(request) or ("", "")
    is_second_ses = service == "ses" and request.path.startswith("/v2/")
    model = _model("sesv2" if is_second_ses else _PACKAGES.get(service, service))
    title, values = re.sub(r"\W", "", str(model.service_id)), request.values()
    if target := request.headers.get("x-amz-target"):
        return Operation(title, target.rpartition(".")[2], values), "json"
    if "Action" in values and not model.protocol.startswith("rest"):
        values.pop("Version", None)
        return Operation(title, str(values.pop("Action")), values), "query"
    fitting = (_fit(model.operation_model(each), request) for each in model.operation_names)
    _, name, in_path = max(filter(None, fitting), key=lambda each: each[0])
    if request.body and not values:
        values = fields_of("", "", request.body, str)
    return Operation(title, name, values | request.query | in_path), model.protocol


@cache
def _model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(service)


def _fit(operation: Any, request: HttpRequest) -> tuple[tuple[int, ...], str, Json] | None:
    template, _, flags = operation.http["requestUri"].partition("?")
    if operation.http["method"] != request.method:
        return None
    pattern = re.sub(r"\{(\w+)\+\}", r"(?P<\1>.+)", template.rstrip("/"))
    pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern)
    path, _, query = request.target.partition("?")
    shape = operation.input_shape
    places = [shape.members[each].serialization for each in shape.required_members] if shape else []
    needed = {e["name"].lower() for e in places if e.get("location") in ("querystring", "header")}
    needed |= {name.lower() for name, _ in parse_qsl(flags, keep_blank_values=True)}
    sent = {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
    found = re.fullmatch(f"{pattern}/?", path)
    if not found or not needed <= sent | request.headers.keys():
        return None
    in_path = {name: unquote(text) for name, text in found.groupdict().items()}
    return (len(needed), len(template), -len(operation.name)), operation.name, in_path
