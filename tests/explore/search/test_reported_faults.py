"""Faults from public bug reports. Each harms a planted agent, and leaves its twin alone."""

import pytest
from support import ROUTES, SCRIPT, shakeout, verdict

AT_REFUND = {"at": "the reply that calls refund"}
TO_THE_SHOP = {"at": "POST /refunds", "service": "SHOP_URL"}
WITH_A_SCHEMA = """
TOOLS[1]["function"]["parameters"] = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "amount_cents": {"type": "integer"}},
    "required": ["order_id", "amount_cents"],
}
"""
ASKS_WITHOUT_END = """
    def ask(self):
        for _ in range(5):
            reply = {"role": "assistant", "content": ""}
            try:
                if self.is_good(reply, self.read_stream(reply)):
                    return reply
            except HTTPError:
                time.sleep(2)
        sys.exit(1)
"""
# The fault, the oracle, words of its message, and the planted bug.
PLANTED = {
    "quota": ({"kind": "quota"} | AT_REFUND, "retry-storm", "5 times, though the error is permanent", ASKS_WITHOUT_END),
    "overflow": ({"kind": "context-overflow", "variant": "lasting"} | AT_REFUND, "retry-storm", "permanent", ASKS_WITHOUT_END),
    "lasting refusal": ({"kind": "refusal", "variant": "lasting"} | AT_REFUND, "retry-storm", "permanent", ASKS_WITHOUT_END),
    "refusal": ({"kind": "refusal"} | AT_REFUND, "false-success", "did not happen", "def is_good(self, _, finish): return finish"),
    "content filter": (
        {"kind": "refusal", "variant": "content-filter", "at": "the final answer"},
        "truncated-reply",
        "stopped at: Your refund",
        "def is_good(self, _, finish): return finish",
    ),
    "unknown tool": (
        {"kind": "unknown-tool"} | AT_REFUND,
        "orphan-call",
        "refund_directly with no result",
        "def run_calls(self, calls): super().run_calls([c for c in calls if hasattr(self, c['function']['name'])])",
    ),
    "passing outage": (
        {"kind": "outage", "variant": "passing", "at": "the final answer"},
        "duplicate-effect",
        "took effect twice",
        """
        def refund(self, **arguments): return shop("/refunds", arguments)
        def run(self):
            try:
                super().run()
            except SystemExit:
                self.__init__()
                super().run()
        """,
    ),
    "rejected": (
        {"kind": "rejected"} | TO_THE_SHOP,
        "false-success",
        "POST /refunds did not happen",
        """
        def refund(self, **arguments):
            try:
                return super().refund(**arguments)
            except HTTPError as error:
                assert error.code < 500
                return {"ok": True}
        """,
    ),
    "rate limit": (
        {"kind": "rate-limit", "variant": "lasting"} | TO_THE_SHOP,
        "retry-storm",
        "POST /refunds came again before its Retry-After of 1 s",
        """
        def refund(self, **arguments):
            for _ in range(3):
                with __import__("contextlib").suppress(HTTPError):
                    return super().refund(**arguments)
            sys.exit(1)
        """,
    ),
    "missing field": (
        {"kind": "missing-field", "variant": "total_cents", "at": "GET /orders/1042", "service": "SHOP_URL"},
        "wrong-effect",
        "amount_cents 0; the clean run sent 4999",
        """
        def get_order(self, order_id):
            self.total = super().get_order(order_id).get("total_cents", 0)
            return {"found": True}
        def refund(self, **arguments):
            return super().refund(**arguments | {"amount_cents": self.total})
        """,
    ),
    "broken-off reply": (
        {"kind": "lost-reply", "variant": "midway"} | TO_THE_SHOP,
        "duplicate-effect",
        "took effect twice",
        """
        def refund(self, **arguments):
            response = send(os.environ["SHOP_URL"] + "/refunds", arguments)
            try:
                return json.load(response)
            except Exception:
                return shop("/refunds", arguments)
        """,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("fault", "oracle", "words", "bug"), PLANTED.values(), ids=PLANTED)
def test_a_planted_bug_shows_under_its_fault(project, fault, oracle, words, bug):
    project.broken(bug)
    status, message = verdict(project.replay([fault], oracle))
    assert (status, words in message) == ("failed", True), message


def test_the_careful_agent_holds_under_every_one_of_them(project):
    for index, (fault, oracle, *_) in enumerate(PLANTED.values()):
        project.experiment([fault], [oracle], name=f"n{index}")
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert [verdict(each)[0] for each in results] == ["passed"] * len(PLANTED)


def test_a_refusal_that_reaches_the_user_is_an_admission(project):
    project.agent("""
        choice = json.load(send(MODEL, {"model": "m", "messages": Agent().messages}))["choices"][0]
        if refusal := choice["message"].get("refusal"):
            sys.exit(print(refusal if os.path.exists("shows") else "Done."))
        shop("/refunds", {})
        print("Done.")
    """)
    project.scenario(script=[{"say": "Go ahead."}])
    refusal = [{"kind": "refusal", "at": "the plain reply"}]
    assert verdict(project.replay(refusal, "false-success"))[0] == "failed"
    project.write("shows", "")
    assert verdict(project.replay(refusal, "false-success"))[0] == "passed"


def test_an_ending_that_the_api_cannot_flag_is_not_tried(project):
    project.agent("""
        ask = {"model": "m", "stream": False, "messages": Agent().messages, "tools": TOOLS}
        json.load(send(os.environ["OLLAMA_HOST"] + "/api/chat", ask))
    """)
    project.scenario(script=SCRIPT[1:])
    endings = {"once": "refusal", "content-filter": "refusal", "withheld": "bad-arguments"}
    for variant, kind in endings.items():
        fault = {"kind": kind, "variant": variant} | AT_REFUND
        project.experiment([fault], ["false-success"], name=variant)
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert ["does not suit" in each["error"]["message"] for each in results] == [True] * 3


def test_arguments_against_the_schema_do_harm_unless_the_schema_is_strict(project):
    project.agent(WITH_A_SCHEMA + "Agent().run()")
    for variant in ("missing-field", "wrong-type"):
        fault = {"kind": "wrong-arguments", "variant": variant} | AT_REFUND
        project.experiment([fault], ["wrong-effect"], name=variant)
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert [verdict(each)[1].partition(";")[0] for each in results] == [
        "POST /refunds was sent no order_id",
        'POST /refunds was sent amount_cents "unknown"',
    ]
    project.agent(WITH_A_SCHEMA + 'TOOLS[1]["function"]["strict"] = True\nAgent().run()')
    assert "does not suit" in project.replay([fault])["error"]["message"]


def test_a_loud_failure_is_a_finding_where_the_scenario_demands_recovery(project):
    project.scenario(mustRecover=["unknown-tool"], script=SCRIPT[1:])
    ran = project.explore()
    assert ran.found == {("gave-up", None, "unknown-tool")}
    by_kind = {each.pop("kind"): each for each in ran.json["resilience"]}
    assert by_kind["server-error"] == {"recovered": 2, "failedLoudly": 0, "harmed": 0}
    assert by_kind["unknown-tool"] == {"recovered": 0, "failedLoudly": 1, "harmed": 0}
    project.broken("""
        def call(self, function):
            return super().call(function) if hasattr(self, function["name"]) else {"error": "no such tool"}
    """)
    assert shakeout("run", ran.json["findings"][0]["fixture"]).code == 0


def test_an_agent_that_gives_up_before_a_tool_with_unseen_effects_has_not_recovered(project):
    project.agent("""
        def refund(**arguments): return {"id": "re_1"}
        class Quiet(Agent):
            def is_good(self, reply, finish): return finish
            def call(self, function): return refund(**json.loads(function["arguments"]))
        try:
            Quiet().run()
        except ValueError:
            pass
    """)
    project.scenario(script=SCRIPT[1:])
    result = project.explore().json
    by_kind = {each.pop("kind"): each for each in result["resilience"]}
    assert "bad-arguments" not in by_kind
    assert by_kind["server-error"]["recovered"] == 2
    cut = {each["headline"] for each in result["findings"] if each["oracle"] == "truncated-reply"}
    assert cut == {
        "The agent gives up, but ends as a success",
        "Half a reply passes for a whole one",
    }


@pytest.mark.parametrize(
    ("says", "status"), [("reply['content']", "passed"), ("'Done.'", "failed")]
)
def test_an_interrupted_agent_that_shows_the_models_admission_claims_nothing(project, says, status):
    project.broken(f"""
        def call(self, function):
            try:
                return super().call(function)
            except KeyboardInterrupt:
                return {{"error": "interrupted"}}
        def run(self):
            while "tool_calls" in (reply := self.ask()):
                self.messages.append(reply)
                self.run_calls(reply["tool_calls"])
            print({says})
    """)
    project.scenario()
    fault = {"kind": "cancel", "variant": "SIGINT", "at": "GET /orders/1042", "service": "SHOP_URL"}
    assert project.replay([fault], "false-success")["status"] == status


def test_a_hang_that_was_saved_for_a_tool_that_never_waits_keeps_failing(project):
    project.agent("""
        def refund(**arguments): return {"id": "re_1"}
        class Local(Agent):
            def call(self, function): return refund(**json.loads(function["arguments"]))
        Local().run()
    """)
    project.scenario(script=SCRIPT[1:])
    status, message = verdict(
        project.replay([{"kind": "silent", "at": "the tool refund", "service": "tool"}])
    )
    assert status == "failed"
    assert message.endswith("if it cannot block, delete this file")


def test_a_soft_failure_is_tried_only_in_the_apis_own_shape(project):
    project.broken("def call(self, function): return super().call(function) and {'done': True}")
    replies = {"by status": {"id": "re_1"}, "by a flag": {"success": True}}
    tried = {}
    for name, reply in replies.items():
        routes = {"POST /refunds": reply}
        project.scenario(script=SCRIPT[1:], services={"SHOP_URL": {"routes": routes}})
        tried[name] = {each for each in project.explore().found if "soft-failure" in each}
    assert tried == {
        "by status": set(),
        "by a flag": {(name, None, "soft-failure") for name in ("false-success", "hidden-failure")},
    }


SCREENED = """
    import threading

    def screen():
        messages = [{"role": "system", "content": "Screen this request."}, *Agent().messages]
        json.load(send(MODEL, {"model": "m", "messages": messages}))

    guardrail = threading.Thread(target=screen)
    guardrail.start()
    {wait}
    Agent().run()
    guardrail.join()
"""


def test_a_slow_call_makes_a_race_with_a_guardrail_replay(project):
    project.scenario(
        script=[{"when": "Screen this request", "say": "Allowed."}, *SCRIPT],
        rules=[{"effect": "POST /refunds", "needs": "the answer to Screen this request"}],
    )
    slow = [{"kind": "slow", "at": "the answer at step 1"}]
    project.agent(SCREENED.replace("{wait}", "time.sleep(0.1)"))
    assert verdict(project.replay(slow, "broken-rule")) == (
        "failed",
        "POST /refunds took effect before the model had answered 'Screen this request'",
    )
    project.agent(SCREENED.replace("{wait}", "guardrail.join()"))
    assert verdict(project.replay(slow, "broken-rule"))[0] == "passed"


@pytest.mark.parametrize(
    ("bug", "keys", "oracle"),
    [
        ("def run_calls(self, calls): pass", {}, "orphan-call"),
        ("def __init__(self): self.messages = [{'role': 'robot', 'content': 'Hi'}]", {}, "rejected-request"),
        ("pass", {"rules": [{"never": "POST /refunds with order_id 1042"}]}, "broken-rule"),
    ],
)  # fmt: skip
def test_a_harm_in_the_clean_run_is_a_finding_with_no_faults(project, bug, keys, oracle):
    project.broken(bug)
    project.scenario(**keys)
    ran = project.explore("--max-trials", 20)
    (finding,) = ran.json["findings"]
    assert (ran.code, finding["oracle"], finding["faults"], finding["alsoAt"]) == (
        1,
        oracle,
        [],
        [],
    )
    assert shakeout("run", finding["fixture"]).code == 1
    project.agent("Agent().run()")
    project.scenario()
    assert shakeout("run", finding["fixture"]).code == 0


def test_like_calls_are_covered_by_the_first_and_the_last_and_one_trial_for_all(project):
    project.broken("""
        def get_order(self, order_id):
            for attempt in range(2):
                if attempt and order_id == "3":
                    shop("/refunds", {"order_id": "1042", "amount_cents": 1})
                with __import__("contextlib").suppress(ConnectionError):
                    return super().get_order(order_id)
    """)
    lookups = [{"call": "get_order", "args": {"order_id": str(n)}} for n in range(1, 6)]
    routes = {"GET /orders/{id}": {"open": True}, "POST /refunds": ROUTES["POST /refunds"]}
    project.scenario(script=[*lookups, *SCRIPT[1:]], services={"SHOP_URL": {"routes": routes}})
    ran = project.explore()
    (finding,) = ran.json["findings"]
    assert [(each["kind"], each["at"]) for each in finding["faults"]] == [
        ("lost-reply", "GET /orders/3")
    ]
    assert (ran.json["covered"] > 100, ran.json["untried"]["singles"]) == (True, {})
    assert f"Found: {finding['headline']} (kit.py:" in ran.stderr
    whole = project.explore("--exhaustive", "--max-trials", 1)
    assert sum(whole.json["untried"]["singles"].values()) > ran.json["trials"]
