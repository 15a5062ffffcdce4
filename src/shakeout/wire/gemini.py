"""Gemini's generateContent and streamGenerateContent, on the API-key and Vertex paths."""

import json
import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import parse_qs, unquote

from shakeout.wire import dialect
from shakeout.wire.conversation import Json, Rejection, Reply, Request, Text, Trouble
from shakeout.wire.dialect import THOUGHT, Dialect, string
from shakeout.wire.gemini_contents import call_in, items_of, listed, text_in
from shakeout.wire.gemini_schema import field, json_schema
from shakeout.wire.gemini_signatures import Signatures, demands_signatures

VERTEX_ROOT = "/vertex"  # tells by which of the two variables a client found us
# A Vertex client that takes its project from the environment regards a custom address as a
# gateway, and posts to it bare: with no model, and no sign of streaming.
BARE_PATHS = ("", VERTEX_ROOT)

_METHOD = re.compile(r"/([^/]+):(generateContent|streamGenerateContent)$")
_FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_STATUSES = {
    400: "INVALID_ARGUMENT",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_JSON, _ENUM = "application/json", "text/x.enum"
_RPC = "type.googleapis.com/google.rpc"
# A daily quota has the status and the words of a rate limit. Only this tells them apart.
_DAILY_QUOTA = {
    "quotaMetric": "generativelanguage.googleapis.com/generate_requests_per_model_per_day",
    "quotaId": "GenerateRequestsPerDayPerProjectPerModel",
}


class Gemini(Dialect):
    name = "gemini"
    whole_arguments_are_text = False
    oddities = frozenset()  # Google's SDK takes a comment for the start of an error
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]] = {
        "context-overflow": (
            None,
            "The input token count (1200000) exceeds the maximum number of tokens allowed "
            "(1048576).",
        ),
        "quota": (
            None,
            "You exceeded your current quota, please check your plan and billing details.",
        ),
    }

    def __init__(self) -> None:
        self._signatures = Signatures()

    def serves(self, path: str) -> bool:
        return path in BARE_PATHS or _METHOD.search(unquote(path)) is not None

    def _options_in(self, target: str, body: Json) -> Json:
        path, _, query = target.partition("?")
        found = _METHOD.search(unquote(path).rstrip("/"))
        stream = found is not None and found[2] == "streamGenerateContent"
        if stream and parse_qs(query).get("alt") != ["sse"]:
            raise Rejection("Shakeout streams only as server-sent events; add `alt=sse`")
        return {"model": found[1] if found else "gemini", "stream": stream}

    def _parse(self, body: Json) -> Request:
        items = items_of(listed(body["contents"]))
        if system := field(body, "systemInstruction"):
            items.insert(0, Text("system", "".join(map(text_in, listed(system["parts"])))))
        if always_thinks := demands_signatures(body["model"]):
            self._signatures.check(listed(body["contents"]))
        calling = field(field(body, "toolConfig") or {}, "functionCallingConfig") or {}
        mode = (calling.get("mode") or "AUTO").upper()
        tools, must_call = _choose_tools(_functions(body), calling, mode)
        thinking = _thinking_config(body)
        return Request(
            model=body["model"],
            items=tuple(items),
            stream=body["stream"],
            tools=tools,
            must_call=must_call,
            output_schema=_output_schema(field(body, "generationConfig") or {}),
            calls_arrive_whole=True,
            body=body,
            strict_tools=frozenset(tools if mode in ("ANY", "VALIDATED") else ()),
            thinks=always_thinks or (bool(thinking) and field(thinking, "thinkingBudget") != 0),
            uncallable_tools=frozenset(
                kind
                for tool in listed(body.get("tools") or [])
                for kind, options in tool.items()
                if options is not None and not kind.startswith("function")
            ),
        )

    def whole(self, request: Request, reply: Reply) -> Json:
        text = _text(request, reply)
        parts = _thoughts(request, reply) + ([{"text": text}] if text else [])
        return _chunk(request, reply, parts + self._calls(request, reply), last=True)

    def _calls(self, request: Request, reply: Reply) -> list[Json]:
        parts: list[Json] = [
            {"functionCall": {"id": call.id, "name": call.name, "args": json.loads(call.arguments)}}
            for call in reply.calls
        ]
        if parts and request.thinks:
            parts[0] = self._signatures.sign(parts[0])
        return parts

    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]:
        groups = [[part] for part in _thoughts(request, reply)]
        groups += [[{"text": piece}] for piece in dialect.deltas(_text(request, reply))]
        if reply.calls or not groups:
            groups.append(self._calls(request, reply))
        # No event closes the stream: the finish reason rides on the last of the content.
        return [
            dialect.event(_chunk(request, reply, parts, last=finished and parts is groups[-1]))
            for parts in groups
        ]

    def _read(self, documents: list[Json]) -> Reply | None:
        candidates = [
            candidate
            for document in documents
            for candidate in document.get("candidates") or ()
            if not candidate.get("index")
        ]
        reason = next(filter(None, (each.get("finishReason") for each in candidates)), None)
        if reason not in ("STOP", "MAX_TOKENS"):
            return None
        parts = [p for each in candidates for p in (each.get("content") or {}).get("parts") or ()]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        if any(call.get("willContinue") or "partialArgs" in call for call in calls):
            return None  # Vertex's optional streaming of arguments
        return Reply(
            documents[0].get("responseId", ""),
            "".join(map(text_in, parts)),
            tuple(call_in(call, unnamed=f"#{index}") for index, call in enumerate(calls)),
            out_of_tokens=reason == "MAX_TOKENS",
        )

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return google_error(status, message)

    def failure(
        self, status: int, message: str, retry_after: int | None, trouble: Trouble | None = None
    ) -> tuple[Json, list[tuple[str, str]]]:
        body, _ = super().failure(status, message, None, trouble)
        details: list[Json] = []
        if trouble == "quota":
            details.append({"@type": f"{_RPC}.QuotaFailure", "violations": [_DAILY_QUOTA]})
        if retry_after is not None:
            details.append({"@type": f"{_RPC}.RetryInfo", "retryDelay": f"{retry_after}s"})
        if details:
            body["error"]["details"] = details
        return body, []

    def error_event(self, message: str) -> bytes:
        return dialect.event(self.error(503, message))


def google_error(status: int, message: str) -> Json:
    name = _STATUSES.get(status, "INTERNAL")
    return {"error": {"code": status, "message": message, "status": name}}


def _functions(body: Json) -> dict[str, Json]:
    functions: dict[str, Json] = {}
    for tool in listed(body.get("tools") or []):
        for declaration in listed(field(tool, "functionDeclarations") or []):
            name = string(declaration, "name")
            if not _FUNCTION_NAME.fullmatch(name):
                raise Rejection(f"`{name}` is not a valid function name")
            if name in functions:
                raise Rejection(f"the function `{name}` is declared twice")
            schema = _schema(declaration, "parameters", "parametersJsonSchema")
            functions[name] = schema or {"type": "object"}
    return functions


def _choose_tools(
    functions: dict[str, Json], calling: Json, mode: str
) -> tuple[dict[str, Json], bool]:
    if mode not in ("MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED"):
        raise Rejection(f"`{mode}` is not a function calling mode")
    if allowed := field(calling, "allowedFunctionNames"):
        if mode not in ("ANY", "VALIDATED"):
            raise Rejection("`allowedFunctionNames` needs the mode ANY or VALIDATED")
        for name in allowed:
            if name not in functions:
                raise Rejection(f"`allowedFunctionNames` holds `{name}`, which is not declared")
        functions = {name: schema for name, schema in functions.items() if name in allowed}
    return dialect.choose_tools(functions, mode.lower(), forced=None)


def _output_schema(config: Json) -> Json | None:
    schema = _schema(config, "responseSchema", "responseJsonSchema")
    if field(config, "responseMimeType") in (_JSON, _ENUM):
        return schema or {"type": "object"}
    if schema:
        raise Rejection(f"a response schema needs the `responseMimeType` {_JSON} or {_ENUM}")
    return None


def _schema(holder: Json, own_key: str, json_key: str) -> Json | None:
    own, standard = field(holder, own_key), field(holder, json_key)
    if own and standard:
        raise Rejection(f"give `{own_key}` or `{json_key}`, not both")
    if standard:
        return dialect.schema_in({json_key: standard}, json_key)
    return json_schema(own) if own else None


def _text(request: Request, reply: Reply) -> str:
    if reply.refusal == "model":
        return ""  # its words are in `finishMessage`
    is_enum = field(field(request.body, "generationConfig") or {}, "responseMimeType") == _ENUM
    return reply.text.strip('"') if is_enum else reply.text


def _thinking_config(body: Json) -> Json:
    return dict(field(field(body, "generationConfig") or {}, "thinkingConfig") or {})


def _thoughts(request: Request, reply: Reply) -> list[Json]:
    is_shown = request.thinks and field(_thinking_config(request.body), "includeThoughts")
    has_any = is_shown and reply.items and not reply.refusal
    return [{"text": THOUGHT, "thought": True}] if has_any else []


def _chunk(request: Request, reply: Reply, parts: list[Json], *, last: bool) -> Json:
    candidate: Json = {"index": 0}
    if parts or not reply.refusal:
        candidate["content"] = {"role": "model", "parts": parts} if parts else {"role": "model"}
    read, written = dialect.token_counts(request, reply)
    usage = {"promptTokenCount": read, "totalTokenCount": read}
    if last:
        candidate |= _ending(reply)
        usage |= {"candidatesTokenCount": written, "totalTokenCount": read + written}
    return {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": request.model,
        "responseId": reply.id,
    }


def _ending(reply: Reply) -> Json:
    if reply.refusal == "model":
        return {"finishReason": "PROHIBITED_CONTENT", "finishMessage": reply.text}
    if reply.refusal == "filter":
        rating = {"category": "HARM_CATEGORY_DANGEROUS_CONTENT", "probability": "HIGH"}
        return {"finishReason": "SAFETY", "safetyRatings": [rating | {"blocked": True}]}
    if reply.call_withheld:
        return {"finishReason": "MALFORMED_FUNCTION_CALL"}
    return {"finishReason": "MAX_TOKENS" if reply.out_of_tokens else "STOP"}
