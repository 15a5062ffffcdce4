"""The stand-in model, through real SDKs and frameworks, in shapes that the examples lack."""

import shutil

import pytest
from support import ROOT, SCRIPT, shakeout, verdict

SOFT_FAILURE = [{"kind": "soft-failure", "at": "POST /refunds"}]
AGENTS = {
    "history as prose": """
        from smolagents import OpenAIModel, ToolCallingAgent, tool

        @tool
        def get_order(order_id: str) -> str:
            '''Look up an order.

            Args:
                order_id: Which.
            '''
            return shop.get_order(order_id)

        @tool
        def refund(order_id: str, amount_cents: int) -> str:
            '''Refund an order.

            Args:
                order_id: Which.
                amount_cents: How much.
            '''
            return shop.refund(order_id, amount_cents)

        print(ToolCallingAgent([get_order, refund], OpenAIModel("m"), verbosity_level=0).run("Refund 1042."))
    """,
    "final-answer tool": """
        from pydantic import BaseModel
        from pydantic_ai import Agent

        class Outcome(BaseModel):
            refunded: bool
            note: str

        agent = Agent("openai-chat:gpt-4.1", tools=[shop.get_order, shop.refund], output_type=Outcome)
        print(agent.run_sync("Refund 1042.").output.note)
    """,
    "structured output and a handoff, on stored responses": """
        from agents import Agent, Runner, function_tool
        from pydantic import BaseModel

        class Outcome(BaseModel):
            note: str

        billing = Agent(name="Billing", tools=[function_tool(shop.refund)], output_type=Outcome)
        front = Agent(name="Front", tools=[function_tool(shop.get_order)], handoffs=[billing])
        print(Runner.run_sync(front, "Refund 1042.", auto_previous_response_id=True).final_output.note)
    """,
}


@pytest.mark.parametrize("shape", AGENTS)
def test_the_model_plays_its_script_and_notices_a_failure(project, shape):
    shutil.copy(ROOT / "examples/refunds/shop.py", project.folder)
    project.write("agent.py", "        import shop\n" + AGENTS[shape])
    handoff = [{"call": "transfer_to_billing"}] if "handoff" in shape else []
    project.scenario(script=[SCRIPT[0], *handoff, *SCRIPT[1:]])
    project.experiment(SOFT_FAILURE, ["false-success"], name="admits")
    project.experiment(SOFT_FAILURE, ["false-success"], name="ignores", assumes="ignore")
    project.experiment(SOFT_FAILURE, ["false-success"], name="retries", assumes="retry")
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert [verdict(each)[0] for each in results] == ["passed", "failed", "passed"]


def test_user_turns_go_to_standard_input_and_anchor_the_script(project):
    project.agent("""
        agent, answers = Agent(), []
        while True:  # until EOFError, as chat loops do
            agent.messages = [{"role": "user", "content": input()}]  # no memory between turns
            agent.run()
            answers.append(agent.messages[-1]["content"])
            assert answers == ["Found it.", "Your refund is on its way."][: len(answers)]
    """)
    turns = [
        {"user": "Where is 1042?"},
        SCRIPT[0],
        {"say": "Found it."},
        {"user": "Refund it."},
        *SCRIPT[1:],
    ]
    project.scenario(script=turns)
    assert project.glance().code == 0


def test_input_that_runs_out_before_the_answer_is_no_ending(project):
    project.broken("def call(self, function): input('Sure? '), input('Really? ')")
    project.scenario(stdin="yes\n")
    assert "Give it more" in project.glance().problem


def test_a_call_without_arguments_is_not_half_a_call(project):
    project.broken("""
        def is_good(self, reply, finish): return True
        def call(self, function): return {}
    """)
    project.scenario(script=[{"call": "get_order"}, *SCRIPT[1:]])
    for tool in ("get_order", "refund"):
        limit = [{"kind": "token-limit", "at": f"the reply that calls {tool}"}]
        project.experiment(limit, ["truncated-reply"], name=tool[:3])
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert [verdict(each)[0] for each in results] == ["passed", "failed"]
