"""The reasoning items of Responses, and what OpenAI demands of a history that had them."""

from collections.abc import Collection, Sequence

from shakeout.wire.conversation import Json, Rejection, Reply, Request
from shakeout.wire.dialect import SIGNATURE, THOUGHT, first_repeat


def reasoning_for(request: Request, reply: Reply) -> list[Json]:
    """The item that opens the reply, if the request asks for reasoning."""
    if not request.thinks or not reply.items or reply.refusal:
        return []
    is_summarised = (request.body.get("reasoning") or {}).get("summary")
    summary = [{"type": "summary_text", "text": THOUGHT}] if is_summarised else []
    item = {"type": "reasoning", "id": f"rs_{reply.id}", "summary": summary}
    return [item | {"encrypted_content": SIGNATURE}]


def asks_for_reasoning(body: Json) -> bool:
    options = body.get("reasoning") or {}
    is_included = "reasoning.encrypted_content" in (body.get("include") or ())
    return options.get("effort") != "none" and (any(options.values()) or is_included)


def reasoning_events(item: Json, place: Json) -> tuple[list[Json], list[Json]]:
    # Only the finished item holds the encrypted content.
    started = {"type": "reasoning", "id": item["id"], "summary": []}
    events: list[Json] = [{"type": "response.output_item.added", "item": started, **place}]
    for index, part in enumerate(item["summary"]):
        within = place | {"item_id": item["id"], "summary_index": index}
        steps: dict[str, Json] = {
            "part.added": {"part": part | {"text": ""}},
            "text.delta": {"delta": part["text"]},
            "text.done": {"text": part["text"]},
            "part.done": {"part": part},
        }
        events += [
            {"type": f"response.reasoning_summary_{step}", **fields, **within}
            for step, fields in steps.items()
        ]
    return events, []


class SentReasoning:
    """Items that are not ours may be from a real conversation, and are let through."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._before: dict[str, str] = {}  # by the id of the item that came next

    def note(self, output: Sequence[Json]) -> None:
        if output and output[0]["type"] == "reasoning":
            self._ids.add(output[0]["id"])
            self._before[output[1]["id"]] = output[0]["id"]

    def check(self, given: Sequence[Json], stored: Collection[str], *, is_whole: bool) -> None:
        """`is_whole` is false where the provider holds the start of the history."""
        ids = [item["id"] for item in given if item.get("id")]
        if repeat := first_repeat(i for i in ids if i.startswith(("rs_", "fc_", "msg_"))):
            raise Rejection(f"Duplicate item found with id {repeat}")
        for item in given:
            name, content = item.get("id"), item.get("encrypted_content")
            if name in self._ids and content and content != SIGNATURE:
                message = f"The encrypted content for item {name} could not be verified"
                raise Rejection(message, code="invalid_encrypted_content")
            if name in self._ids and not content and name not in stored:
                why = "Items are not persisted when `store` is set to false"
                raise Rejection(f"Item with id '{name}' not found. {why}", status=404)
            needed = self._before.get(name or "")
            if is_whole and needed in stored and needed not in ids:
                raise Rejection(
                    f"Item '{name}' was provided without its required 'reasoning' item: '{needed}'"
                )
