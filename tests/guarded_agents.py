"""One small agent on each supported library, behind one interface, for the guards' tests."""

import asyncio
import os
import ssl
from contextlib import contextmanager
from dataclasses import dataclass, field

os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
}

import pytest
from scripted_model import Refusal, scripted_model

from shakeout.guard import Run

# Reading the system's certificates for each client took longer than the tests themselves.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def connected(sdk, kind, url):
    http = sdk.DefaultAsyncHttpxClient if kind.startswith("Async") else sdk.DefaultHttpxClient
    return getattr(sdk, kind)(
        base_url=url, api_key="unused", http_client=http(verify=_NO_CERTIFICATES)
    )


@dataclass
class Served:
    """A scripted model on loopback, with the two methods that a test model has."""

    url: str
    requests: list = field(default_factory=list)
    env: dict = field(default_factory=dict)

    def client(self):
        import openai

        return connected(openai, "OpenAI", f"{self.url}/v1")

    def async_client(self):
        import openai

        return connected(openai, "AsyncOpenAI", f"{self.url}/v1")

    def anthropic(self, is_async):
        import anthropic

        return connected(anthropic, "AsyncAnthropic" if is_async else "Anthropic", self.url)


@contextmanager
def provider(*answers, then=400):
    """Gives the answers in turn, and refuses any further request with the status `then`."""
    remaining = iter(answers)
    with scripted_model(lambda _: next(remaining, Refusal(then))) as model:
        yield Served(model.url, model.requests, model.env)


class Kit:
    api = "chat"

    def __init__(self, name, **settings):
        self.name = name
        vars(self).update(settings)

    def __repr__(self):
        return self.name


class Loop(Kit):
    is_async = False

    def model(self, source, name="test"):
        if self.api == "messages":
            return source.anthropic(self.is_async), name
        return source.async_client() if self.is_async else source.client(), name

    def prompt(self, text):
        return [{"role": "user", "content": text}]

    def run(self, source, prompt="Go.", *, tools=(), stream=False, **options):
        return asyncio.run(self._loop(source, self.prompt(prompt), tools, stream, options))

    async def _loop(self, source, history, tools, stream, options):
        with Run(**options) as run:
            client = run.client(self.model(source)[0])
            while True:
                text, calls, said = await getattr(self, self.api)(client, history, stream)
                if not calls:
                    return text
                results = [
                    await run.aanswer(each, tools) if self.is_async else run.answer(each, tools)
                    for each in calls
                ]
                if self.api == "messages":
                    results = [{"role": "user", "content": results}]
                history += said + results

    async def _ask(self, resource, stream, final, **request):
        if not stream:
            reply = resource.create(model="test", **request)
            return await reply if self.is_async else reply
        if self.is_async:
            async with resource.stream(model="test", **request) as events:
                return await getattr(events, final)()
        with resource.stream(model="test", **request) as events:
            return getattr(events, final)()

    async def chat(self, client, history, stream):
        resource = client.chat.completions
        reply = await self._ask(resource, stream, "get_final_completion", messages=history)
        message = reply.choices[0].message
        said = message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True)
        return message.content, message.tool_calls, [said]

    async def responses(self, client, history, stream):
        reply = await self._ask(client.responses, stream, "get_final_response", input=history)
        calls = [each for each in reply.output if each.type == "function_call"]
        return reply.output_text, calls, reply.output

    async def messages(self, client, history, stream):
        request = {"messages": history, "max_tokens": 100}
        reply = await self._ask(client.messages, stream, "get_final_message", **request)
        text = "".join(each.text for each in reply.content if each.type == "text")
        calls = [each for each in reply.content if each.type == "tool_use"]
        return text, calls, [{"role": "assistant", "content": reply.content}]


class PydanticAI(Kit):
    def model(self, source, name="test"):
        if self.api == "messages":
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.providers.anthropic import AnthropicProvider

            own = AnthropicProvider(anthropic_client=source.anthropic(is_async=True))
            return AnthropicModel(name, provider=own, settings={"max_tokens": 100})
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIChatModel if self.api == "chat" else OpenAIResponsesModel
        return kind(name, provider=OpenAIProvider(openai_client=source.async_client()))

    def prompt(self, text):
        from pydantic_ai import ModelRequest

        return [ModelRequest.user_text_prompt(text)]

    def run(self, source, prompt="Go.", *, tools=(), stream=False, **options):
        from pydantic_ai import Agent

        from shakeout.guard.pydantic_ai import Guard

        agent = Agent(self.model(source), tools=tools, capabilities=[Guard(**options)])

        async def main():
            if not stream:
                return (await agent.run(prompt)).output
            async with agent.run_stream(prompt) as result:
                return await result.get_output()

        return asyncio.run(main())


class LangChain(Kit):
    is_async = False

    def model(self, source, name="test"):
        from langchain_openai import ChatOpenAI

        own, other = source.client(), source.async_client()
        return ChatOpenAI(
            model=name,
            api_key="unused",
            base_url=str(own.base_url),
            http_client=own._client,
            http_async_client=other._client,
            use_responses_api=self.api == "responses",
        )

    def prompt(self, text):
        from langchain_core.messages import HumanMessage

        return [HumanMessage(text)]

    def run(self, source, prompt="Go.", *, tools=(), stream=False, **options):
        from langchain.agents import create_agent

        from shakeout.guard.langchain import Guard

        agent = create_agent(self.model(source), tools=tools, middleware=[Guard(**options)])
        question = {"messages": self.prompt(prompt)}
        modes = ["values", "messages"] if stream else ["values"]

        async def main():
            return [each async for each in agent.astream(question, stream_mode=modes)]

        parts = asyncio.run(main()) if self.is_async else agent.stream(question, stream_mode=modes)
        return [data for mode, data in parts if mode == "values"][-1]["messages"][-1].text


class OpenAIAgents(Kit):
    def model(self, source, name="test"):
        from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel

        kind = OpenAIChatCompletionsModel if self.api == "chat" else OpenAIResponsesModel
        return kind(name, source.async_client())

    prompt = Loop.prompt

    def run(self, source, prompt="Go.", *, tools=(), stream=False, **options):
        from agents import Agent, Runner, function_tool

        from shakeout.guard.openai_agents import guard

        tools = [function_tool(each) for each in tools]
        agent = guard(Agent("Test", model=self.model(source), tools=tools), **options)

        async def main():
            if not stream:
                return (await Runner.run(agent, prompt)).final_output
            result = Runner.run_streamed(agent, prompt)
            async for _ in result.stream_events():
                pass
            return result.final_output

        return asyncio.run(main())


CHAT_KITS = [
    Loop("openai"),
    Loop("openai-async", is_async=True),
    PydanticAI("pydantic-ai"),
    LangChain("langchain"),
    LangChain("langchain-async", is_async=True),
    OpenAIAgents("openai-agents"),
]
ALL_KITS = [
    *CHAT_KITS,
    Loop("openai-responses", api="responses"),
    Loop("anthropic", api="messages"),
    Loop("anthropic-async", api="messages", is_async=True),
    PydanticAI("pydantic-ai-responses", api="responses"),
    PydanticAI("pydantic-ai-anthropic", api="messages"),
    LangChain("langchain-responses", api="responses"),
    OpenAIAgents("openai-agents-responses", api="responses"),
]
every_kit = pytest.mark.parametrize("kit", ALL_KITS, ids=repr)
chat_kits = pytest.mark.parametrize("kit", CHAT_KITS, ids=repr)
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
