"""Slack's Web API and its incoming webhooks, in outline."""

import re

from shakeout.explore.services.guesses import Guesses
from shakeout.explore.services.messages import HttpRequest, HttpResponse, Json, json_response
from shakeout.explore.services.source import Traits

# Nearly every method is a POST, so only its name tells what it does.
_ONLY_READS = re.compile(
    r"search\..*|oauth\..*|.*\.(list|info|history|replies|members|test|conversations|(get|lookup).*)"
)
_SETS = re.compile(
    r"(reactions|pins|stars)\..*|.*\.(update|delete|join|leave|open|invite|kick|mark|publish"
    r"|(un)?archive|rename|set.*)"
)
_BOT = {"id": "U0SHAKEOUT", "name": "shakeout"}


class Slack(Guesses):
    kind = "known"

    def traits(self, request: HttpRequest) -> Traits:
        method = request.path.removeprefix("/api/")
        about = (request.values().get(name) for name in ("channel", "ts", "timestamp", "name"))
        return Traits(
            read_only=bool(_ONLY_READS.fullmatch(method)),
            overwrites=" ".join(map(str, about)) if _SETS.fullmatch(method) else None,
            honours_keys=False,
            error=self.error,
        )

    def special(self, request: HttpRequest, values: Json) -> HttpResponse:
        if not request.path.startswith("/api/"):  # a webhook
            return HttpResponse(200, b"ok", [("content-type", "text/html")])
        method = request.path.removeprefix("/api/")
        return json_response(200, {"ok": True} | self._result(method, request.query | values))

    def error(self, status: int, message: str) -> HttpResponse:
        code = "ratelimited" if status == 429 else message
        return json_response(status, {"ok": False, "error": code})

    def _result(self, method: str, values: Json) -> Json:
        channel = values.get("channel", "C0SHAKEOUT")
        messages, ts = f"/{channel}/messages", values.get("ts")
        room = {"id": channel, "name": values.get("name", "general")}
        user = _BOT | {"id": values.get("user", _BOT["id"])}
        match method:
            case "chat.postMessage" | "chat.update" | "chat.postEphemeral":
                ts = ts or f"1700000000.{self.store.next_number(messages):06}"
                said = {n: value for n, value in values.items() if n not in ("channel", "token")}
                message = {"type": "message", "user": _BOT["id"], "ts": ts} | said
                self.store.put(f"{messages}/{ts}", message)
                return {"channel": channel, "ts": ts, "message_ts": ts, "message": message}
            case "chat.delete":
                self.store.delete(f"{messages}/{ts}")
                return {"channel": channel, "ts": ts}
            case "conversations.history":
                return {"messages": self.store.records(messages, {})[::-1], "has_more": False}
            case "conversations.replies":
                posted = self.store.records(messages, {})
                thread = [each for each in posted if ts in (each["ts"], each.get("thread_ts"))]
                return {"messages": thread, "has_more": False}
            case "auth.test":
                return {"user_id": _BOT["id"], "bot_id": "B0SHAKEOUT", "team_id": "T0SHAKEOUT"}
            case "conversations.list" | "users.conversations":
                return {"channels": [room], "response_metadata": {"next_cursor": ""}}
            case "users.list":
                return {"members": [user], "response_metadata": {"next_cursor": ""}}
        group = method.partition(".")[0]
        return {"conversations": {"channel": room}, "users": {"user": user}}.get(group, {})
