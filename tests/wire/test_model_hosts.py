"""A model's traffic is told from an ordinary service's."""

import json

import pytest

from shakeout.wire.hosts import is_provider_host, speaks_a_dialect

HI = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    "host",
    [
        *("api.openai.com", "eu.api.openai.com", "API.Anthropic.com.", "acme.openai.azure.com"),
        *("europe-west4-aiplatform.googleapis.com", "bedrock-runtime.us-east-1.amazonaws.com"),
        *("generativelanguage.googleapis.com", "ollama.com", "api.groq.com", "openrouter.ai"),
    ],
)
def test_a_providers_host_is_known_and_its_lookalikes_are_not(host):
    assert is_provider_host(host)
    assert not is_provider_host(f"{host}.example.test")


@pytest.mark.parametrize(
    "host", ["api.stripe.com", "sqs.us-east-1.amazonaws.com", "www.googleapis.com", "localhost", ""]
)
def test_other_hosts_are_not_a_providers(host):
    assert not is_provider_host(host)


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/openai/deployments/d/chat/completions?api-version=1", {"messages": HI}),
        ("/v1/responses", {"model": "m", "input": "Hi"}),
        ("/v1/messages?beta=true", {"model": "m", "max_tokens": 1, "messages": HI}),
        ("/v1beta/models/m%3AgenerateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}),
        ("/model/a%2Fb/converse-stream", {"messages": HI}),
        ("/model/m/invoke", {"anthropic_version": "v", "messages": HI}),
        ("/api/chat/", {"model": "m", "messages": HI}),
        ("/v1/embeddings", {"model": "m", "input": ["Hi"]}),
    ],
)
def test_a_models_request_needs_its_method_path_and_body(target, body):
    data = json.dumps(body).encode()
    assert speaks_a_dialect("POST", target, data)
    assert not speaks_a_dialect("PUT", target, data)
    assert not speaks_a_dialect("POST", "/orders", data)
    for other in (b"", b"[]", b"{}", b"\xff", b"[" * 100_000):
        assert not speaks_a_dialect("POST", target, other)


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/channels/1/messages", {"content": "Hi", "model": "Fiesta"}),
        ("/v1/messages", {"messages": HI}),
        ("/surveys/1/responses", {"input": "Five stars"}),
        ("/cars/1/responses", {"model": "Fiesta", "rating": 5}),
        ("/api/chat", {"messages": HI}),
        ("/", {"contents": [{"parts": ["bolt"]}]}),
    ],
)
def test_an_ordinary_services_request_is_not_a_models(target, body):
    assert not speaks_a_dialect("POST", target, json.dumps(body).encode())
