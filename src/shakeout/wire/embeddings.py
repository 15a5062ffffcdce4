"""Embeddings in each provider's shape."""

import base64
import hashlib
import json
import struct

from shakeout.wire.bedrock import operation_in
from shakeout.wire.chat import deployment_in
from shakeout.wire.conversation import Json


def embeddings_for(path: str, data: bytes) -> Json | None:
    """None unless the path asks for some."""
    model, operation = operation_in(path)
    if operation == "invoke" and "embed" in model:
        return _bedrock_embeddings(model, json.loads(data))
    if path.endswith(("/api/embed", "/api/embeddings")):
        return _ollama_embeddings(json.loads(data))
    if path.endswith("/embeddings"):
        body, deployment = json.loads(data), deployment_in(path)
        return _embeddings(body | {"model": body.get("model") or deployment})
    if path.endswith(":embedContent"):
        return {"embedding": _gemini_embedding(json.loads(data))}
    if path.endswith(":batchEmbedContents"):
        return {"embeddings": list(map(_gemini_embedding, json.loads(data)["requests"]))}
    return None


def _vector(text: object, size: int) -> list[float]:
    """Equal texts get equal unit vectors; nothing else about them means anything."""
    if type(size) is not int or not 0 < size <= 65_536:
        raise ValueError("no embedding has this size")
    noise = [byte - 127.5 for byte in hashlib.shake_128(repr(text).encode()).digest(size)]
    length = sum(value * value for value in noise) ** 0.5
    return [value / length for value in noise]


def _gemini_embedding(body: Json) -> Json:
    return {"values": _vector(body["content"]["parts"], body.get("outputDimensionality") or 3072)}


def _embeddings(body: Json) -> Json:
    given = body["input"]
    inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    size = body.get("dimensions") or (3072 if "large" in body["model"] else 1536)
    data = []
    for index, text in enumerate(inputs):
        vector = _vector(text, size)
        packed = base64.b64encode(struct.pack(f"<{size}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    usage = {"prompt_tokens": len(inputs), "total_tokens": len(inputs)}
    return {"object": "list", "data": data, "model": body["model"], "usage": usage}


def _ollama_embeddings(body: Json) -> Json:
    size = body.get("dimensions") or 768
    if "prompt" in body:
        return {"embedding": _vector(body["prompt"], size)}
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    return {"model": body["model"], "embeddings": [_vector(text, size) for text in texts]}


def _bedrock_embeddings(model: str, body: Json) -> Json:
    if "cohere" not in model:  # Amazon's Titan
        size = body.get("dimensions") or (1536 if "text-v1" in model else 1024)
        return {"embedding": _vector(body["inputText"], size), "inputTextTokenCount": 1}
    vectors = [_vector(text, body.get("output_dimension") or 1024) for text in body["texts"]]
    return {"embeddings": {"float": vectors} if body.get("embedding_types") else vectors}
