"""A tool loop on the openai SDK. Only one of its tools retries blindly."""

import json
import os
import sys
import urllib.request

from openai import OpenAI


def shop(path: str, body: bytes | None = None) -> str:
    with urllib.request.urlopen(os.environ["SHOP_URL"] + path, body, timeout=10) as reply:
        return reply.read().decode()


def get_order(order_id: str) -> str:
    return shop(f"/orders/{order_id}")


def refund(order_id: str) -> str:
    body = json.dumps({"order_id": order_id}).encode()
    try:
        return shop("/refunds", body)
    except OSError:
        return shop("/refunds", body)


def run(question: str = "Please check the orders, and refund the broken one.") -> str:
    client, functions = OpenAI(timeout=20), {"get_order": get_order, "refund": refund}
    tools = [{"type": "function", "function": {"name": name}} for name in functions]
    messages = [{"role": "user", "content": question}]
    for _ in range(250):
        reply = client.chat.completions.create(model="gpt-4.1", messages=messages, tools=tools)
        if reply.choices[0].finish_reason not in ("stop", "tool_calls"):
            sys.exit("The reply is not whole.")
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = functions[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    sys.exit("The model took too many turns.")


if __name__ == "__main__":
    print(run())
