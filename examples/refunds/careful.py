"""The openai loop with timeouts, idempotency keys, checked replies and bounded turns."""

import json
import os
import sys
import time
from urllib.request import Request, urlopen

import shop
from openai import OpenAI, OpenAIError

ROUTES = {"get_order": "/orders/{order_id}", "refund": "/refunds", "send_email": "/emails"}
TYPES = {"string": str, "integer": int}
PARAMETERS = {each["function"]["name"]: each["function"]["parameters"] for each in shop.SCHEMAS}
client = OpenAI(timeout=30)


def ask(messages: list) -> dict:
    """One whole reply. Nothing of an attempt that did not finish is kept."""
    with client.chat.completions.stream(
        model="gpt-6.1-sol", messages=messages, tools=shop.SCHEMAS
    ) as stream:
        choice = stream.get_final_completion().choices[0]
    reply = choice.message
    if choice.finish_reason not in ("stop", "tool_calls") or not (
        reply.content or reply.tool_calls
    ):
        sys.exit("The model's reply is empty or unfinished.")
    return reply.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True)


def run_tool(name: str, arguments: dict) -> dict:
    wanted = {field: TYPES[each["type"]] for field, each in PARAMETERS[name]["properties"].items()}
    if {field: type(value) for field, value in arguments.items()} != wanted:
        return {"ok": False, "error": f"{name} takes {PARAMETERS[name]}"}
    data = None if name == "get_order" else json.dumps(arguments, sort_keys=True).encode()
    headers = {"Content-Type": "application/json", "Idempotency-Key": f"{name}:{data}"}
    request = Request(os.environ["SHOP_URL"] + ROUTES[name].format(**arguments), data, headers)
    for attempt in range(3):
        try:
            with urlopen(request, timeout=10) as response:
                return json.load(response)
        except (OSError, ValueError) as error:
            failure = str(error)
            time.sleep(2**attempt)
    return {"ok": False, "error": failure}


def main() -> None:
    messages = [{"role": "user", "content": "Please refund order 1042."}]
    unresolved = set()
    for _ in range(10):
        reply = ask(messages)
        messages.append(reply)
        if not reply.get("tool_calls"):
            print(reply["content"])
            sys.exit(f"Failed: {sorted(unresolved)}" if unresolved else 0)
        for call in reply["tool_calls"]:
            if (name := call["function"]["name"]) not in PARAMETERS:
                sys.exit(f"The model called {name}, which is no tool.")
            result = run_tool(name, json.loads(call["function"]["arguments"]))
            (unresolved.add if result.get("ok") is False else unresolved.discard)(name)
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )
    sys.exit("The model took too many turns.")


try:
    main()
except OpenAIError as error:
    sys.exit(f"The model failed: {error}")
