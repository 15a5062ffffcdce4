"""The optional file that `shakeout heal serve --config` reads."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from shakeout.base.documents import Document, Section, problem
from shakeout.base.notify import Notify
from shakeout.heal.signing import PublicKey, read_public_key

HEALER = "healer"


def url_problem(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        return "expected a URL such as http://127.0.0.1:8000"
    return "leave the user name and password out of this URL" if "@" in parts.netloc else None


def _url(text: str) -> str:
    if cause := url_problem(text):
        raise problem(cause)
    return text


def _prefix(text: str) -> str:
    if not text.startswith("/"):
        raise problem(f"a path starts with a slash; did you mean `/{text}`?")
    return text


Url = Annotated[str, AfterValidator(_url)]
Positive = Annotated[float, Field(gt=0, le=1e7, allow_inf_nan=False)]
Whole = Annotated[int, Field(gt=0, le=100_000)]


class Watch(Section):
    enabled: bool = True
    error_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    min_requests: Whole = 20
    window_seconds: Positive = 10
    slow_ms: Positive = 1000


class Patches(Section):
    ttl_seconds: Positive = 600
    probation_seconds: Positive = 60
    max_wait_ms: Positive = 5000


class Service(Section):
    """What is left out is estimated from traffic."""

    pool_size: Whole | None = None
    query_ms: Positive | None = None
    pool_timeout_ms: Positive | None = None
    restart_url: Url | None = None
    restart_ms: Positive | None = None
    """Unused, since a restart is measured. Config files that have it still load."""
    timeout_seconds: Positive = 60


class Shadow(Section):
    url: Url
    reset_url: Url | None = None


class Config(Section):
    paths: list[Annotated[str, AfterValidator(_prefix)]] = Field(["/"], min_length=1)
    routes: list[Annotated[str, AfterValidator(_prefix)]] = Field([], max_length=200)
    client_header: str | None = None
    watch: Watch = Field(default_factory=Watch)
    patches: Patches = Field(default_factory=Patches)
    service: Service = Field(default_factory=Service)
    shadow: Shadow | None = None
    approvers: dict[str, str] = Field(default_factory=dict)
    approval_seconds: Positive = 3600
    policy: str | None = None
    embeddings: bool = False
    notify: Notify | None = None


@dataclass(frozen=True)
class Settings:
    """A config, with the files that it names looked up."""

    config: Config = field(default_factory=Config)
    approvers: dict[str, PublicKey] = field(default_factory=dict)
    policy: Path | None = None
    folder: Path | None = None


def read_settings(path: Path) -> Settings:
    document = Document(path)
    config = document.parse(Config)
    approvers: dict[str, PublicKey] = {}
    for name, file in config.approvers.items():
        at = ("approvers", name)
        if name == HEALER:
            raise document.error(f"`{HEALER}` is the name of the loop itself", at)
        key = read_public_key(path.parent / file)
        for other in approvers:
            if approvers[other].id == key.id:
                raise document.error(f"`{name}` and `{other}` have the same key", at)
        approvers[name] = key
    policy = path.parent / config.policy if config.policy else None
    return Settings(config, approvers, policy, path.parent)
