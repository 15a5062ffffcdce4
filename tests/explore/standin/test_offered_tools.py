"""Tools that are not plain functions, Azure's deployments, and OpenAI's conversations."""

import openai
import pytest
from sdk_apis import QUESTION, ChatApi, GeminiApi, MessagesApi, ResponsesApi

from shakeout.explore.standin.samples import sample
from shakeout.wire.conversation import Call, Reply, Result, Text

HI, HELLO = Text("user", "Hi"), Text("assistant", "Hello")


def answering(kind, *calls):
    api = kind()
    api.reply = Reply("a", "" if calls else "Hello", calls)
    return api


def namespace(name, *functions):
    tools = [{"type": "function", "name": each} for each in functions]
    return {"type": "namespace", "name": name, "description": "", "tools": tools}


@pytest.mark.parametrize(
    ("kind", "tools", "uncallable"),
    [
        (ChatApi, [{"type": "custom", "custom": {"name": "sql"}}], {"sql"}),
        (ResponsesApi, [{"type": "shell"}, {"type": "mcp", "server_label": "crm"}, {"type": "custom", "name": "sql"}, {"type": "tool_search"}], {"shell", "crm", "sql"}),
        (MessagesApi, [{"type": "computer_20251124", "name": "computer"}, {"type": "mcp_toolset", "mcp_server_name": "crm"}, {"type": "bash_20250124", "name": "bash"}], {"computer", "crm"}),
        (GeminiApi, [{"google_search": {}}, {"function_declarations": [{"name": "a"}]}], {"googleSearch"}),
    ],
)  # fmt: skip
def test_a_request_names_the_tools_that_cannot_be_called(kind, tools, uncallable):
    api = answering(kind)
    api.raw(tools=tools)
    assert api.requests[0].uncallable_tools == uncallable


def test_made_up_calls_to_anthropics_client_tools_only_look():
    api = answering(MessagesApi)
    kinds = {"bash": "bash_20250124", "edit": "text_editor_20250728", "memory": "memory_20250818"}
    api.raw(tools=[{"type": kind, "name": name} for name, kind in kinds.items()])
    assert {name: sample(schema) for name, schema in api.requests[0].tools.items()} == {
        "bash": {"command": "echo hello"},
        "edit": {"command": "view", "path": "."},
        "memory": {"command": "view", "path": "/memories"},
    }


def test_a_call_names_its_namespace_and_a_shared_name_is_told_apart():
    calls = Call("1", "refund", "{}"), Call("2", "crm.find", "{}")
    api = answering(ResponsesApi, *calls)
    tools = [namespace("shop", "refund", "find"), namespace("crm", "find")]
    output = api.raw(tools=tools).output
    assert list(api.requests[0].tools) == ["refund", "shop.find", "crm.find"]
    assert [(each.namespace, each.name) for each in output] == [("shop", "refund"), ("crm", "find")]
    api.raw(tools=tools, input=output)
    assert api.requests[1].items == calls


def test_an_azure_deployment_needs_no_model():
    api = answering(ChatApi)
    client = api.client.with_options(base_url="http://model.test/openai/deployments/my-gpt")
    assert client.chat.completions.create(model=None, messages=QUESTION).model == "my-gpt"
    assert client.embeddings.create(model=None, input="a", encoding_format="float").data
    with pytest.raises(openai.BadRequestError, match="`model` is required"):
        api.client.chat.completions.create(model=None, messages=QUESTION)


def test_a_conversation_holds_what_the_agent_and_its_responses_add():
    api = answering(ResponsesApi)
    conversations, items = api.client.conversations, api.client.conversations.items
    name = conversations.create(items=QUESTION, metadata={"user": "ann"}).id
    assert conversations.retrieve(name).metadata == {"user": "ann"}
    call = {"type": "function_call", "call_id": "c", "name": "tool", "arguments": "{}"}
    items.create(
        name, items=[call, {"type": "function_call_output", "call_id": "c", "output": "r"}]
    )
    api.raw(conversation=name)
    assert api.requests[0].items == (HI, Call("c", "tool", "{}"), Result("c", "r"), HI)
    listed = list(items.list(name, order="asc", limit=2))
    assert [each.id for each in items.list(name)] == [each.id for each in reversed(listed)]
    assert items.retrieve(listed[4].id, conversation_id=name).content[0].text == "Hello"
    for each in listed[:3]:
        items.delete(each.id, conversation_id=name)
    api.raw(conversation=name)
    assert api.requests[1].items == (HI, HELLO, HI)
    assert conversations.delete(name).deleted
    with pytest.raises(openai.NotFoundError):
        api.raw(conversation=name)
