"""Each real SDK, in its strict mode, answered in the process by a dialect."""

import anthropic
import httpx2
import openai
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

from shakeout.wire.conversation import Rejection
from shakeout.wire.provider import Provider

QUESTION = [{"role": "user", "content": "Hi"}]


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
        dialect = self.provider.dialect_for("POST", http.url.path)
        if dialect is None:
            return httpx2.Response(
                200, json=self.provider.answer_aside(http.method, http.url.path, http.content)
            )
        try:
            request = dialect.parse(http.content, http.url.raw_path.decode())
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
        headers = {"content-type": "text/event-stream"}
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
    sdk = anthropic.Anthropic

    def raw(self, **options):
        return self.client.messages.create(
            model="m", max_tokens=9, **{"messages": QUESTION} | options
        )

    def ask(self, stream):
        if stream:
            with self.client.messages.stream(model="m", max_tokens=9, messages=QUESTION) as events:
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


APIS = [ChatApi, ResponsesApi, MessagesApi, GeminiApi, VertexApi]
