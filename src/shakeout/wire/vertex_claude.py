"""Claude on Vertex: Messages through rawPredict and streamRawPredict."""

import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import unquote

from shakeout.wire.conversation import Json, Trouble
from shakeout.wire.dialect import string
from shakeout.wire.gemini import google_error
from shakeout.wire.messages import Messages

_METHOD = re.compile(r"/publishers/anthropic/models/(?!count-tokens:)([^/]+):(r|streamR)awPredict$")


class VertexClaude(Messages):
    name = "vertex-claude"
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]] = {
        **Messages.troubles,
        "quota": (
            None,
            "Quota exceeded for aiplatform.googleapis.com/online_prediction_requests_per_base_model"
            ". Please submit a quota increase request.",
        ),
    }

    def serves(self, path: str) -> bool:
        return _METHOD.search(unquote(path)) is not None

    def _options_in(self, target: str, body: Json) -> Json:
        string(body, "anthropic_version")
        found = _METHOD.search(unquote(target.partition("?")[0]).rstrip("/"))
        return {"model": found and found[1]}

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        """Google turns away too many requests itself, before they reach Anthropic's server."""
        if status == 429:
            return google_error(status, message)
        return super().error(status, message, code)
