"""Writing scripts, splicing them into a user's file, and choosing where a key may go."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shakeout.base.documents import Document
from shakeout.base.errors import InputError
from shakeout.base.secrets import Redactor
from shakeout.explore.authoring.transcript import Answered, script_from
from shakeout.explore.authoring.upstreams import CannotRelay, destination_of
from shakeout.explore.scenario.reading import scenario_in
from shakeout.explore.scenario.yaml_text import with_script
from shakeout.explore.stage.server import HttpRequest
from shakeout.wire.conversation import Call, Reply, Request, Text

texts = st.text() | st.sampled_from(["no", "tRue", "1e+5", "010", "<<", "a: b", "a #b", "~", "x "])
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(-1e9, 1e9).map(lambda f: round(f, 9))
    | texts,
    lambda v: st.lists(v, max_size=3) | st.dictionaries(texts, v, max_size=3),
    max_leaves=8,
)
NEW = "script:\n  - say: Hi"


@given(
    args=st.dictionaries(texts, values, max_size=3),
    say=texts,
    before=st.sampled_from(["command: x\n", '{"command": "x"}']),
)
def test_a_script_reads_back_as_it_was(tmp_path_factory, args, say, before):
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    steps = [{"call": "a", "args": args}, {"parallel": [{"call": "b", "args": args}]}, {"say": say}]
    path.write_text(with_script(before, steps, path))
    script = scenario_in(Document(path)).settings.script
    assert [step.model_dump(exclude_unset=True) for step in script] == steps


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# é\ncommand: x # c\nscript:\n- call: a # old\n\n# kept\nenv: {}\n", f"# é\ncommand: x # c\n{NEW}\n\n# kept\nenv: {{}}\n"),
        ("script:\n  - say: |\n      a\n\n# kept\ncommand: x", f"{NEW}\n\n# kept\ncommand: x"),
        ("script:\n# kept\ncommand: x\n", f"{NEW}\n# kept\ncommand: x\n"),
        ("command: x # c\n# end\n", f"command: x # c\n{NEW}\n# end\n"),
        ("command: x\r\n'script': [{say: a}]\r\n", "command: x\r\nscript:\r\n  - say: Hi\r\n"),
        ("---\n  command: x\n...\n", "---\n  command: x\n  script:\n    - say: Hi\n...\n"),
        ('{"script": [], "command": "x"}', '{"script": [{"say": "Hi"}], "command": "x"}'),
    ],
)  # fmt: skip
def test_only_the_script_changes(before, after):
    assert with_script(before, [{"say": "Hi"}], None) == after


def test_a_script_that_others_refer_to_is_left_alone():
    with pytest.raises(InputError, match="anchors"):
        with_script("script: [{say: &a x}]\ncommand: *a\n", [{"say": "Hi"}], None)


def answered(*said, text="", calls=(), **options):
    items = tuple(Text("assistant" if i % 2 else "user", each) for i, each in enumerate(said))
    return Answered(Request("m", items, **options), Reply("r", text, tuple(calls)))


def test_a_side_conversation_keeps_its_answer_to_itself():
    run = [answered("Classify this", text="refund"), answered("Help", text="Done")]
    assert script_from(run, [], Redactor()) == [
        {"say": "refund", "when": "Classify this"},
        {"say": "Done"},
    ]


def test_user_turns_stay_and_a_discarded_reply_goes():
    run = [
        answered("yes", text="Eh"),
        answered("yes", text="Sure?"),
        answered("yes", "Sure?", "yes", text="Done"),
    ]
    assert script_from(run, ["yes", "yes", "quit"], Redactor()) == [
        *({"user": "yes"}, {"say": "Sure?"}, {"user": "yes"}, {"say": "Done"}, {"user": "quit"})
    ]


def test_a_final_answer_tool_is_an_answer():
    call = Call("1", "final_result", '{"done": true, "password": "pw"}')
    run = [answered("Hi", calls=[call], tools={"final_result": {}}, must_call=True)]
    assert script_from(run, [], Redactor()) == [{"say": {"done": True, "password": "[redacted]"}}]


KEYS = {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a", "GEMINI_API_KEY": "g"}
VERTEX = "/v1/projects/p/locations/us-east1/publishers/google/models/m:generateContent"


@pytest.mark.parametrize(
    ("target", "sent", "url", "headers"),
    [
        ("/v1/responses", {}, "https://api.openai.com/v1/responses", {"authorization": "Bearer o"}),
        ("/v1/messages", {"x-api-key": "shakeout-dummy"}, "https://api.anthropic.com/v1/messages", {"x-api-key": "a"}),
        ("/v1/models/m:generateContent?key=shakeout-dummy", {}, "https://generativelanguage.googleapis.com/v1/models/m:generateContent", {"x-goog-api-key": "g"}),
        (f"/vertex{VERTEX}", {"authorization": "Bearer t"}, f"https://us-east1-aiplatform.googleapis.com{VERTEX}", {"authorization": "Bearer t"}),
        (VERTEX, {"authorization": "Bearer shakeout-dummy"}, f"https://us-east1-aiplatform.googleapis.com{VERTEX}", {"x-goog-api-key": "g"}),
    ],
)  # fmt: skip
def test_each_key_is_for_its_own_provider(target, sent, url, headers):
    destination = destination_of(HttpRequest("POST", target, sent, 0), KEYS)
    assert (destination.url, destination.headers) == (url, headers)


SIGNED = {
    "authorization": "AWS4-HMAC-SHA256 Credential=AKID/20260101/eu-west-3/bedrock/aws4_request"
}
CLAUDE = "/v1/projects/p/locations/us-east5/publishers/anthropic/models/m:rawPredict"


@pytest.mark.parametrize(
    ("target", "sent", "own", "url", "key"),
    [
        ("/model/m:0/converse", SIGNED, {"AWS_BEARER_TOKEN_BEDROCK": "b"}, "https://bedrock-runtime.eu-west-3.amazonaws.com/model/m:0/converse", "b"),
        ("/model/m/invoke", {}, {"AWS_BEARER_TOKEN_BEDROCK": "b", "AWS_REGION": "us-west-2"}, "https://bedrock-runtime.us-west-2.amazonaws.com/model/m/invoke", "b"),
        (f"/vertex{CLAUDE}", {"authorization": "Bearer t"}, {}, f"https://us-east5-aiplatform.googleapis.com{CLAUDE}", "t"),
        ("/ollama/api/chat", {}, {}, "http://127.0.0.1:11434/api/chat", None),
        ("/ollama/api/chat", {}, {"OLLAMA_HOST": "gpu.test", "OLLAMA_API_KEY": "l"}, "http://gpu.test:11434/api/chat", "l"),
        ("/ollama/chat/completions", {}, {"OLLAMA_BASE_URL": "http://gpu.test:1/v1"}, "http://gpu.test:1/v1/chat/completions", None),
    ],
)  # fmt: skip
def test_bedrock_vertex_and_ollama_get_no_other_providers_key(target, sent, own, url, key):
    destination = destination_of(HttpRequest("POST", target, sent, 0), KEYS | own)
    headers = {"authorization": f"Bearer {key}"} if key else {}
    assert (destination.url, destination.headers) == (url, headers)


@pytest.mark.parametrize(
    ("target", "sent", "own", "advice"),
    [
        ("/model/m:0/converse", SIGNED, {}, "set AWS_BEARER_TOKEN_BEDROCK"),
        ("/model/m:0/converse", {}, {"AWS_REGION": "a.test/"}, "is not an AWS region"),
        (f"/vertex{CLAUDE}", {"authorization": "Bearer shakeout-dummy"}, {}, "`access_token`"),
    ],
)
def test_a_clouds_own_login_is_not_relayed(target, sent, own, advice):
    with pytest.raises(CannotRelay, match=advice):
        destination_of(HttpRequest("POST", target, sent, 0), KEYS | own)


def test_without_a_key_there_is_no_default_destination():
    request = HttpRequest("POST", "/v1/responses", {"authorization": "Bearer shakeout-dummy"}, 0)
    with pytest.raises(CannotRelay, match="set OPENAI_API_KEY"):
        destination_of(request, {"GEMINI_API_KEY": "g"})
