"""The little of MCP that a relay needs. It is the same in the handshake and stateless versions."""

import json
from dataclasses import dataclass

from shakeout.wire.conversation import Json


@dataclass(frozen=True)
class ToolHints:
    read_only: bool = False
    idempotent: bool = False


def parse_message(data: bytes) -> Json | None:
    """The JSON-RPC message in a body, if it is one."""
    try:
        message = json.loads(data) if b'"jsonrpc"' in data else None
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) and "jsonrpc" in message else None


def parse_answer(body: bytes) -> Json:
    """The answer in a response, which is plain JSON or the last of a stream of events."""
    events = (line[5:] for line in body.splitlines() if line.startswith(b"data:"))
    messages = filter(None, map(parse_message, (body, *events)))
    return next((each for each in messages if "method" not in each), {})


def succeeded(answer: Json) -> bool:
    result = answer.get("result")
    finished = isinstance(result, dict) and result.get("resultType", "complete") == "complete"
    return finished and not answer["result"].get("isError")


def asks_for_input(answer: Json) -> bool:
    """Whether the server did nothing yet, and wants the call again with the client's answers."""
    result = answer.get("result")
    return isinstance(result, dict) and result.get("resultType") == "input_required"


def tool_hints(answer: Json) -> dict[str, ToolHints]:
    """What the answer to `tools/list` says of each tool."""
    result = answer.get("result")
    tools = result.get("tools") if isinstance(result, dict) else None
    notes: dict[str, Json] = {
        tool["name"]: tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
        for tool in (tools if isinstance(tools, list) else ())
        if isinstance(tool, dict) and isinstance(tool.get("name"), str)
    }
    return {
        name: ToolHints(each.get("readOnlyHint") is True, each.get("idempotentHint") is True)
        for name, each in notes.items()
    }


def text_result(text: str, *, is_error: bool) -> Json:
    content = [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": is_error, "resultType": "complete"}}


def error(message: str, code: int = -32603) -> Json:
    return {"error": {"code": code, "message": message}}
