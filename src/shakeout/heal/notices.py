"""Telling someone of incidents, approvals and rollbacks. A notice is kept until it is delivered."""

import asyncio
from contextlib import suppress
from pathlib import Path

from shakeout.base.notify import Notice, Notify, NotifyError, deliver
from shakeout.heal.gates.approvals import PENDING
from shakeout.heal.gateway.patches import EXPIRED
from shakeout.heal.memory import Memory
from shakeout.heal.signing import Json, digest

_MOST_KEPT = 200
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


def notice_of(entry: Json) -> Json | None:
    """Drawn from the audit log, whose text has had its secrets removed."""
    event, summary, details = entry["event"], entry["summary"], entry["details"]
    if event.startswith("incident."):
        kind, text = event, f"Incident {event.partition('.')[2]}: {summary}"
        about = {"incident": details["id"]} | {k: details[k] for k in ("diagnosis", "routes")}
    elif event == "request" and details.get("request", {}).get("state") == PENDING:
        name = details["request"]["id"]
        kind, text = "approval", f"Request {summary}. See `shakeout heal approve {name}`."
        about = {"request": details["request"]}
    elif event == "patch.removed" and details["why"] != EXPIRED:
        kind, text, about = "rollback", f"Patch {summary}", {"patch": details["id"]}
    else:
        return None
    return {"id": f"heal/{digest(entry)[:16]}", "kind": kind, "text": text, "details": about}


class Notifier:
    def __init__(self, notify: Notify, folder: Path | None, memory: Memory) -> None:
        self._notify, self._folder, self._memory = notify, folder, memory
        self._outbox, self._news = memory.book.notices, asyncio.Event()
        # Ahead of the listener that saves the casebook.
        memory.audit.listeners.insert(0, self._hear)

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            if not self._outbox:
                self._news.clear()
                await self._news.wait()
            notice = self._outbox[0]
            try:
                await asyncio.to_thread(deliver, self._notify, Notice(**notice), self._folder)
            except NotifyError as error:
                with suppress(OSError):
                    self._memory.audit.record("notify.failed", f"{error}; again in {pause:g} s")
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self._outbox[:], pause = [n for n in self._outbox if n != notice], _FIRST_PAUSE
                self._memory.save()

    def _hear(self, entry: Json) -> None:
        if notice := notice_of(entry):
            self._outbox[:] = [*self._outbox, notice][-_MOST_KEPT:]
            self._news.set()
