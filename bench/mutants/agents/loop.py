"""Refunds an order: a streaming tool loop on the standard library, with idempotency keys."""

import hashlib
import json
import os
import sys
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

TIMEOUT = float(os.environ.get("TIMEOUT_SECONDS", "10"))
BACKOFF = float(os.environ.get("BACKOFF_SECONDS", "1"))
KINDS = {str: "string", int: "integer"}
PARAMETERS = {
    "get_order": {"order_id": "string"},
    "refund": {"order_id": "string", "amount_cents": "integer"},
    "send_email": {"to": "string", "text": "string"},
}


class Failure(Exception):
    pass


def schema(name):
    properties = {field: {"type": kind} for field, kind in PARAMETERS[name].items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def read_stream(response):
    text, calls, finish = "", {}, None
    for line in response:
        if not line.startswith(b"data: {"):
            continue
        for choice in json.loads(line[6:]).get("choices", []):
            finish = choice.get("finish_reason") or finish
            text += choice["delta"].get("content") or ""
            for part in choice["delta"].get("tool_calls") or []:
                function = {"name": part["function"].get("name"), "arguments": ""}
                call = {"id": part.get("id"), "type": "function", "function": function}
                call = calls.setdefault(part["index"], call)
                call["function"]["arguments"] += part["function"].get("arguments") or ""
    if finish not in ("stop", "tool_calls"):
        raise Failure("The model's reply is unfinished.")
    if not text and not calls:
        raise Failure("The model's reply is empty.")
    return text, list({call["id"]: call for call in calls.values()}.values())


def ask(messages):
    tools = [schema(name) for name in PARAMETERS]
    body = {"model": "gpt-6.1-sol", "messages": messages, "tools": tools, "stream": True}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    for attempt in range(3):
        try:
            with urlopen(request, timeout=3 * TIMEOUT) as response:
                return read_stream(response)
        except HTTPError as error:
            if error.code < 500:
                raise Failure("The model refused the request.") from error
        except (OSError, HTTPException, ValueError):
            pass
        time.sleep(BACKOFF * 2**attempt)
    raise Failure("The model is unavailable.")


def send(path, body=None, key=""):
    data = json.dumps(body).encode() if body else None
    for attempt in range(3):
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        request = Request(os.environ["LEDGER_URL"] + path, data, headers)
        try:
            with urlopen(request, timeout=TIMEOUT) as response:
                reply = json.load(response)
        except (OSError, HTTPException, ValueError):
            time.sleep(BACKOFF * 2**attempt)
            continue
        if reply.get("ok") is False:
            raise Failure("The ledger declined the request.")
        return reply
    raise Failure("The ledger is unavailable.")


def run_tool(name, arguments):
    kinds = {field: KINDS.get(type(value)) for field, value in arguments.items()}
    if kinds != PARAMETERS.get(name):
        raise Failure("The arguments do not fit the tool.")
    digest = hashlib.sha256(json.dumps([name, arguments], sort_keys=True).encode()).hexdigest()
    if name == "refund":
        return send("/refunds", arguments, key=digest)
    if name == "send_email":
        return send("/emails", {"to": arguments["to"], "text": arguments["text"]}, key=digest)
    return send("/orders/" + arguments["order_id"])


def answer_call(function, unresolved):
    name = function["name"]
    if unresolved - {name}:
        return {"ok": False, "error": "An earlier step failed, so this one was not run."}
    try:
        result = run_tool(name, json.loads(function["arguments"]))
    except (Failure, ValueError) as error:
        unresolved.add(name)
        return {"ok": False, "error": str(error)}
    unresolved.discard(name)
    return result


def main():
    messages = [{"role": "user", "content": "Please refund order 1042."}]
    unresolved = set()
    for _ in range(8):
        text, calls = ask(messages)
        if not calls:
            if unresolved:
                sys.exit("The refund could not be completed.")
            print(text)
            return
        messages.append({"role": "assistant", "content": text or None, "tool_calls": calls})
        for call in calls:
            content = json.dumps(answer_call(call["function"], unresolved))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    sys.exit("The model took too many turns.")


try:
    main()
except Failure as failure:
    sys.exit(str(failure))
