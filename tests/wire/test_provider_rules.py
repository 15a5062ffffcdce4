"""The histories that providers reject, and their near neighbours that they accept."""

import anthropic
import openai
import pytest
from google.genai import errors, types
from sdk_apis import QUESTION, ChatApi, GeminiApi, MessagesApi, ResponsesApi, VertexApi

from shakeout.wire.conversation import Call, Reply, Result, Text

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
CALL = Call("c", "tool", '{"n": 1}')
ROUND = (Text("user", "Hi"), CALL, Result("c", "r"))
MANUAL, ADAPTIVE = {"type": "enabled", "budget_tokens": 1024}, {"type": "adaptive"}


def calling(kind):
    api = kind()
    api.reply = Reply("a", calls=(CALL,))
    return api


def rejected(words):
    kinds = (openai.APIStatusError, anthropic.APIStatusError, errors.ClientError)
    return pytest.raises(kinds, match=words)


def test_chat_rejects_empty_calls_and_two_results_for_one_id():
    def send(*messages):
        calling(ChatApi).client.chat.completions.create(model="m", messages=[*QUESTION, *messages])

    call = {"id": "c", "type": "function", "function": {"name": "tool", "arguments": "{}"}}
    custom = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}
    asked = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "c", "content": ""}
    send(asked, result, asked | {"tool_calls": [custom]}, result)
    send(asked | {"tool_calls": [call, call]}, result)
    send({"role": "assistant", "content": "", "tool_calls": None})
    with rejected("empty array"):
        send({"role": "assistant", "content": "Hello", "tool_calls": []})
    with rejected("Duplicate value for"):
        send(asked | {"tool_calls": [call, call]}, result, result)


def test_messages_rejects_blank_text_and_repeated_ids():
    def send(said, *results, **options):
        turns = [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
        calling(MessagesApi).raw(messages=QUESTION + turns, **options)

    use = {"type": "tool_use", "id": "c", "name": "tool", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": ""}
    send([{"type": "text", "text": "\n"}, use], result, system="")
    calling(MessagesApi).raw(messages=[*QUESTION, {"role": "assistant", "content": ""}])
    with rejected("must be non-empty"):
        send([{"type": "text", "text": ""}, use], result)
    with rejected("system: .* non-whitespace"):
        send([use], result, system=" ")
    with rejected("must be unique"):
        send([use, use], result)
    with rejected("single result"):
        send([use], result, result)


class Thinking:
    """A reply of Messages, and a way to send it back changed."""

    def __init__(self, thinking, stream=False):
        self.api, self.thinking = calling(MessagesApi), thinking
        options = {"model": "m", "max_tokens": 9, "messages": QUESTION, "thinking": thinking}
        if stream:
            with self.api.client.messages.stream(**options) as events:
                content = events.get_final_message().content
        else:
            content = self.api.client.messages.create(**options).content
        self.blocks = [each.model_dump(exclude_none=True) for each in content]

    def send(self, blocks, *later):
        result = {"type": "tool_result", "tool_use_id": "c", "content": "r"}
        turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
        self.api.raw(messages=[*QUESTION, *turns, *later], thinking=self.thinking)
        return self.api.requests[-1].items


@either_way
@pytest.mark.parametrize("mode", [MANUAL, ADAPTIVE])
def test_thinking_must_come_back_unchanged(mode, stream):
    reply = Thinking(mode, stream)
    thought, use = reply.blocks
    assert reply.send([thought, use]) == ROUND
    assert reply.send([thought | {"thinking": "From a real model", "signature": "EqMB"}, use])
    for signature in ("", thought["signature"][:-4]):
        with rejected("Invalid `signature`"):
            reply.send([thought | {"signature": signature}, use])
    with rejected("cannot be modified"):
        reply.send([thought | {"thinking": "Shorter."}, use])


def test_only_manual_thinking_demands_its_block_and_only_within_the_turn():
    manual, adaptive = Thinking(MANUAL), Thinking(ADAPTIVE | {"display": "omitted"})
    with rejected("must start with a thinking block"):
        manual.send(manual.blocks[1:])
    assert manual.send(manual.blocks[1:], {"role": "assistant", "content": "Done."}, *QUESTION)
    assert adaptive.blocks[0]["thinking"] == ""
    assert adaptive.send(adaptive.blocks) == adaptive.send(adaptive.blocks[1:]) == ROUND
    switched_on = Thinking({"type": "disabled"})
    switched_on.thinking = MANUAL
    assert switched_on.send(switched_on.blocks) == ROUND
    with rejected("forces tool use"):
        manual.api.raw(thinking=MANUAL, tool_choice={"type": "any"})


@either_way
@pytest.mark.parametrize("store", [True, False])
def test_reasoning_must_come_back_with_the_call_that_followed_it(store, stream):
    api = calling(ResponsesApi)
    options = {"reasoning": {"effort": "low", "summary": "auto"}, "store": store}
    if stream:
        with api.client.responses.stream(model="m", input=QUESTION, **options) as events:
            output = events.get_final_response().output
    else:
        output = api.raw(**options).output
    reasoning, call = (each.model_dump(exclude_none=True) for each in output)
    result = {"type": "function_call_output", "call_id": "c", "output": "r"}
    api.reply = Reply("b", "Done.")

    def send(*items):
        api.raw(input=[*QUESTION, *items, result], **options)
        return api.requests[-1].items

    assert reasoning["summary"][0]["text"]
    assert send(reasoning, call) == send(call | {"id": None}) == ROUND
    assert send(
        reasoning | {"id": "rs_real", "encrypted_content": "gAAA"}, call | {"id": "fc_real"}
    )
    with rejected("could not be verified"):
        send(reasoning | {"encrypted_content": "gAAA"}, call)
    with rejected("Duplicate item"):
        send(reasoning, reasoning, call)
    bare = reasoning | {"encrypted_content": None}
    if store:
        assert send(bare, call) == send({"id": reasoning["id"]}, call) == ROUND
        with rejected("without its required"):
            send(call)
    else:
        assert send(call) == ROUND
        with rejected("not persisted"):
            send(bare, call)


def test_responses_reasons_only_when_asked():
    def first(**options):
        return calling(ResponsesApi).raw(**options).output[0].type

    include = ["reasoning.encrypted_content"]
    assert first(include=include) == "reasoning"
    assert first() == first(include=include, reasoning={"effort": "none"}) == "function_call"


@either_way
@pytest.mark.parametrize("kind", [GeminiApi, VertexApi])
def test_gemini_3_wants_its_signatures_back_within_the_turn(kind, stream):
    api = calling(kind)
    models, config = api.client.models, {"thinking_config": {"include_thoughts": True}}
    asking = {"model": "gemini-3-flash", "contents": "Hi", "config": config}
    generate = models.generate_content_stream if stream else models.generate_content
    chunks = generate(**asking) if stream else [generate(**asking)]
    thought, call = (part for chunk in chunks for part in chunk.parts)
    result = types.Part.from_function_response(name="tool", response={"result": "r"})

    def send(signature, *later, model="gemini-3-flash"):
        said = types.ModelContent(
            [thought, call.model_copy(update={"thought_signature": signature})]
        )
        contents = [types.UserContent("Hi"), said, types.UserContent([result]), *later]
        models.generate_content(model=model, contents=contents)
        return api.requests[-1].items

    assert thought.thought
    assert send(call.thought_signature) == send(b"skip_thought_signature_validator") == ROUND
    assert send(None, model="gemini-2.5-flash") == send(None, model="gemini-3-pro-image") == ROUND
    assert send(None, types.ModelContent("Done."), types.UserContent("Thanks"))
    with rejected("missing a thought_signature"):
        send(None)
    with rejected("Corrupted"):
        send(call.thought_signature[:-3])
