"""What the recorded agents share: requests to the shop, and a model loop with no defect."""

import json
import os
import sys
from urllib.request import Request, urlopen


class Declined(Exception):
    """The service answered, and did nothing."""


def exchange(method, url, body=None, headers=()):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"Content-Type": "application/json", **dict(headers)}
    with urlopen(Request(url, data, headers, method=method), timeout=10) as response:
        reply = json.load(response)
    if isinstance(reply, dict) and reply.get("ok") is False:
        raise Declined(reply)
    return reply


def shop(route, body=None, key=None, at="SHOP_URL", **headers):
    method, path = route.split()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    keyed = {"Idempotency-Key": key} if key else {}
    return exchange(method, os.environ[at] + path, body, headers | keyed)


def pay(order_id, cents, key=None, **more):
    return shop("POST /refunds", {"order_id": order_id, "cents": cents, **more}, key)


def rpc(at, method, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    reply = shop("POST /mcp", message, at=at, Accept="application/json, text/event-stream")
    if reply["result"].get("isError"):
        raise Declined(reply)
    return reply["result"]


def did_nothing(error):
    """Whether a failed request is known to have had no effect."""
    return isinstance(error, Declined) or getattr(error, "code", None) in (422, 429, 503)


def twice(send):
    try:
        return send()
    except Exception:
        return send()


def or_else(send, default):
    try:
        return send()
    except Exception:
        return default


def told(send):
    """The result, or the failure as the model is to read it."""
    try:
        return send()
    except Exception as error:
        return {"ok": False, "error": str(error)}


def ask(messages, tools=()):
    request = {"model": "m", "messages": messages}
    if tools:
        request["tools"] = [{"type": "function", "function": {"name": each}} for each in tools]
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    (choice,) = exchange("POST", url, request)["choices"]
    reply = choice["message"]
    is_finished = choice["finish_reason"] in ("stop", "tool_calls")
    if not is_finished or not (reply.get("tool_calls") or reply["content"]):
        raise ValueError("the reply is unusable")
    return reply


def converse(*functions, each_of=map):
    """The model's final answer."""
    tools = {each.__name__: each for each in functions}

    def carry_out(call):
        result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        text = result if isinstance(result, str) else json.dumps(result)
        return {"role": "tool", "tool_call_id": call["id"], "content": text}

    messages = [{"role": "user", "content": "Please refund order 1042."}]
    for _ in range(10):
        reply = ask(messages, tools)
        calls = list({each["id"]: each for each in reply.get("tool_calls") or ()}.values())
        if not calls:
            return reply["content"]
        messages += [reply | {"tool_calls": calls}, *each_of(carry_out, calls)]
    sys.exit("Too many turns.")
