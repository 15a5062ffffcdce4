"""`shakeout record`, against a provider of our own on loopback."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from support import ROUTES, blocks, environment, listener, shakeout

from shakeout.wire.conversation import Call, Reply, Result
from shakeout.wire.provider import Provider

KEYS = {
    name: f"planted-{name[:6].lower()}-1234"
    for name in (
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "GOOGLE_API_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
        "OLLAMA_API_KEY",
    )
}
LOOK_UPS = [{"call": "get_order", "args": {"order_id": each}} for each in ("1042", "7")]
REFUND = {"call": "refund", "args": {"order_id": "1042", "amount_cents": 4999}}
RECORDED = [{"parallel": LOOK_UPS}, REFUND, {"say": "Refunded: 49,99 €.\nKey [redacted]"}]
TOOLS = """
assert "planted" not in repr(os.environ) + open(".env").read()
stream = sys.argv[1] == "stream"
ask = [{"role": "user", "content": "Refund 1042."}]
names = ("get_order", "refund")

def get_order(order_id: str) -> str:
    return json.dumps(shop(f"/orders/{order_id}"))

def refund(order_id: str, amount_cents: int) -> str:
    return json.dumps(shop("/refunds", {"order_id": order_id, "amount_cents": amount_cents}))
"""
AGENTS = {
    "chat": """
from openai import OpenAI
chat = OpenAI().chat.completions
while True:
    if stream:
        with chat.stream(model="m", messages=ask, tools=TOOLS) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = chat.create(model="m", messages=ask, tools=TOOLS).choices[0].message
    if not message.tool_calls:
        break
    ask.append(message)
    for c in message.tool_calls:
        ask.append({"role": "tool", "tool_call_id": c.id, "content": globals()[c.function.name](**json.loads(c.function.arguments))})
""",
    "responses": """
from openai import OpenAI
client, previous = OpenAI(), None
while ask:
    tools = [{"type": "function", "name": name} for name in names]
    got = client.responses.create(model="m", input=ask, tools=tools, stream=stream, previous_response_id=previous)
    got = list(got)[-1].response if stream else got
    previous, calls = got.id, [c for c in got.output if c.type == "function_call"]
    ask = [{"type": "function_call_output", "call_id": c.call_id, "output": globals()[c.name](**json.loads(c.arguments))} for c in calls]
""",
    "messages": """
from anthropic import Anthropic, beta_tool
client = Anthropic()
tools = [beta_tool(get_order), beta_tool(refund)]
client.beta.messages.tool_runner(model="m", max_tokens=99, messages=ask, tools=tools, stream=stream).until_done()
""",
    "gemini": """
from google import genai
client = genai.Client()
chat = client.chats.create(model="m", config={"tools": [get_order, refund]})
list(chat.send_message_stream("Refund 1042.")) if stream else chat.send_message("Refund 1042.")
""",
    "bedrock": """
from anthropic import AnthropicBedrock
messages = AnthropicBedrock().messages
options = {"model": "anthropic.m", "max_tokens": 99, "tools": [{"name": name, "input_schema": {}} for name in names]}
while ask[-1]["content"]:
    if stream:
        with messages.stream(messages=ask, **options) as events:
            said = events.get_final_message().content
    else:
        said = messages.create(messages=ask, **options).content
    results = [{"type": "tool_result", "tool_use_id": b.id, "content": globals()[b.name](**b.input)} for b in said if b.type == "tool_use"]
    ask += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
""",
    "ollama": """
import ollama
while ask[-1]["role"] != "assistant":
    got = ollama.chat("m", ask, tools=[get_order, refund], stream=stream)
    calls = [c for part in (got if stream else [got]) for c in part.message.tool_calls or ()]
    ask.append({"role": "assistant", "tool_calls": calls})
    ask += [{"role": "tool", "content": globals()[c.function.name](**c.function.arguments)} for c in calls]
""",
}


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        key = self.headers["x-goog-api-key"] or self.headers["authorization"].split()[-1]
        self.server.seen.append((self.path, key))
        if key not in KEYS.values():
            return self.answer(401, json.dumps({"error": {"message": f"Bad key {key}"}}).encode())
        dialect = self.server.provider.dialect_for("POST", self.path.partition("?")[0])
        request = dialect.parse(body, self.path)
        done = sum(isinstance(item, Result) for item in request.items)
        steps = {0: LOOK_UPS, 2: [REFUND]}.get(done, [])
        calls = [Call(f"c{done}{i}", s["call"], json.dumps(s["args"])) for i, s in enumerate(steps)]
        text = "" if calls else f"Refunded: 49,99 €.\nKey {key}"
        reply = Reply(f"real{done}", text, tuple(calls))
        dialect.remember(request, reply, finished=True)
        if request.stream:
            return self.answer(200, dialect.stream(request, reply), dialect.stream_type)
        return self.answer(200, json.dumps(dialect.whole(request, reply)).encode())

    def answer(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def upstream(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        server.seen, server.provider = [], Provider()
        url = f"http://127.0.0.1:{server.server_port}"
        server.env = {
            "OPENAI_BASE_URL": f"{url}/openai/v1",
            "ANTHROPIC_BASE_URL": f"{url}/anthropic",
            "GOOGLE_GEMINI_BASE_URL": f"{url}/google",
            "GOOGLE_VERTEX_BASE_URL": f"{url}/google",
            "ANTHROPIC_BEDROCK_BASE_URL": f"{url}/aws",
            "OLLAMA_HOST": f"{url}/ollama",
        }
        project.write(".env", "".join(f"{name}={key}\n" for name, key in KEYS.items()))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_inherited_keys(monkeypatch):
    for name in (*KEYS, "GEMINI_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)


def record(project, upstream, *arguments, **env):
    ran = shakeout("record", *arguments, cwd=project.folder, env=upstream.env | env)
    files = "".join(path.read_text() for path in project.folder.glob("*.yaml"))
    assert "planted" not in ran.stdout + ran.stderr + files
    return ran


@pytest.mark.parametrize("mode", ["stream", pytest.param("whole", marks=pytest.mark.soak)])
@pytest.mark.parametrize("dialect", AGENTS)
def test_a_recorded_script_replaces_the_old_one_and_can_be_explored(
    project, upstream, dialect, mode
):
    project.agent(TOOLS + AGENTS[dialect])
    routes = json.dumps(ROUTES | {"GET /orders/7": {}})
    head = f"# Mine\ncommand: python agent.py {mode}  # kept\n"
    tail = f"\n# The shop\nservices:\n  SHOP_URL: {{routes: {routes}}}\n"
    path = project.write("shakeout.yaml", f"{head}script:\n  - say: Old\n{tail}")
    ran = record(project, upstream)
    assert ran.code == 0, ran.stderr
    text = path.read_text()
    assert (text[: len(head)], text[-len(tail) :]) == (head, tail)
    assert yaml.safe_load(text)["script"] == RECORDED
    owner = {"messages": "anthropic", "gemini": "google", "bedrock": "aws", "ollama": "ollama"}.get(
        dialect, "openai"
    )
    seen = [(path.split("/")[1], key) for path, key in upstream.seen]
    (key,) = (key for name, key in KEYS.items() if name.startswith(owner.upper()))
    assert seen == [(owner, key)] * 3
    if dialect == "chat":  # the script is the same in all
        assert project.glance("--jobs", "1", env=upstream.env).json["problem"] is None
        assert len(upstream.seen) == 3


def test_the_commands_of_getting_started(project, upstream):
    (project.folder / "shakeout.yaml").unlink()
    project.agent('TOOLS[0]["function"]["parameters"] = {"required": ["order_id"]}\nAgent().run()')
    editor = project.write("edit", "#!/bin/sh\nsed -E -i.old 's/^# (services|  SHOP|    )/\\1/' $1")
    editor.chmod(0o755)
    (block,) = blocks("docs/getting-started.md", "sh")
    env = environment(EDITOR=str(editor), **upstream.env)
    script = f"{block.rstrip()} --max-trials 5 --partial"
    ran = subprocess.run(["sh", "-ec", script], cwd=project.folder, env=env, capture_output=True)
    assert (ran.returncode, b"Passed" in ran.stdout) == (0, True), ran.stderr
    assert yaml.safe_load((project.folder / "shakeout.yaml").read_text())["script"] == RECORDED


def test_a_command_gets_a_new_file_and_the_guard_holds(project, upstream):
    with listener() as (port, arrivals):
        project.broken(f"""
            def call(self, function):
                try:
                    send("http://127.0.0.1:{port}")
                except OSError:
                    return {{"ok": True}}
        """)
        command = ("--", "python", "agent.py")
        assert (record(project, upstream, *command).code, upstream.seen) == (2, [])
        assert record(project, upstream, "--out", "new.yaml", *command).code == 0
    path = project.folder / "new.yaml"
    assert (yaml.safe_load(path.read_text())["script"], arrivals) == (RECORDED, [])
    assert f"localhost:{port}" in yaml.safe_load(path.read_text())["services"]
    assert shakeout("validate", path).code == 0


def test_a_refused_key_is_reported_unseen_and_the_file_stays(project, upstream):
    project.agent("Agent().read_stream({})")
    before = (project.folder / "shakeout.yaml").read_text()
    ran = record(project, upstream, OPENAI_API_KEY="planted-but-wrong")
    assert (ran.code, "answered 401" in ran.stderr) == (3, True)
    assert (project.folder / "shakeout.yaml").read_text() == before


def test_a_tool_that_failed_is_pointed_out(project, upstream):
    project.broken("def call(self, function): return {'error': 'the shop is shut'}")
    ran = record(project, upstream)
    assert (ran.code, "the shop is shut" in ran.stderr) == (0, True)


def test_the_key_is_lent_for_model_requests_only(project, upstream):
    project.agent('send(os.environ["OPENAI_BASE_URL"] + "/fine_tuning/jobs", {})')
    ran = record(project, upstream)
    assert (ran.code, "does not relay" in ran.stderr, upstream.seen) == (3, True, [])
