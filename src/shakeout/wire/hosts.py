"""Which connections are meant for a model: known by their host, or by what they ask."""

import json
import re
from collections.abc import Callable
from urllib.parse import unquote

from shakeout.wire.conversation import Json

# Hosts that serve models and little else. One that also has a search or a store is left out, since
# `speaks_a_dialect` finds its model calls.
_HOSTS = re.compile(
    r"""
    ([a-z]+\.)?api\.openai\.com
    | [a-z0-9-]+\.openai\.azure\.(com|us|cn)
    | [a-z0-9.-]+\.(inference|models)\.ai\.azure\.com
    | api\.anthropic\.com
    | oauth2\.googleapis\.com  # where Vertex's clients sign in
    | generativelanguage\.googleapis\.com
    | ([a-z0-9-]+-)?aiplatform\.googleapis\.com
    | aiplatform\.[a-z0-9-]+\.rep\.googleapis\.com
    | bedrock-runtime(-fips)?\.[a-z0-9-]+\.(amazonaws\.com(\.cn)?|api\.aws)
    | bedrock-mantle\.[a-z0-9-]+\.api\.aws
    | ollama\.com
    | openrouter\.ai
    | ai-gateway\.vercel\.sh
    | models\.github\.ai
    | router\.huggingface\.co
    | integrate\.api\.nvidia\.com
    | dashscope(-intl)?\.aliyuncs\.com
    | api\.(deepinfra|deepseek|groq)\.com
    | api\.(cerebras|fireworks|mistral|moonshot|sambanova|together|x)\.ai
    | api\.together\.xyz
    """,
    re.VERBOSE,
)


def is_provider_host(host: str) -> bool:
    """`host` has no port."""
    return _HOSTS.fullmatch(host.lower().removesuffix(".")) is not None


def _lists(body: Json, key: str, member: str) -> bool:
    given = body.get(key)
    members = given if isinstance(given, list) else [given]
    return bool(members) and all(isinstance(each, dict) and member in each for each in members)


def _converses(body: Json) -> bool:
    return _lists(body, "messages", "role")


def _names_model(body: Json, *others: str) -> bool:
    """Whether it does, beside at least one of the `others`."""
    return isinstance(body.get("model"), str) and not body.keys().isdisjoint(others)


_SHAPES: dict[str, Callable[[Json], bool]] = {
    r"/chat/completions": _converses,
    r"/responses": lambda body: _names_model(body, "input", "previous_response_id", "prompt"),
    r"/messages": lambda body: _names_model(body, "max_tokens") and _converses(body),
    r"/messages/count_tokens|/api/chat": lambda b: _names_model(b, "messages") and _converses(b),
    r"/embeddings|/api/embed": lambda body: _names_model(body, "input"),
    r"/deployments/[^/]+/embeddings": lambda body: "input" in body,
    r"/api/(generate|embeddings)": lambda body: _names_model(body, "prompt"),
    r"/api/show": lambda body: _names_model(body, "model") and len(body) <= 2,
    r":(generateContent|streamGenerateContent|countTokens)": (
        lambda body: _lists(body, "contents", "parts")
    ),
    r":embedContent": lambda body: _lists(body, "content", "parts"),
    r":batchEmbedContents": lambda body: _lists(body, "requests", "content"),
    r"/model/.{1,2048}/converse(-stream)?": _converses,
    r"/model/.{1,2048}/invoke(-with-response-stream)?|:(rawPredict|streamRawPredict)": (
        lambda body: "anthropic_version" in body and _converses(body)
    ),
}


def speaks_a_dialect(method: str, target: str, body: bytes) -> bool:
    """Whether both the path and the body are a model API's. The request may still be refused."""
    path = unquote(target.partition("?")[0]).rstrip("/")
    shapes = [fits for ending, fits in _SHAPES.items() if re.search(f"({ending})$", path)]
    if method != "POST" or not shapes:
        return False
    try:
        document = json.loads(body)
    except (RecursionError, ValueError):
        return False
    return isinstance(document, dict) and any(fits(document) for fits in shapes)
