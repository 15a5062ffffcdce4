"""Which hosts are stood in for when nothing declares them, and under which names."""

import re

from shakeout.wire.hosts import is_provider_host

MAIL_PORTS = (25, 587, 1025, 2525, 2587)
SECURE_MAIL_PORTS = (465, 2465)
MODEL_PORTS = (443, 11434)  # the second is Ollama's
REDIS_PORTS = (6379, 6380)
# Of protocols that we do not speak. In several the server speaks first, so the agent would wait.
FOREIGN_PORTS = (
    *(21, 22, 53, 110, 143, 389, 636, 993, 995, 1433, 1521, 1883, 3306, 4222, 4317, 5432, 5671),
    *(5672, 6432, 7233, 7687, 8883, 9042, 9092, 11211, 26257, 27017, 50051),
)

_LOOPBACK = ("127.0.0.1", "::1", "0.0.0.0")
# Clients do without these when they are refused. A made-up answer would count telemetry among the
# effects, or be taken for a download or for credentials.
_NEVER_GUESSED = re.compile(
    r"""
    169\.254\.[\d.]+ | fd00:ec2::254 | metadata(\.google\.internal)?
    | (.+\.)?(posthog\.com|sentry\.io|segment\.io|scarf\.sh|datadoghq\.(com|eu)|honeycomb\.io)
    | (.+\.)?(smith\.langchain\.com|langfuse\.com|agentops\.ai|wandb\.ai|pydantic\.(dev|info))
    | telemetry\..+
    | (.+\.)?(pypi\.org|pythonhosted\.org|npmjs\.org|huggingface\.co|hf\.co)
    | raw\.githubusercontent\.com | openaipublic\.blob\.core\.windows\.net
    """,
    re.VERBOSE,
)


def service_name(host: str, port: int) -> str:
    """As a scenario would declare it."""
    host = "localhost" if host in _LOOPBACK else host
    return host if port in (80, 443) and "." in host else address_of(host, port)


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def serves_models(host: str, port: int) -> bool:
    return is_provider_host(host) or port == MODEL_PORTS[1]


def may_be_guessed(host: str) -> bool:
    return _NEVER_GUESSED.fullmatch(host) is None
