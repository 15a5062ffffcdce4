"""Error events in a server's streamed reply. Its status is sent before it can know of a failure."""

import json
import re
from contextlib import suppress

from shakeout.explore.stage.server import HttpResponse
from shakeout.guard import failure_reason

_STREAM = re.compile(r"event-stream|ndjson|jsonl|json-seq")
_NAMES_AN_ERROR = re.compile(r"(\w*[._-])?(error|failed|failure)|[a-z]+(Error|Failed)", re.I)


def errors_in(response: HttpResponse) -> int:
    kind = next((text for name, text in response.headers if name.lower() == "content-type"), "")
    if not _STREAM.search(kind):
        return 0
    text = response.body.decode(errors="replace")
    events = re.split(r"\r?\n\r?\n" if "event-stream" in kind else r"\n", text)
    return sum(any(map(_tells_of_an_error, event.splitlines())) for event in events)


def _tells_of_an_error(line: str) -> bool:
    if line.startswith("event:"):
        return bool(_NAMES_AN_ERROR.fullmatch(line.removeprefix("event:").strip()))
    with suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(line.removeprefix("data:")), dict):
            names = (str(data.get(key)) for key in ("type", "event", "status"))
            return failure_reason(data) is not None or any(map(_NAMES_AN_ERROR.fullmatch, names))
    return False
