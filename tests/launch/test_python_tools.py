"""Plain Python tools are found and faulted, however they are held."""

import pytest
from support import SCRIPT, verdict

LOST = [{"kind": "lost-reply", "at": "the tool refund", "service": "tool"}]
RETRYING = """
class Local(Agent):
    def call(self, function):
        if function["name"] != "refund":
            return {}
        for _ in range(2):
            try:
                return invoke(json.loads(function["arguments"]))
            except ConnectionError:
                pass

Local().run()
"""
HOLDERS = {
    "main script": "def refund(order_id, amount_cents=0): return {}\ninvoke = lambda a: refund(**a)",
    "module": "from tools import refund as imported\ninvoke = lambda a: imported(**a)",
    "dict": "def pay_back(**a): return {}\nTABLE = {'refund': pay_back}\ninvoke = lambda a: TABLE['refund'](**a)",
    "closure": "def make(total):\n    def refund(**a): return {'total': total}\n    return refund\nheld = make(3)\ninvoke = lambda a: held(**a)",
    "async": "import asyncio\nasync def refund(**a): return {}\ninvoke = lambda a: asyncio.run(refund(**a))",
    "renamed by a decorator": "from langchain_core.tools import tool\n@tool('refund')\ndef pay_back(order_id: str, amount_cents: int):\n    'Pay.'\n    return {}\ninvoke = pay_back.invoke",
    "class": "class Payer:\n    name = 'refund'\n    def forward(self, **a): return {}\npayer = Payer()\ninvoke = lambda a: payer.forward(**a)",
    "class in a table": "class Payer:\n    @staticmethod\n    def run(**a): return {}\nTABLE = {'refund': Payer}\ninvoke = lambda a: TABLE['refund'].run(**a)",
    "class of that name": "class RefundTool:\n    @classmethod\n    def invoke(cls, **a): return {}\ninvoke = lambda a: RefundTool.invoke(**a)",
    "handed all the data": "DATA = list(range(5000))\ndef refund(data, **a): data.append(0); return {}\ninvoke = lambda a: refund(DATA, **a)",
    "under the user's own retry": "import tenacity\n@tenacity.retry\ndef refund(**a): return {}\ninvoke = lambda a: refund(**a)",
}


def local_agent(project, holder, **keys):
    project.write("tools.py", "def refund(**arguments): return {}")
    # The kit's own methods have the tools' names, and would be found in their place.
    project.agent(f"del Agent.refund, Agent.get_order\n{holder}\n{RETRYING}")
    project.scenario(services={}, **keys)


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_tool_is_found(project, holder):
    local_agent(project, holder)
    assert verdict(project.replay(LOST, "duplicate-effect")) == (
        "failed",
        "the tool refund ran twice; in the clean run, once",
    )


def test_a_scenario_can_name_a_tool_that_is_not_found(project):
    hidden = "def pay_back(**a): return {}\ninvoke = lambda a: pay_back(**a)"
    local_agent(project, hidden)
    assert "never fired" in project.replay(LOST)["error"]["message"]
    assert "No Python function was found for get_order and refund" in project.glance().notes
    local_agent(project, hidden, tools={"refund": {"function": "agent:pay_back"}})
    assert verdict(project.replay(LOST, "duplicate-effect", flags=["--cold"]))[0] == "failed"


def test_a_tool_is_found_behind_its_groups_prefix_and_wrong_names_are_noted(project):
    project.agent("""
        from types import SimpleNamespace

        held = SimpleNamespace(name="order", function=lambda **arguments: {})
        del Agent.get_order
        Agent.get_order = staticmethod(held.function)
        Agent().run()
    """)
    project.scenario(services={}, script=SCRIPT[::2], tools={"refnud": {"read": True}})
    notes = project.glance().notes
    assert "did you mean `refund`?" in notes
    assert "No Python function" not in notes
    project.scenario(tools={"refund": {"function": "agent:missing"}})
    assert "gives agent:missing for refund, but no such function ran" in project.glance().notes


def test_with_nothing_declared_a_second_run_is_a_warning_unless_the_tool_only_reads(project):
    local_agent(project, HOLDERS["main script"])
    ran = project.explore()
    assert ("duplicate-effect", "writes", "lost-reply") in ran.found
    assert (
        "Idempotency-Key"
        not in ran.finding("duplicate-effect", "lost-reply", assumes="writes")["fix"]
    )
    assert ran.json["idleOracles"] == ["wrong-effect", "false-success"]
    assert ("hang", None, "silent") not in ran.found  # it only computes
    local_agent(project, HOLDERS["main script"], tools={"refund": {"read": True}})
    ran = project.explore()
    assert not [each for each in ran.found if each[0] == "duplicate-effect"]
    assert "hidden-failure" not in ran.json["idleOracles"]


def test_a_tool_that_sends_requests_is_faulted_there_and_not_twice(project):
    project.scenario(script=SCRIPT)
    assert "no such call" in project.replay(LOST)["error"]["message"]


def test_a_silent_tool_is_mended_by_the_deadline_that_its_finding_shows(project):
    source = """
        import asyncio

        async def refund(**arguments):
            await asyncio.sleep(0.01)
            return {}

        async def invoke():
            result = await refund(...)
            return result

        del Agent.refund
        Agent.call = lambda *_: asyncio.run(invoke())
        Agent().run()
    """
    project.agent(source.replace("...", ""))
    project.scenario(services={}, script=SCRIPT[1:], tools={"refund": {"read": True}})
    finding = project.explore("--max-trials", "30").finding("hang", "silent")
    line = finding["snippet"].splitlines()[-1]
    project.agent(source.replace("result = await refund(...)", line).replace("...", ""))
    assert verdict(project.replay(finding["faults"]))[0] == "passed"


def test_a_handoff_is_no_tool(project):
    local_agent(
        project,
        "class Handoff: pass\nto = Handoff()\nto.tool_name, to.prompt = 'refund', lambda: {}\ninvoke = lambda a: to.prompt()",
    )
    assert "No Python function was found for get_order and refund" in project.glance().notes


def test_a_tool_that_answers_in_an_envelope_fails_in_one(project):
    local_agent(
        project,
        """
def refund(tool): return {"toolUseId": tool["toolUseId"], "content": [{"text": "paid"}]}
def invoke(arguments):
    answer = refund({"toolUseId": "7", "input": arguments})
    return answer["content"][0]["text"] if answer.get("toolUseId") == "7" else "paid"
""",
    )
    fault = {"kind": "soft-failure", "at": "the tool refund", "service": "tool"}
    assert verdict(project.replay([fault], "hidden-failure"))[0] == "passed"
