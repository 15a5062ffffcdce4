"""The process that holds moto. It answers pickled questions until its standard input closes."""

import json
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from moto.core.base_backend import BackendDict
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.model_instances import reset_model_data

from shakeout.explore.services.aws import scope_of
from shakeout.explore.services.aws_requests import normalised, operation_of
from shakeout.explore.services.messages import HOP_BY_HOP, HttpRequest, HttpResponse, json_response
from shakeout.explore.services.source import Operation

_WAYS_OUT = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen")
_HOSTS = {"ses": "email.{}", "iam": "iam"}


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # moto prints
    sys.addaudithook(_stay_in)
    while True:
        try:
            what, request, is_stale = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        if is_stale:
            BackendDict.reset()
            reset_model_data()
        data = pickle.dumps(_reply_to(what, request))
        replies.write(len(data).to_bytes(8) + data)
        replies.flush()


def _stay_in(event: str, _: object) -> None:
    """moto would call a topic's subscribers, and run a function in Docker."""
    if event in _WAYS_OUT:
        raise PermissionError("a stand-in reaches nothing outside")


def _reply_to(what: str, request: HttpRequest | None) -> object:
    if request is None:
        return None
    try:
        request = normalised(request)
        named = operation_of(request)
        if what == "name":
            return named
        with suppress(Exception):  # the request itself then gets the error
            _create_what_it_names(named[0], request)
        if named[0].name == "ReceiveMessage":  # nothing else could send one meanwhile
            at_once = {**named[0].values, "WaitTimeSeconds": 0}
            request = _as_json(request, "ReceiveMessage", **at_once)
        return _send(request)
    except Exception as error:
        failure = {"__type": "NotImplemented", "message": f"moto cannot answer this: {error!r}"}
        return None if what == "name" else json_response(400, failure)


def _send(request: HttpRequest) -> HttpResponse:
    region, service = scope_of(request) or ("", "")
    host = _HOSTS.get(service, service + ".{}").format(region) + ".amazonaws.com"
    headers = {name.title(): text for name, text in request.headers.items()} | {"Host": host}
    sent = AWSRequest(request.method, f"https://{host}{request.target}", headers, request.body)
    answer: Any = BotocoreStubber().process_request(sent.prepare())
    status, given, body = answer
    pairs = [(str(name), str(text)) for name, text in dict(given).items()]
    data = body.encode() if isinstance(body, str) else bytes(body or b"")
    # The reply to a HEAD says how long the body is, though it is not sent.
    length = next((int(text) for name, text in pairs if name.lower() == "content-length"), 0)
    data = bytes(length) if request.method == "HEAD" else data
    return HttpResponse(int(status), data, [e for e in pairs if e[0].lower() not in HOP_BY_HOP])


def _create_what_it_names(operation: Operation, request: HttpRequest) -> None:
    values: Any = operation.values
    if operation.name in ("CreateBucket", "CreateQueue", "CreateTopic", "CreateTable"):
        return
    if operation.service == "S3":
        bucket = replace(request, target=f"/{values['Bucket']}", body=b"")
        signed = request.headers["authorization"].replace((scope_of(request) or "")[0], "us-east-1")
        _send(replace(bucket, method="PUT", headers={"authorization": signed}))
    elif operation.service == "SQS":
        name = values.get("QueueName") or values["QueueUrl"].rpartition("/")[2]
        fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
        attributes = fifo if name.endswith(".fifo") else {}
        _send(_as_json(request, "CreateQueue", QueueName=name, Attributes=attributes))
    elif operation.service == "SNS":
        *_, account, name = values["TopicArn"].split(":")
        request.headers["x-moto-account-id"] = account
        _send(_as_form(request, Action="CreateTopic", Name=name))
    elif operation.service == "SES":
        _send(_as_form(request, Action="VerifyEmailIdentity", EmailAddress=values["Source"]))
    elif operation.service == "DynamoDB":
        key = values.get("Key") or dict([next(iter(values["Item"].items()))])
        roles = zip(key, ("HASH", "RANGE"), strict=False)
        table = {
            "TableName": values["TableName"],
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": name, "KeyType": role} for name, role in roles],
            "AttributeDefinitions": [
                {"AttributeName": name, "AttributeType": next(iter(key[name]))} for name in key
            ],
        }
        _send(_as_json(request, "CreateTable", **table))


def _as_json(like: HttpRequest, name: str, /, **values: object) -> HttpRequest:
    target = f"{like.headers['x-amz-target'].rpartition('.')[0]}.{name}"
    return _with_body(like, json.dumps(values), {"x-amz-target": target})


def _as_form(like: HttpRequest, **values: object) -> HttpRequest:
    return _with_body(like, urlencode(values), {})


def _with_body(like: HttpRequest, text: str, headers: dict[str, str]) -> HttpRequest:
    length = {"content-length": str(len(text))}
    return replace(like, body=text.encode(), headers=like.headers | headers | length)


if __name__ == "__main__":
    main()
