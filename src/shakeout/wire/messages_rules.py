"""What Anthropic demands of a history, beyond its shape."""

from collections.abc import Collection, Sequence

from shakeout.wire.conversation import Json, Rejection
from shakeout.wire.dialect import SIGNATURE, THOUGHT, first_repeat

# Text in a block that was sent without any is ignored, so such a block is signed apart.
SIGNATURE_OF_OMITTED = SIGNATURE[::-1]


def blocks_of(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check_history(body: Json, after_thinking: Collection[str]) -> None:
    """`after_thinking` holds the ids of the calls that were sent behind a thinking block."""
    messages = body["messages"]
    if body.get("system"):
        _check_text(body["system"], "system")
    for index, message in enumerate(messages):
        if message is not messages[-1] or message["role"] != "assistant":  # a prefill may be empty
            _check_text(message["content"], f"messages.{index}")
        answered = _values(blocks_of(message["content"]), "tool_result", "tool_use_id")
        if repeat := first_repeat(answered):
            raise Rejection(f"each tool_use must have a single result, and `{repeat}` has more")
    blocks = [block for message in messages for block in blocks_of(message["content"])]
    if repeat := first_repeat(_values(blocks, "tool_use", "id")):
        raise Rejection(f"`tool_use` ids must be unique, and `{repeat}` is there twice")
    _check_signatures(messages)
    if (body.get("thinking") or {}).get("type") == "enabled":
        if (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            raise Rejection("thinking may not be enabled when `tool_choice` forces tool use")
        _check_turn_opening(messages, after_thinking)


def _values(blocks: Sequence[Json], kind: str, key: str) -> list[str]:
    return [block[key] for block in blocks if block["type"] == kind]


def _check_text(content: str | list[Json], place: str) -> None:
    if not content:
        raise Rejection(f"{place}: a message must not have empty `content`")
    blocks = blocks_of(content)
    texts = _values(blocks, "text", "text")
    if not all(texts):
        raise Rejection(f"{place}: text content blocks must be non-empty")
    if len(texts) == len(blocks) and "".join(texts).isspace():
        raise Rejection(f"{place}: text content blocks must contain non-whitespace text")


def _check_signatures(messages: Sequence[Json]) -> None:
    """A block that is not ours may be from a real conversation, and passes if it is signed."""
    said = [blocks_of(each["content"]) for each in messages if each["role"] == "assistant"]
    for blocks in said:
        for block in (each for each in blocks if each["type"] == "thinking"):
            text, signature = block["thinking"], block.get("signature")
            if not signature or (text == THOUGHT and signature != SIGNATURE):
                raise Rejection("Invalid `signature` in `thinking` block")
            if signature == SIGNATURE and text != THOUGHT and blocks is said[-1]:
                message = "`thinking` blocks in the latest assistant message cannot be modified"
                raise Rejection(message)


def _check_turn_opening(messages: Sequence[Json], after_thinking: Collection[str]) -> None:
    """A loop of calls and results is one turn of the assistant's."""
    opening: list[Json] = []
    for message in messages:
        blocks = blocks_of(message["content"])
        if message["role"] == "assistant":
            opening = opening or blocks
        elif any(block["type"] != "tool_result" for block in blocks):
            opening = []
    had_thinking = any(call in after_thinking for call in _values(opening, "tool_use", "id"))
    if had_thinking and (kind := opening[0]["type"]) not in ("thinking", "redacted_thinking"):
        raise Rejection(
            f"Expected `thinking` or `redacted_thinking`, but found `{kind}`. When `thinking` is "
            "enabled, a final `assistant` message must start with a thinking block"
        )
