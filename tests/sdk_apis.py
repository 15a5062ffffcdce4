"""Each real SDK, in its strict mode, answered in the process by a dialect."""

import io
import json
from functools import cache

import anthropic
import boto3
import httpx
import httpx2
import ollama
import openai
import urllib3
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

from shakeout.wire.conversation import Rejection
from shakeout.wire.provider import Provider

QUESTION = [{"role": "user", "content": "Hi"}]
AWS_QUESTION = [{"role": "user", "content": [{"text": "Hi"}]}]
AWS_TOOLS = {"tools": [{"toolSpec": {"name": "tool", "inputSchema": {"json": {}}}}]}


class Api:
    """One SDK, wired to a provider that answers with `self.reply`."""

    def __init__(self):
        self.provider, self.requests = Provider(), []
        self.responses = []
        self.client = self.connect(httpx2.Client(transport=httpx2.MockTransport(self.answer)))

    def connect(self, http):
        options = {"api_key": "k", "base_url": "http://model.test/v1", "max_retries": 0}
        return self.sdk(http_client=http, _strict_response_validation=True, **options)

    def answer(self, http):
        target = http.url.raw_path.decode()
        dialect = self.provider.dialect_for(http.method, target.partition("?")[0])
        if dialect is None:
            aside = self.provider.answer_aside(http.method, target, http.content)
            return httpx2.Response(404 if aside is None else 200, json=aside or {})
        try:
            request = dialect.parse(http.content, target)
        except Rejection as rejection:
            return httpx2.Response(
                rejection.status,
                json=dialect.error(rejection.status, str(rejection), rejection.code),
            )
        self.requests.append(request)
        response = self.respond(dialect, request)
        self.responses.append((dialect, response))
        return response

    def respond(self, dialect, request):
        dialect.remember(request, self.reply, finished=True)
        if not request.stream:
            return httpx2.Response(200, json=dialect.whole(request, self.reply))
        headers = {"content-type": dialect.stream_type}
        return httpx2.Response(200, headers=headers, content=dialect.stream(request, self.reply))


class ChatApi(Api):
    sdk = openai.OpenAI

    def raw(self, **options):
        return self.client.chat.completions.create(model="m", messages=QUESTION, **options)

    def ask(self, stream):
        if stream:
            with self.client.chat.completions.stream(
                model="m", messages=QUESTION, stream_options={"include_usage": True}
            ) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = self.raw().choices[0].message
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "r"} for c in message.tool_calls or ()
        ]
        self.client.chat.completions.create(model="m", messages=[*QUESTION, message, *results])


class ResponsesApi(Api):
    sdk = openai.OpenAI

    def raw(self, **options):
        return self.client.responses.create(model="m", **{"input": QUESTION} | options)

    def ask(self, stream):
        if stream:
            with self.client.responses.stream(model="m", input=QUESTION) as events:
                output = events.get_final_response().output
        else:
            output = self.raw().output
        calls = [each for each in output if each.type == "function_call"]
        results = [
            {"type": "function_call_output", "call_id": c.call_id, "output": "r"} for c in calls
        ]
        self.raw(input=[*QUESTION, *output, *results])


class MessagesApi(Api):
    sdk, model = anthropic.Anthropic, "m"

    def raw(self, **options):
        return self.client.messages.create(
            model=self.model, max_tokens=9, **{"messages": QUESTION} | options
        )

    def ask(self, stream):
        if stream:
            with self.client.messages.stream(
                model=self.model, max_tokens=9, messages=QUESTION
            ) as events:
                content = events.get_final_message().content
        else:
            content = self.raw().content
        results = [
            {"type": "tool_result", "tool_use_id": b.id, "content": "r"}
            for b in content
            if b.type == "tool_use"
        ]
        answered = [{"role": "user", "content": results}] if results else []
        self.raw(messages=[*QUESTION, {"role": "assistant", "content": content}, *answered])


class GeminiApi(Api):
    def connect(self, http):
        return genai.Client(api_key="k", vertexai=False, http_options=self.options(http))

    def options(self, http):
        unused = httpx2.AsyncClient(transport=httpx2.MockTransport(self.answer))
        return types.HttpOptions(
            base_url="http://model.test", httpx_client=http, httpx_async_client=unused
        )

    def raw(self, stream=False, contents="Hi", **config):
        models = self.client.models
        generate = models.generate_content_stream if stream else models.generate_content
        return generate(model="m", contents=contents, config=config or None)

    def ask(self, stream):
        chunks = list(self.raw(stream=True)) if stream else [self.raw()]
        results = [
            types.Part.from_function_response(name=call.name, response={"result": "r"})
            for chunk in chunks
            for call in chunk.function_calls or ()
        ]
        answered = [types.UserContent(results)] if results else []
        said = [chunk.candidates[0].content for chunk in chunks]
        self.raw(contents=[types.UserContent("Hi"), *said, *answered])


class VertexApi(GeminiApi):
    def connect(self, http):
        login = {"project": "p", "location": "europe-west4", "credentials": Credentials("token")}
        return genai.Client(vertexai=True, http_options=self.options(http), **login)


class BedrockClaudeApi(MessagesApi):
    model = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-v1:0"

    def connect(self, http):
        options = {"api_key": "k", "aws_region": "us-east-1", "max_retries": 0}
        return anthropic.AnthropicBedrock(
            http_client=http, _strict_response_validation=True, **options
        )


class VertexClaudeApi(MessagesApi):
    model = "claude@20260101"

    def connect(self, http):
        options = {"access_token": "t", "project_id": "p", "region": "global", "max_retries": 0}
        return anthropic.AnthropicVertex(
            http_client=http, _strict_response_validation=True, **options
        )


@cache
def _boto_client():
    """Making one takes a tenth of a second, so all share it."""
    login = {"aws_access_key_id": "k", "aws_secret_access_key": "s", "region_name": "us-east-1"}
    config = Config(retries={"total_max_attempts": 1})
    return boto3.client("bedrock-runtime", endpoint_url="http://model.test", config=config, **login)


class ConverseApi(Api):
    def connect(self, http):
        def send(request, **_):
            got = http.request(request.method, request.url, content=request.body)
            raw = urllib3.HTTPResponse(io.BytesIO(got.content), preload_content=False)
            return AWSResponse(request.url, got.status_code, dict(got.headers), raw)

        client = _boto_client()
        client.meta.events.unregister("before-send", unique_id="answer")
        client.meta.events.register("before-send", send, unique_id="answer")
        return client

    def raw(self, stream=False, **options):
        options = {"modelId": "maker.m-v1:0", "messages": AWS_QUESTION} | options
        if stream:
            return self.client.converse_stream(**options)["stream"]
        return self.client.converse(**options)

    def content(self, stream, **options):
        """boto3 does not put a stream together."""
        if not stream:
            return self.raw(**options)["output"]["message"]["content"]
        blocks = {}
        for event in self.raw(stream=True, **options):
            if start := event.get("contentBlockStart"):
                blocks[start["contentBlockIndex"]] = start["start"]
            elif part := event.get("contentBlockDelta"):
                _merge(blocks.setdefault(part["contentBlockIndex"], {}), part["delta"])
        for block in blocks.values():
            if "toolUse" in block:
                block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
            elif "reasoningContent" in block:
                block["reasoningContent"] = {"reasoningText": block["reasoningContent"]}
        return list(blocks.values())

    def ask(self, stream):
        content = self.content(stream)
        results = [
            {"toolResult": {"toolUseId": b["toolUse"]["toolUseId"], "content": [{"text": "r"}]}}
            for b in content
            if "toolUse" in b
        ]
        answered = [{"role": "user", "content": results}] if results else []
        said = {"role": "assistant", "content": content}
        self.raw(messages=[*AWS_QUESTION, said, *answered], toolConfig=AWS_TOOLS)


def _merge(whole, delta):
    for key, piece in delta.items():
        if isinstance(piece, dict):
            _merge(whole.setdefault(key, {}), piece)
        else:
            whole[key] = whole.get(key, "") + piece


class OllamaApi(Api):
    def connect(self, http):
        def send(request):
            got = http.request(request.method, str(request.url), content=request.content)
            return httpx.Response(got.status_code, headers=dict(got.headers), content=got.content)

        return ollama.Client("http://model.test", transport=httpx.MockTransport(send))

    def raw(self, **options):
        return self.client.chat("m", **{"messages": QUESTION} | options)

    def ask(self, stream):
        parts = [each.message for each in (self.raw(stream=True) if stream else [self.raw()])]
        calls = [call for each in parts for call in each.tool_calls or ()]
        text = "".join(each.content for each in parts)
        said = ollama.Message(role="assistant", content=text, tool_calls=calls)
        results = [{"role": "tool", "tool_name": c.function.name, "content": "r"} for c in calls]
        self.raw(messages=[*QUESTION, said, *results])


APIS = [
    *(ChatApi, ResponsesApi, MessagesApi, GeminiApi, VertexApi),
    *(ConverseApi, BedrockClaudeApi, VertexClaudeApi, OllamaApi),
]
