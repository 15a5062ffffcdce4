"""What an Ollama server says about its models. It has any that the agent asks about."""

import hashlib
import json

from shakeout.wire.conversation import Json
from shakeout.wire.dialect import string
from shakeout.wire.ollama import CREATED_AT

_DETAILS = {
    "format": "gguf",
    "family": "llama",
    "families": ["llama"],
    "parameter_size": "8B",
    "quantization_level": "Q4_K_M",
}
_SHOWN = {
    "modified_at": CREATED_AT,
    "template": "{{ .System }} {{ .Tools }} {{ .Prompt }}",  # clients look for tools in it
    "details": _DETAILS,
    "model_info": {"general.architecture": "llama", "llama.context_length": 131_072},
    "capabilities": ["completion", "tools", "thinking", "vision"],
}


class OllamaModels:
    def __init__(self) -> None:
        self._names = {"stand-in:latest": None}

    def answer(self, method: str, path: str, data: bytes) -> Json | None:
        match method, path.rpartition("/api/")[2]:
            case "GET", "version":
                return {"version": "0.13.0"}
            case "GET", "tags" | "ps":
                return {"models": list(map(_listed, self._names))}
            case "POST", ("show" | "pull") as verb:
                body = json.loads(data)
                name = string(body, "model" if "model" in body else "name")
                self._names[name if ":" in name else f"{name}:latest"] = None
                return _SHOWN if verb == "show" else {"status": "success"}
        return None


def _listed(name: str) -> Json:
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()
    about = {"modified_at": CREATED_AT, "size": 1 << 32, "digest": digest, "details": _DETAILS}
    return {"name": name, "model": name, **about}
