"""All the dialects behind one address, and the small endpoints that agents use beside them."""

from contextlib import suppress

from shakeout.base.secrets import dummy_for
from shakeout.wire.bedrock import BedrockClaude, operation_in
from shakeout.wire.chat import Chat
from shakeout.wire.conversation import Json, Rejection
from shakeout.wire.converse import Converse
from shakeout.wire.dialect import MALFORMED, Dialect
from shakeout.wire.embeddings import embeddings_for
from shakeout.wire.gemini import Gemini
from shakeout.wire.messages import Messages
from shakeout.wire.ollama import OllamaChat, OllamaGenerate
from shakeout.wire.ollama_models import OllamaModels
from shakeout.wire.responses import Responses
from shakeout.wire.vertex_claude import VertexClaude

GOOGLE_SIGN_IN = "/token"  # some Vertex clients ask for a new token, however fresh theirs is
_COUNTING = ("/messages/count_tokens", "/responses/input_tokens", "/count-tokens:rawPredict")


class Provider:
    """The server-side state of one run."""

    def __init__(self) -> None:
        responses = Responses()
        self._dialects = (
            *(Chat(), responses, Messages(), Gemini()),
            *(Converse(), BedrockClaude(), VertexClaude(), OllamaChat(), OllamaGenerate()),
        )
        self._conversations = responses.conversations
        self._ollama_models = OllamaModels()

    def dialect_for(self, method: str, path: str) -> Dialect | None:
        if method != "POST":
            return None
        return next((each for each in self._dialects if each.serves(path)), None)

    def answer_aside(self, method: str, target: str, data: bytes) -> Json | None:
        """The answer of an endpoint that generates nothing, or None if there is none to give."""
        path, _, query = target.partition("?")
        path = path.rstrip("/")
        if method == "GET" and path.endswith("/models"):
            return {"object": "list", "data": [], "has_more": False, "models": []}
        if method == "POST" and path == GOOGLE_SIGN_IN:
            return {"access_token": dummy_for(""), "token_type": "Bearer", "expires_in": 3599}
        with suppress(*MALFORMED, Rejection):
            if method == "POST" and (answer := _count(path, data) or embeddings_for(path, data)):
                return answer
            about_models = self._ollama_models.answer(method, path, data)
            return about_models or self._conversations.answer(method, path, query, data)
        return None


def _count(path: str, data: bytes) -> Json | None:
    tokens = 1 + len(data) // 4
    if path.endswith(_COUNTING):
        return {"object": "response.input_tokens", "input_tokens": tokens}
    if path.endswith(":countTokens"):
        return {"totalTokens": tokens}
    return {"inputTokens": tokens} if operation_in(path)[1] == "count-tokens" else None
