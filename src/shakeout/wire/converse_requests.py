"""A Converse request, held to Bedrock's own rules and put into the words of Messages."""

import json
import re

from shakeout.wire.conversation import Json, Rejection
from shakeout.wire.dialect import first_repeat, schema_in, string

_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def as_messages(body: Json) -> Json:
    config, native = body.get("toolConfig") or {}, body.get("additionalModelRequestFields") or {}
    messages = [
        _message(each, f"messages.{i}") for i, each in enumerate(body.get("messages") or ())
    ]
    if not messages and ":prompt/" in body["model"]:  # a stored prompt holds the messages
        messages = [{"role": "user", "content": body["model"]}]
    blocks = (block for each in body.get("messages") or () for block in each["content"])
    if not config and any("toolUse" in block or "toolResult" in block for block in blocks):
        raise Rejection(
            "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        )
    tools = [_tool(each) for each in config.get("tools") or () if "cachePoint" not in each]
    if config and not config["tools"]:
        raise Rejection("toolConfig.tools must hold at least one tool")
    if repeat := first_repeat(tool["name"] for tool in tools):
        raise Rejection(f"The tool {repeat} is already defined in toolConfig.tools.")
    ((mode, options),) = (config.get("toolChoice") or {"auto": {}}).items()
    system = [_block(each, f"system.{i}") for i, each in enumerate(body.get("system") or ())]
    output = (body.get("outputConfig") or {}).get("textFormat")
    return {
        "model": body["model"],
        "stream": body["stream"],
        "max_tokens": 1,  # optional here, and never read
        "system": system,
        "messages": messages,
        "tools": tools + (native.get("tools") or []),
        "tool_choice": {"type": mode, "name": options.get("name")},
        "thinking": _thinking(native),
        "output_format": output
        and {"schema": json.loads(output["structure"]["jsonSchema"]["schema"])},
    }


def _thinking(native: Json) -> Json | None:
    # Other makers' models take a level here, and sign nothing.
    given = native.get("thinking") or native.get("reasoning_config")
    return given if isinstance(given, dict) else None


def _tool(tool: Json) -> Json:
    if "systemTool" in tool:
        return {"type": "system", "name": _name(tool["systemTool"])}
    spec = tool["toolSpec"]
    schema = schema_in(spec["inputSchema"], "json")
    return {"name": _name(spec), "input_schema": schema, "strict": spec.get("strict")}


def _name(holder: Json) -> str:
    if not _TOOL_NAME.fullmatch(name := string(holder, "name")):
        raise Rejection(f"the tool name `{name}` must match the pattern {_TOOL_NAME.pattern}")
    return name


def _message(message: Json, place: str) -> Json:
    if not isinstance(content := message["content"], list):
        raise Rejection(f"The content field at {place} must be a list of ContentBlock objects.")
    if not content:
        raise Rejection(f"The content field in the Message object at {place} is empty.")
    blocks = [_block(each, f"{place}.content.{i}") for i, each in enumerate(content)]
    return {"role": message["role"], "content": blocks}


def _block(block: Json, place: str) -> Json:
    match block:
        case {"text": ""}:
            raise Rejection(f"The text field in the ContentBlock object at {place} is blank.")
        case {"text": text} | {"guardContent": {"text": {"text": text}}}:
            return {"type": "text", "text": text}
        case {"toolUse": {"type": "server_tool_use"}}:
            return {"type": "server_tool_use"}
        case {"toolUse": use}:
            named = {"id": use["toolUseId"], "name": _name(use)}
            return {"type": "tool_use", **named, "input": use["input"]}
        case {"toolResult": result} if not result.get("type"):  # a server tool's has a type
            return _result(result, f"{place}.toolResult")
        case {"reasoningContent": {"reasoningText": reasoning}}:
            signature = reasoning.get("signature")
            # Only Claude signs its reasoning, and demands the signature back.
            kind = "unsigned" if signature is None else "thinking"
            return {"type": kind, "thinking": reasoning["text"], "signature": signature}
        case {"reasoningContent": _}:
            return {"type": "redacted_thinking"}
    (kind,) = block.keys()
    return {"type": f"converse_{kind}"}


def _result(result: Json, place: str) -> Json:
    is_error = result.get("status") == "error"
    if is_error and not result["content"]:
        raise Rejection(f"The content field at {place} cannot be empty when status value is error.")
    parts = []
    for index, part in enumerate(result["content"]):
        if not isinstance(part.get("json", {}), dict):
            raise Rejection(
                f"The format of the value at {place}.content.{index}.json is invalid. "
                "Provide a json object for the field and try again."
            )
        parts.append({"text": json.dumps(part["json"])} if "json" in part else part)
    about = {"tool_use_id": result["toolUseId"], "is_error": is_error}
    return {"type": "tool_result", "content": parts, **about}
