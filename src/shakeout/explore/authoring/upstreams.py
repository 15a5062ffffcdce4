"""Which real provider a model request is for, and with which credentials. No I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, urlencode, urlsplit

from shakeout.base.secrets import dummy_for
from shakeout.explore.stage.environment import aws_region
from shakeout.explore.stage.server import HttpRequest
from shakeout.wire.bedrock import operation_in
from shakeout.wire.gemini import BARE_PATHS, VERTEX_ROOT
from shakeout.wire.ollama import OLLAMA_ROOT

_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_GOOGLE_KEYS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")


class CannotRelay(Exception):
    """The request has nowhere to go, for a reason that the user can put right."""


@dataclass(frozen=True)
class _Api:
    root: str  # the start of the path that the base URL stands for
    url_variables: tuple[str, ...]
    default_url: str
    key_variables: tuple[str, ...]
    key_header: str


_OPENAI = _Api(
    "/v1",
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    "authorization",
)
_AZURE = _Api("", ("AZURE_OPENAI_ENDPOINT",), "", ("AZURE_OPENAI_API_KEY",), "api-key")
_ANTHROPIC = _Api(
    "",
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
    "https://api.anthropic.com",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "x-api-key",
)
_GEMINI = _Api(
    "",
    ("GOOGLE_GEMINI_BASE_URL",),
    "https://generativelanguage.googleapis.com",
    _GOOGLE_KEYS,
    "x-goog-api-key",
)
_VERTEX = _Api(
    VERTEX_ROOT,
    ("GOOGLE_VERTEX_BASE_URL",),
    "https://aiplatform.googleapis.com",
    _GOOGLE_KEYS,
    "x-goog-api-key",
)
# google-genai reads the Gemini API's variable when it is the environment that chooses Vertex.
_VERTEX_BY_ENVIRONMENT = replace(_VERTEX, root="", url_variables=_GEMINI.url_variables)
_VERTEX_CLAUDE = _Api(
    f"{VERTEX_ROOT}/v1", ("ANTHROPIC_VERTEX_BASE_URL",), _VERTEX.default_url, (), "authorization"
)
_VERTEXES = (_VERTEX, _VERTEX_BY_ENVIRONMENT, _VERTEX_CLAUDE)
_BEDROCK = _Api(
    "",
    (
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "AWS_BEDROCK_RUNTIME_ENDPOINT",
    ),
    "",
    ("AWS_BEARER_TOKEN_BEDROCK",),
    "authorization",
)
_OLLAMA = _Api(
    OLLAMA_ROOT,
    ("OLLAMA_HOST", "OLLAMA_API_BASE", "OLLAMA_BASE_URL"),
    "http://127.0.0.1:11434",
    ("OLLAMA_API_KEY",),
    "authorization",
)
_SIGNED = "AWS4-"


@dataclass(frozen=True)
class Destination:
    url: str
    headers: dict[str, str]
    secrets: tuple[str, ...]

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


def destination_of(http: HttpRequest, variables: Mapping[str, str]) -> Destination:
    path, _, query = http.target.partition("?")
    api = _api_for(path, http.headers)
    own_url = _first(api.url_variables, variables)
    if api is _OLLAMA:
        own_url, path = _for_ollama(own_url, path)
    elif api is _VERTEX_CLAUDE:
        path = path[path.find("/projects/") :]
    base = (own_url or _default_url(api, http, variables)).rstrip("/")
    if not _is_http(base):
        raise CannotRelay(f"{api.url_variables[0]} must be an http:// or https:// address")
    if path.rstrip("/") in BARE_PATHS and not own_url:
        raise CannotRelay(
            "this Vertex client names no model in its requests; give it `project` and `location`, "
            "or an API key, as arguments"
        )
    sent = {name: http.headers[name] for name in _CREDENTIAL_HEADERS if name in http.headers}
    # A signature of AWS's covers the address, so it is of no use at another.
    credentials = {
        name: text
        for name, text in sent.items()
        if dummy_for("") not in text and not text.startswith(_SIGNED)
    }
    options = parse_qsl(query, keep_blank_values=True)
    key = _first(api.key_variables, variables)
    # Vertex and Azure also take a short-lived token, which only the agent can have.
    has_token = api in (*_VERTEXES, _AZURE) and "authorization" in credentials
    if key and not has_token:
        header = _key_header(api, sent, variables)
        credentials = {header: f"Bearer {key}" if header == "authorization" else key}
        options = [(name, text) for name, text in options if name != "key"]
    elif not credentials and not own_url:
        if api is _BEDROCK:
            raise CannotRelay(
                "AWS credentials are not relayed; set AWS_BEARER_TOKEN_BEDROCK to a Bedrock API key"
            )
        if api is _VERTEX_CLAUDE:
            raise CannotRelay(
                "Google's default credentials are not relayed; give the client an `access_token`"
            )
        if api in _VERTEXES and "authorization" in sent:
            raise CannotRelay("Google's default credentials are not relayed; set GOOGLE_API_KEY")
        raise CannotRelay(
            f"there is no key for {base}; set {api.key_variables[0]}, here or in .env"
        )
    headers = {name: text for name, text in http.headers.items() if name not in sent}
    url = base + path.removeprefix(api.root) + (f"?{urlencode(options)}" if options else "")
    secrets = tuple(text.rpartition(" ")[2] for text in credentials.values())
    return Destination(url, headers | credentials, secrets)


def _api_for(path: str, headers: Mapping[str, str]) -> _Api:
    if "/publishers/anthropic/" in path:
        return _VERTEX_CLAUDE
    if path.startswith("/model/") and operation_in(path)[1]:
        return _BEDROCK
    if re.match(rf"{OLLAMA_ROOT}/|/api/[a-z]+/?$", path):
        return _OLLAMA
    if path.startswith(VERTEX_ROOT):
        return _VERTEX
    if path == "/" or "/publishers/" in path or "/locations/" in path:
        return _VERTEX_BY_ENVIRONMENT
    if path.startswith("/openai/"):
        return _AZURE
    if "anthropic-version" in headers or path.startswith("/v1/messages"):
        return _ANTHROPIC
    return _GEMINI if "x-goog-api-key" in headers or ":" in path else _OPENAI


def _key_header(api: _Api, sent: Mapping[str, str], variables: Mapping[str, str]) -> str:
    """Anthropic's clients differ: some send the key as a bearer token, as they all do a token."""
    if api is not _ANTHROPIC:
        return api.key_header
    as_bearer = sent.keys() == {"authorization"} or not variables.get("ANTHROPIC_API_KEY")
    return "authorization" if as_bearer else api.key_header


def _for_ollama(host: str, path: str) -> tuple[str, str]:
    """The server and the path on it. Its variables may hold a bare host, or end in /v1."""
    if host and "://" not in host:
        host = f"http://{host}" if re.search(r":\d+(/|$)", host) else f"http://{host}:11434"
    path = path.removeprefix(OLLAMA_ROOT)
    path = path if path.startswith(("/api/", "/v1/")) else f"/v1{path}"
    return (host or _OLLAMA.default_url).rstrip("/").removesuffix("/v1"), path


def _default_url(api: _Api, http: HttpRequest, variables: Mapping[str, str]) -> str:
    if api is _BEDROCK:
        scope = re.search(r"/\d{8}/([a-z0-9-]+)/bedrock/", http.headers.get("authorization", ""))
        region = scope[1] if scope else aws_region(variables)
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
            raise CannotRelay(f"`{region}` is not an AWS region; set AWS_REGION")
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if api in _VERTEXES:
        return _vertex_url(http.target) + ("/v1" if api is _VERTEX_CLAUDE else "")
    return api.default_url


def _vertex_url(path: str) -> str:
    location = path.partition("/locations/")[2].partition("/")[0]
    if location == "global" or not location.replace("-", "").isalnum():
        return _VERTEX.default_url
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def _first(names: tuple[str, ...], variables: Mapping[str, str]) -> str:
    return next(filter(None, (variables.get(name, "").strip() for name in names)), "")
