"""The agent's environment: pointed at Shakeout, with dummies for secrets and telemetry off."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from shakeout.base.errors import InputError, suggest
from shakeout.base.files import read_text
from shakeout.base.secrets import Redactor, dummy_for, looks_secret
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.values import parse_address
from shakeout.wire.gemini import VERTEX_ROOT
from shakeout.wire.ollama import OLLAMA_ROOT

_MODEL_PATHS = {
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",
    "ANTHROPIC_BASE_URL": "",
    "ANTHROPIC_API_URL": "",
    "ANTHROPIC_API_BASE": "",
    "GOOGLE_GEMINI_BASE_URL": "",
    "GOOGLE_VERTEX_BASE_URL": VERTEX_ROOT,
    "ANTHROPIC_VERTEX_BASE_URL": f"{VERTEX_ROOT}/v1",
    "ANTHROPIC_BEDROCK_BASE_URL": "",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "",
    "AWS_BEDROCK_RUNTIME_ENDPOINT": "",
    "OLLAMA_HOST": OLLAMA_ROOT,
    "OLLAMA_API_BASE": OLLAMA_ROOT,
}
# Their mere presence makes some clients choose that provider, so only those set are redirected.
_PATHS_WHERE_SET = {"AZURE_OPENAI_ENDPOINT": "", "OLLAMA_BASE_URL": OLLAMA_ROOT}
_PROVIDER_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")
# Vertex clients sign in before their first request. A token that never expires needs no server.
_GOOGLE_LOGIN = {
    "GOOGLE_APPLICATION_CREDENTIALS": str(Path(__file__).with_name("google_dummy.json"))
}
# With these files in place of the user's, no profile leads to real keys, to SSO or to a helper.
_AWS_LOGIN = {
    **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), dummy_for("")),
    **dict.fromkeys(
        ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"),
        str(Path(__file__).with_name("aws_dummy.ini")),
    ),
}
SUPPLIED_LOGINS = frozenset((*_PROVIDER_KEYS, *_GOOGLE_LOGIN, *_AWS_LOGIN))
_AWS_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_AWS_PROFILES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
# Other ways to real credentials, and options that clients refuse beside an address of ours.
_AWS_WITHHELD = re.compile(
    r"AWS_(CONTAINER_\w+|CREDENTIAL_(FILE|EXPIRATION)|WEB_IDENTITY_TOKEN_FILE"
    r"|USE_(FIPS|DUALSTACK)_ENDPOINT)"
)
_METADATA_OFF = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",  # Google's Python clients
    "METADATA_SERVER_DETECTION": "none",  # and those for Node
}
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_TELEMETRY_OFF = {
    "ANONYMIZED_TELEMETRY": "false",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "AGNO_TELEMETRY": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
# Drawing a traceback in a box takes a second, in each trial that ends with an exception.
_PLAIN_TRACEBACKS = dict.fromkeys(("TYPER_STANDARD_TRACEBACK", "_TYPER_STANDARD_TRACEBACK"), "1")
_REFERENCE = re.compile(r"\$(\$?)\{(\w+)\}")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Environment:
    def __init__(self, scenario: Scenario, inherited: Mapping[str, str]) -> None:
        self._scenario = scenario
        self._settings = scenario.settings
        self._inherited = inherited
        self._dotenv: dict[str, str] = {}
        self._asked_for: set[str] = set()
        for folder in (*reversed(scenario.folder.parents), scenario.folder):
            self._dotenv |= {b.key: b.value or "" for b in _bindings(folder / ".env") if b.key}
        self.users_own = known = {**self._dotenv, **inherited}  # with the real secrets
        self._secrets = {name: text for name, text in known.items() if looks_secret(name, text)}
        self.replaced = sorted(self._secrets.keys() - self._settings.env.keys() - {*_PROVIDER_KEYS})
        placed = (*self._settings.services, *self._settings.databases)
        listed = self._listed(self._addresses("", dict.fromkeys(placed, "")))
        passed_on = (text for name, text in listed.items() if looks_secret(name, text))
        self.redact = Redactor((*self._secrets.values(), *passed_on))

    def variables(
        self,
        model: str,
        services: Mapping[str, str],
        databases: Mapping[str, str],
        proxy: str,
        cwd: Path,
    ) -> dict[str, str]:
        """`model`, `proxy` and the values of `services` are the URLs of one stage."""
        addresses = self._addresses(model, {**services, **databases})
        direct = [url.split("/")[2] for url in (model, *services.values())]
        for host, _ in map(parse_address, self._settings.allow):
            direct += _LOOPBACK if host in _LOOPBACK else [] if host.startswith("/") else [host]
        proxies = dict.fromkeys(_PROXIES, proxy) | {"NO_PROXY": ",".join(direct)}
        own = {**self._inherited, **{name: dummy_for(text) for name, text in self._secrets.items()}}
        return {
            **{name: text for name, text in own.items() if not _AWS_WITHHELD.fullmatch(name)},
            **dict.fromkeys(_PROVIDER_KEYS, dummy_for("")),
            **_GOOGLE_LOGIN,
            **_AWS_LOGIN,
            **{name: "default" for name in _AWS_PROFILES if name in self.users_own},
            **dict.fromkeys(_AWS_REGIONS, aws_region(self.users_own)),
            **_METADATA_OFF,
            **_TELEMETRY_OFF,
            **_PLAIN_TRACEBACKS,
            **proxies,
            **{name.lower(): text for name, text in proxies.items()},
            **addresses,
            "PWD": str(cwd),
            **self._listed(addresses),
            **databases,  # whatever `env` says, the agent must not get the original
        }

    def supply_addresses_named_in(self, error: str) -> list[str]:
        """Those of the model that are set only on demand. Returns the ones that are new."""
        known = {*self.users_own, *self._asked_for, *self._settings.env}
        names = [name for name in _PATHS_WHERE_SET if name in error and name not in known]
        self._asked_for.update(names)
        return names

    def rewrite_file(self, path: Path) -> bytes | None:
        """A `.env` file for the working folder, where it may be loaded over the environment."""
        if not (path.name == ".env" or path.name.startswith(".env.") or path.suffix == ".env"):
            return None
        if not path.is_file():
            return None
        ours = {*_MODEL_PATHS, *_PATHS_WHERE_SET, *_GOOGLE_LOGIN, *_AWS_LOGIN, *_METADATA_OFF}
        ours |= {*_TELEMETRY_OFF, *_PROXIES, "NO_PROXY"}
        ours |= {name.upper() for name in self._settings.databases}
        lines = []
        for binding in _bindings(path):
            name, value = binding.key or "", binding.value or ""
            if (
                name.upper() in ours
                or name in self._settings.services
                or name in self._settings.env
            ):
                # The environment's value must stand, also for a loader that reads only the file.
                lines.append(f"\n{name}=${{{name}}}\n")
            elif name in _AWS_PROFILES:
                lines.append(f"\n{name}=default\n")
            elif _AWS_WITHHELD.fullmatch(name):
                continue
            elif looks_secret(name, value):
                lines.append(f"\n{name}={dummy_for(value)}\n")
            elif not binding.error:
                lines.append(binding.original.string)
        return "".join(lines).encode()

    def _addresses(self, model: str, services: Mapping[str, str]) -> dict[str, str]:
        wanted = {*self.users_own, *self._asked_for}
        paths = {name: path for name, path in _PATHS_WHERE_SET.items() if name in wanted}
        return {name: model + path for name, path in (_MODEL_PATHS | paths).items()} | dict(
            services
        )

    def _listed(self, addresses: Mapping[str, str]) -> dict[str, str]:
        return {name: self.expand(text, addresses) for name, text in self._settings.env.items()}

    def expand(self, text: str, addresses: Mapping[str, str] | None = None) -> str:
        known = {**self._dotenv, **self._inherited, **(addresses or {})}

        def value_of(reference: re.Match[str]) -> str:
            escaped, name = reference.groups()
            if escaped:
                return reference[0][1:]
            if name not in known:
                hint = suggest(name, known)
                hint = (
                    hint if hint.endswith("?") else f"write $${{{name}}} to mean those characters"
                )
                raise InputError(f"${{{name}}} is not set; {hint}", self._scenario.path)
            return known[name]

        return _REFERENCE.sub(value_of, text)


def aws_region(variables: Mapping[str, str]) -> str:
    return next(filter(None, map(variables.get, _AWS_REGIONS)), "us-east-1")


def _bindings(path: Path) -> list[Binding]:
    try:
        return list(parse_stream(io.StringIO(read_text(path)))) if path.is_file() else []
    except (InputError, OSError):
        return []  # what cannot be read is left out of the copy too, so it cannot leak
