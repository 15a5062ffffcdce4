"""google-genai agents of several shapes, through the command line."""

import pytest
from support import SCRIPT, listener

TOOLS = """
from google import genai

def get_order(order_id: str) -> dict:
    return shop(f"/orders/{order_id}")

def refund(order_id: str, amount_cents: int) -> dict:
    return shop("/refunds", {"order_id": order_id, "amount_cents": amount_cents})

asking = {"model": "m", "contents": "Refund 1042.", "config": {"tools": [get_order, refund]}}
"""
VERTEX = {"GOOGLE_GENAI_USE_VERTEXAI": "true"}


def test_every_way_to_reach_vertex_ends_at_the_stand_in(project):
    project.agent(
        TOOLS
        + """
clients = [genai.Client(), genai.Client(vertexai=True, project="p", location="global"), genai.Client(api_key="k")]
for client in clients:
    assert client.vertexai
    assert "on its way" in client.models.generate_content(**asking).text
    assert "on its way" in "".join(c.text or "" for c in client.models.generate_content_stream(**asking))
"""
    )
    with listener() as (port, arrivals):
        place = {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "global"}
        ours = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), f"127.0.0.1:{port}")
        ran = project.glance("--jobs", "1", env=VERTEX | place | ours)
    assert (ran.json["problem"], ran.notes, arrivals) == (None, "", [])


@pytest.mark.parametrize(("fault", "status"), [("repeat-call", "failed"), ("preamble", "passed")])
def test_parallel_calls_that_come_back_without_ids(project, fault, status):
    project.scenario(script=[{"parallel": SCRIPT[:2]}, SCRIPT[2]])
    project.agent(
        TOOLS
        + """
import asyncio
asking["config"]["automatic_function_calling"] = {"disable": True}
contents = asking["contents"] = [{"role": "user", "parts": [{"text": "Refund 1042."}]}]

async def main():
    client = genai.Client()
    while calls := (await client.aio.models.generate_content(**asking)).function_calls:
        contents.append({"role": "model", "parts": [{"function_call": {"name": c.name, "args": c.args}} for c in calls]})
        answers = [{"name": c.name, "response": globals()[c.name](**c.args)} for c in calls]
        contents.append({"role": "user", "parts": [{"function_response": a} for a in answers]})

asyncio.run(main())
"""
    )
    faults = [{"kind": fault, "at": "the reply that calls get_order and refund"}]
    assert project.replay(faults, "duplicate-effect")["status"] == status


def test_lists_and_enums_are_answered_as_scripted(project):
    project.scenario(script=[{"say": "[3, 4]", "when": "Count"}, {"say": "sad"}])
    project.agent("""
        from google import genai
        client = genai.Client()
        def ask(text, kind, schema):
            config = {"response_mime_type": kind, "response_schema": schema}
            return client.models.generate_content(model="m", contents=text, config=config)
        assert ask("Count", "application/json", list[int]).parsed == [3, 4]
        assert ask("Mood", "text/x.enum", {"type": "STRING", "enum": ["glad", "sad"]}).text == "sad"
    """)
    assert project.glance("--jobs", "1").json["problem"] is None
