"""Following a history that a framework has rewritten as prose, with no calls or results in it."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from shakeout.wire.conversation import Call, Item, Request, Result, Text

_ASKS_FOR_AN_OPENING = re.compile(r"^Final Answer:", re.MULTILINE)


def answer_opening(request: Request) -> str:
    """A ReAct prompt says how an answer begins, and its parser asks again until one does."""
    prompts = (e.text for e in request.items if isinstance(e, Text) and e.role != "assistant")
    is_asked = not request.tools and any(map(_ASKS_FOR_AN_OPENING.search, prompts))
    return "Final Answer: " if is_asked else ""


def recover_calls(
    items: Sequence[Item], sent: Sequence[Call], opening: Sequence[Item] | None
) -> list[Item]:
    """`items`, with the `sent` calls that their text mentions put back as calls and results.

    A call is found by its id. Given the `opening` request, which tells what text is new, it is
    also found by its tool's name, or else by there being a new message at all.
    """
    texts = [item for item in items if isinstance(item, Text) and item.role != "system"]
    by_id = any(call.id in text.text for call in sent for text in texts)
    old, new = ([], texts) if by_id else _split_at_news(texts, opening)
    recovered: list[Item] = [item for item in items if item not in texts] + old
    current: list[Call] = []
    said: list[Text] = []
    for call in sent:
        found = _split_at(new, call.id if by_id else call.name)
        if found is None and by_id and opening is not None:
            # A framework may keep the ids of calls that worked, and only name those that failed.
            found = _split_at(new, call.name, only_errors=True)
        if found is None and not by_id:
            found = _split_at_next_result(new, skip_one=bool(current))
        if found is not None:
            said, new = found
            # Ids that are listed together, with nothing between them, were called together.
            if said or not by_id or new[0].role != "assistant":
                recovered += _with_results(current, said)
                current = []
            current.append(call)
    return recovered + _with_results(current, new)


def _split_at_news(
    texts: list[Text], opening: Sequence[Item] | None
) -> tuple[list[Text], list[Text]]:
    first = [item for item in opening or () if isinstance(item, Text) and item.role != "system"]
    if not first or len(texts) < len(first) or texts[: len(first) - 1] != first[:-1]:
        return texts, []
    # The opening's last message may have grown, as a prompt with a scratchpad does.
    before, grown = first[-1].text, texts[len(first) - 1].text
    head = _shared_length(before, grown)
    tail = _shared_length(before[head:][::-1], grown[head:][::-1])
    if head + tail < 0.8 * len(before):
        return texts, []
    added = grown[head : len(grown) - tail] if len(grown) > len(before) else ""
    return first, ([Text("user", added)] if added.strip() else []) + texts[len(first) :]


def _shared_length(one: str, other: str) -> int:
    # By halving, because a prompt may be megabytes long and a loop over it takes a second.
    ends = range(1, min(len(one), len(other)) + 1)
    return bisect_left(ends, True, key=lambda end: not other.startswith(one[:end]))


def _split_at(
    texts: list[Text], word: str, *, only_errors: bool = False
) -> tuple[list[Text], list[Text]] | None:
    """The texts before the line that mentions `word`, and those from there on."""
    about_an_error = r"(?=.*(?i:error|exception|fail))" * only_errors
    mention = re.compile(rf"^{about_an_error}.*{re.escape(word)}", re.MULTILINE)
    for index, item in enumerate(texts):
        if not (only_errors and item.role == "assistant") and (line := mention.search(item.text)):
            start = line.start()
            # What precedes the word on its line may be the error text of this very call.
            rest = line[0].replace(word, "") + item.text[line.end() :]
            head = (
                [Text(item.role, item.text[:start])] if start and item.role != "assistant" else []
            )
            return texts[:index] + head, [Text(item.role, rest), *texts[index + 1 :]]
    return None


def _split_at_next_result(
    texts: list[Text], *, skip_one: bool
) -> tuple[list[Text], list[Text]] | None:
    results = [index for index, item in enumerate(texts) if item.role == "user"][skip_one:]
    return (texts[: results[0]], texts[results[0] :]) if results else None


def _with_results(calls: list[Call], said: list[Text]) -> list[Item]:
    if not calls:
        return [*said]
    for index, item in enumerate(said):
        if item.role == "user":
            return [*calls, *_shared_out(item.text.strip(), calls), *said[index + 1 :]]
    return [*calls, *_shared_out("\n".join(item.text for item in said), calls)]


def _shared_out(text: str, calls: list[Call]) -> list[Result]:
    """A line for each call where that works out, under a heading or not; or else all for each."""
    lines = [line for line in text.splitlines() if line.strip()]
    if lines and lines[0].rstrip().endswith(":"):
        del lines[0]
    parts = lines if len(lines) == len(calls) > 1 else [text] * len(calls)
    return [Result(call.id, part) for call, part in zip(calls, parts, strict=True)]
