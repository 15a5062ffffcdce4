"""The tools that Anthropic defines and the agent runs. A request names them and gives no schema."""

from collections.abc import Iterable

from shakeout.wire.conversation import Json
from shakeout.wire.dialect import name_of, schema_in

_TEXT, _LINE = {"type": "string"}, {"type": "integer"}
_EDITS = ["view", "create", "str_replace", "insert"]
_EDITING = {
    **dict.fromkeys(("file_text", "old_str", "new_str", "insert_text"), _TEXT),
    "insert_line": _LINE,
    "view_range": {"type": "array", "items": _LINE},
}


def _schema(required: Json, optional: Json) -> Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _text_like(example: str) -> Json:
    return _TEXT | {"examples": [example]}


# The agent really runs a made-up call, so each example and each first choice only looks. The
# computer and the browser are not here: they act on a screen that no trial has a copy of.
_SCHEMAS = {
    "bash": _schema({"command": _text_like("echo hello")}, {"restart": {"type": "boolean"}}),
    "text_editor": _schema(
        {"command": _TEXT | {"enum": [*_EDITS, "undo_edit"]}, "path": _text_like(".")}, _EDITING
    ),
    "memory": _schema(
        {
            "command": _TEXT | {"enum": [*_EDITS, "delete", "rename"]},
            "path": _text_like("/memories"),
        },
        _EDITING | {"old_path": _TEXT, "new_path": _TEXT},
    ),
}


def schema_of(tool: Json) -> Json | None:
    """None for a tool that the stand-in cannot call."""
    if "input_schema" in tool:
        return schema_in(tool, "input_schema")
    return _SCHEMAS.get((tool.get("type") or "").rpartition("_")[0])


def uncallable(tools: Iterable[Json]) -> frozenset[str]:
    """A search for tools is left out, since the stand-in calls them without one."""
    others = (tool for tool in tools if schema_of(tool) is None)
    return frozenset(
        name_of({"server_label": tool.get("mcp_server_name")} | tool)
        for tool in others
        if not (tool.get("type") or "").startswith("tool_search")
    )
