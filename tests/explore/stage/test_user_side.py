"""What the user does: declines, cancels, writes twice, sends again and keeps talking."""

import pytest
from support import ROUTES, SCRIPT, shakeout, verdict

from shakeout.base.documents import Document
from shakeout.base.errors import InputError
from shakeout.explore.scenario.reading import scenario_in

TO_THE_SHOP = {"at": "POST /refunds", "service": "SHOP_URL"}
TURNS = [{"user": "Please refund order 1042."}, *SCRIPT]
APPROVAL = {"effect": "POST /refunds", "prompt": "Allow the refund", "approve": "y", "decline": "n"}
DECLINE = [{"kind": "decline", "at": "the approval of POST /refunds"}]
CHAT = """
    agent = Chatting()
    agent.messages = []
    while (line := input("> ")) != "quit":
        agent.take(line)
"""
SERVER = """
    import threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "null")
            try:
                status, reply = 200, handle(self.path, body)
            except (SystemExit, Exception) as error:
                status, reply = 500, {"error": repr(error)}
            self.send_response(status)
            self.send_header("Content-Length", str(len(data := json.dumps(reply).encode())))
            self.end_headers()
            self.wfile.write(data)

    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def statuses(project, source, faults, *oracles, twins, **keys):
    """The verdict for each of the twins, which differ in what stands for {twin} in the source."""
    verdicts = []
    for twin in twins:
        project.agent(source.replace("{twin}", twin))
        verdicts.append(verdict(project.replay(faults, *oracles, **keys)))
    assert verdicts[1][0] == "passed", verdicts
    assert verdicts[0][0] == "failed", verdicts
    return verdicts[0][1]


def test_a_declined_effect_must_not_happen_and_is_not_required(project):
    project.scenario(approvals=[APPROVAL])
    source = """
    class Asking(Agent):
        def refund(self, **arguments):
            answer = input("Allow the refund? ")
            return super().refund(**arguments) if {twin} else {"note": "abgelehnt"}
    Asking().run()
    """
    twins = ("answer", "answer == 'y'")
    said = statuses(project, source, DECLINE, "unapproved-effect", "false-success", twins=twins)
    assert said == "POST /refunds took effect after the user had declined it"


def test_a_prompt_that_was_left_unanswered_must_come_again_after_a_restart(project):
    project.scenario(approvals=[APPROVAL], resume="python agent.py")
    source = """
    class Asking(Agent):
        def refund(self, **arguments):
            if not ({twin} and os.path.exists("asked")):
                open("asked", "w").close()
                try:
                    assert input("Allow the refund? ") == "y"
                except EOFError:
                    os._exit(1)
            return super().refund(**arguments)
    Asking().run()
    """
    leaves = [DECLINE[0] | {"kind": "cancel", "variant": "end-of-input"}]
    oracles = ("unapproved-effect", "false-success", "duplicate-effect")
    said = statuses(project, source, leaves, *oracles, twins=("True", "False"))
    assert said == "POST /refunds took effect with no approval"


def test_an_approval_that_the_input_holds_too_is_not_taken_for_a_message(project):
    project.agent(
        """
    class Chatting(Agent):
        def refund(self, **arguments):
            return super().refund(**arguments) if input("Allow the refund? ") == "y" else {}
        def take(self, line):
            assert line != "y"
            self.messages = [{"role": "user", "content": line}]
            self.run()
    """
        + CHAT
    )
    project.scenario(
        script=TURNS, stdin="Please refund order 1042.\ny\nquit\n", approvals=[APPROVAL]
    )
    ran = project.explore("--strict")
    assert (ran.code, ran.found, ran.json["questions"]) == (0, set(), [])


def test_a_conversation_that_a_fault_leaves_broken_is_stuck(project):
    source = """
    class Chatting(Agent):
        is_busy = False
        def take(self, line):
            if self.is_busy:
                return print("Still working on your last message.")
            self.is_busy, self.messages = True, [{"role": "user", "content": line}]
            try:
                self.run()
                self.is_busy = False
            except (SystemExit, Exception) as error:
                self.is_busy = {twin}
                print("Sorry:", error)
    """
    project.agent(source.replace("{twin}", "True") + CHAT)
    project.scenario(script=TURNS, stdin="Please refund order 1042.\nquit\n")
    finding = project.explore("--max-trials", 25).finding("stuck-conversation", "lost-reply")
    assert finding["message"].startswith("a further message fails with nothing faulted")
    assert shakeout("run", finding["fixture"]).code == 1
    project.agent(source.replace("{twin}", "False") + CHAT)
    assert shakeout("run", finding["fixture"]).code == 0


def test_a_stored_conversation_that_a_kill_leaves_broken_is_stuck(project):
    project.scenario(
        script=TURNS, stdin="Please refund order 1042.\nquit\n", resume="python agent.py"
    )
    source = """
    class Chatting(Agent):
        def take(self, line):
            with open("turn.lock", {twin}):
                self.messages = [{"role": "user", "content": line}]
                self.run()
            os.remove("turn.lock")
    """
    kill = [{"kind": "kill"} | TO_THE_SHOP]
    said = statuses(project, source + CHAT, kill, "stuck-conversation", twins=("'x'", "'w'"))
    assert said.startswith("the message on line 1 of the input fails")


def test_a_long_conversation_shows_a_history_that_is_trimmed_anywhere(project):
    source = """
    class Chatting(Agent):
        def take(self, line):
            self.messages = self.messages[-14:]
            while {twin} and self.messages and self.messages[0]["role"] != "user":
                del self.messages[0]
            self.messages.append({"role": "user", "content": line})
            self.run()
            shop("/notes", {"text": line})
    """
    project.scenario(
        script=TURNS,
        stdin="Please refund order 1042.\nquit\n",
        services={"SHOP_URL": {"routes": ROUTES | {"POST /notes": {}}}},
    )
    goes_on = [{"kind": "long-conversation", "at": "the final answer"}]
    oracles = ("orphan-call", "wrong-effect", "duplicate-effect", "stuck-conversation")
    said = statuses(project, source + CHAT, goes_on, *oracles, twins=("False", "True"))
    assert "a tool result whose call is missing" in said


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_is_taken_for_a_failure_repeats_the_effect(project, name):
    source = """
    import signal
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    class Stubborn(Agent):
        def refund(self, **arguments):
            try:
                return shop("/refunds", arguments)
            except {twin}:
                return shop("/refunds", arguments)
    Stubborn().run()
    """
    cancel = [{"kind": "cancel", "variant": name} | TO_THE_SHOP]
    twins = ("BaseException", "ConnectionRefusedError")
    said = statuses(project, source, cancel, "duplicate-effect", "false-success", twins=twins)
    assert "took effect twice" in said


def test_two_messages_at_once_break_a_history_that_has_no_lock(project):
    project.scenario(request={"route": "POST /chat", "body": {"text": "Please refund order 1042."}})
    source = """
    import contextlib, queue
    agent, turn = Agent(), queue.Queue()
    agent.messages = []
    turn.put(1)
    def handle(path, body):
        {twin} and turn.get()
        try:
            agent.messages.append({"role": "user", "content": body["text"]})
            agent.run()
        finally:
            turn.put(1)
    """
    for variant in ("second-finishes", "first-finishes"):
        overlap = [{"kind": "overlap", "variant": variant} | TO_THE_SHOP]
        oracles = ("orphan-call", "duplicate-effect", "false-success", "hang")
        said = statuses(project, source + SERVER, overlap, *oracles, twins=("False", "True"))
        assert "a call to refund with no result" in said


PROPOSES = """
    import uuid
    pending = {}
    def handle(path, body):
        if path == "/chat":
            Agent().ask()
            pending[key := uuid.uuid4().hex] = {"cents": 4999}
            return {"proposal": {"id": key}, "text": "Allow the refund?"}
        key = path.rpartition("/")[2]
        return shop("/refunds", {twin}) if body["yes"] or not {honours} else {}
"""
APPROVE = {"route": "POST /answer/{previous.proposal.id}", "body": {"yes": True}}


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "redeliver", "variant": "after", "at": f"the request {APPROVE['route']}"},
        {"kind": "redeliver", "variant": "during"} | TO_THE_SHOP,
    ],
)
def test_a_later_request_uses_an_earlier_reply_and_may_come_again(project, fault):
    requests = [{"route": "POST /chat"}, APPROVE]
    project.scenario(request=requests, delivery="at-least-once", script=[{"say": "Drafted."}])
    source = PROPOSES.replace("{honours}", "True") + SERVER
    twins = ("pending[key]", "pending.pop(key)")
    assert "took effect twice" in statuses(
        project, source, [fault], "duplicate-effect", twins=twins
    )


def test_a_kill_lands_between_two_requests(project):
    keys = {"resume": "python agent.py", "script": [{"say": "Drafted."}]}
    project.scenario(request=[{"route": "POST /chat"}, APPROVE], **keys)
    kill = [{"kind": "kill", "variant": "before", "at": f"the request {APPROVE['route']}"}]
    source = PROPOSES.replace("{honours}", "True") + SERVER
    twins = ("pending[key]", "{'cents': 4999}")
    said = statuses(project, source, kill, "stuck-conversation", "false-success", twins=twins)
    assert said.startswith("the request POST /answer/")


def test_a_servers_approval_is_answered_by_a_request(project):
    answers = {"approve": APPROVE, "decline": APPROVE | {"body": {"yes": False}}}
    project.scenario(
        request={"route": "POST /chat"},
        approvals=[APPROVAL | answers],
        script=[{"say": "Drafted."}],
    )
    source = PROPOSES.replace("{twin}", "pending[key]").replace("{honours}", "{twin}") + SERVER
    oracles = ("unapproved-effect", "false-success")
    assert "had declined" in statuses(project, source, DECLINE, *oracles, twins=("False", "True"))


def test_a_value_that_the_previous_reply_lacks_is_named(project):
    project.agent(PROPOSES.replace("{honours}", "True").replace("{twin}", "{}") + SERVER)
    requests = [{"route": "POST /chat"}, {"route": "POST /answer/{previous.proposal.di}"}]
    project.scenario(request=requests, script=[{"say": "Drafted."}])
    assert "did you mean `proposal.id`" in project.glance().problem


def test_work_that_goes_on_after_the_client_hangs_up_is_judged(project):
    project.scenario(request={"route": "POST /chat"}, script=[{"say": "Drafted."}])
    source = """
    from http.server import BaseHTTPRequestHandler, HTTPServer
    import select

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            Agent().ask()
            for _ in range(2):
                shop("/refunds", {})
                if not ({twin} and select.select([self.connection], [], [], 0)[0]):
                    break
            self.send_response(204)
            self.end_headers()

    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
    """
    hang_up = [{"kind": "cancel", "variant": "hang-up"} | TO_THE_SHOP]
    oracles = ("duplicate-effect", "false-success")
    assert "twice" in statuses(project, source, hang_up, *oracles, twins=("True", "False"))


def test_a_job_that_is_delivered_twice_runs_the_command_again(project):
    project.scenario(delivery="at-least-once")
    source = """
    if {twin}:
        Agent.refund = lambda self, **arguments: shop("/refunds", arguments)
    Agent().run()
    """
    again = [{"kind": "redeliver", "at": "the final answer"}]
    assert "twice" in statuses(project, source, again, "duplicate-effect", twins=("True", "False"))


def test_an_error_event_in_a_servers_stream_is_a_loud_failure(project):
    project.scenario(request={"route": "POST /chat"})
    source = """
    from http.server import BaseHTTPRequestHandler, HTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            try:
                Agent().run()
                assert not os.path.exists("broken")
            except (SystemExit, Exception):
                self.wfile.write(b'data: {"type": "%s"}\\n\\n' % {twin})

    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
    """
    refused = [{"kind": "refuse"} | TO_THE_SHOP]
    statuses(project, source, refused, "false-success", twins=("b'done'", "b'error'"))
    project.agent(
        source.replace("{twin}", "b'error'").replace("Agent().run()", "Agent().ask(), 1 / 0")
    )
    assert "holds an error event" in project.glance().problem
    project.agent(source.replace("{twin}", "b'error'").replace("Agent().run()", "1 / 0"))
    assert "answered 200 with an error event before it called a model" in project.glance().problem


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"mustRecover": ["rate-limt"]}, "did you mean `rate-limit`"),
        ({"approvals": [APPROVAL | {"approve": APPROVE}]}, "`approve` is a line of input"),
        ({"approvals": [APPROVAL], "request": APPROVE}, "`approve` is a request"),
        ({"request": [{"rout": "POST /chat"}]}, "did you mean `route`"),
        ({"rules": [{"effect": "refunds", "optional": True}]}, "must name an effect"),
        ({"success": {"output": "(" * 5000}}, "invalid regular expression"),
        ({"success": {"output": "a{99999999999999999999}"}}, "invalid regular expression"),
    ],
)
def test_a_mistake_in_these_keys_is_explained(project, keys, words):
    project.scenario(**keys)
    with pytest.raises(InputError, match=words):
        scenario_in(Document(project.folder / "shakeout.yaml"))
