"""The guard that fixes a finding, and the lines that put it on the reader's own agent."""

from collections.abc import Set
from keyword import iskeyword

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Harm
from shakeout.explore.log.events import Action, McpCall

# By the module whose import tells of the framework. Frameworks import SDKs, so they come first.
_ADAPTERS = {
    "langchain.agents": """\
from shakeout.guard.langchain import Guard
# In place of any retry middleware:
agent = create_agent(..., middleware=[Guard({options})])""",
    "pydantic_ai": """\
from shakeout.guard.pydantic_ai import Guard
agent = Agent(..., capabilities=[Guard({options})])""",
    "agents.run": """\
from shakeout.guard.openai_agents import guard
agent = guard(agent, {options})""",
}
_CLIENTS = {"anthropic": "Anthropic", "openai": "OpenAI"}
_WITH_CLIENT = """\
from shakeout.guard import Run
run = Run({options})
client = run.client({client}())"""
_WITHOUT_CLIENT = """\
from shakeout.guard import Run
run = Run({options})
# ask(history, timeout=...) must raise unless its reply finished.
reply = run.call(ask, history)"""
_TRACKED = """
{tool} = run.tool({tool})  # and each other tool
run.finish()  # at the end; raises if a failure is unresolved"""
_REPAIRED = """\
from shakeout.guard import repair_history
history = repair_history(history)  # after loading it"""
_ONCE = """\
from shakeout.guard import effect_scope, idempotency_key, once
@once  # below the framework's own decorator
def {tool}(...):
    headers = {{"Idempotency-Key": idempotency_key()}}  # for retries in here
# If it takes a context, also run the agent inside `with effect_scope(job_id):`"""
_CHECKED = """\
from shakeout.guard import failure_reason
# In {tool}, with no `except` that swallows the error:
if reason := failure_reason(body):
    raise RuntimeError(reason)"""
_TIMED = """\
from shakeout.guard import once
@once  # a call that timed out may still have taken effect
def {tool}(...):
    response = http.request(..., timeout=30)"""
# A tool that is silent as a whole is ended only from outside.
_DEADLINES = {
    "pydantic_ai": "agent = Agent(..., tool_timeout=30)  # {tool} must be async",
    "agents.run": """\
@function_tool(timeout=30)  # the SDK times only async tools
async def {tool}(...): ...""",
}
_DEADLINE = """\
# With {tool} async; where it is called, or in a decorator of its own:
result = await asyncio.wait_for({tool}(...), 30)"""


def remedy_for(
    harm: Harm, run: Comparison, modules: Set[str] | None
) -> tuple[str | None, str | None]:
    """The guard's name and a snippet. Neither, for an agent that is not written in Python."""
    remedy, baseline = harm.cause.remedy, run.baseline
    if modules is None or remedy is None:
        return None, None
    struck = [each for each in run.log.struck if isinstance(each, Action)]
    blamed = [harm.at] if isinstance(harm.at, Action) and remedy.snippet != "checked" else struck
    tool = _tool_behind(blamed, run)
    has_framework = bool(_ADAPTERS.keys() & modules)
    match remedy.snippet:
        case "once":
            return remedy.guard, _ONCE.format(tool=tool)
        case "timed":
            return remedy.guard, _TIMED.format(tool=tool)
        case "deadline":
            snippet = next(
                (text for name, text in _DEADLINES.items() if name in modules), _DEADLINE
            )
            return remedy.guard, snippet.format(tool=tool)
        case "checked" if not (has_framework and any(isinstance(each, McpCall) for each in struck)):
            return remedy.guard, _CHECKED.format(tool=tool)
        case "repair" if not has_framework and not _CLIENTS.keys() & modules:
            return remedy.guard, _REPAIRED
    # The classifier leaves text alone unless it is told that tools answer in JSON text.
    gives_json = any(text.startswith("{") for each in baseline.results.values() for text in each)
    options = "retry=3, json_text=True" if baseline.text_tools and gives_json else "retry=3"
    tracked = tool if remedy.snippet == "gate" else None
    return remedy.guard, _adapter(modules, baseline, options, tracked)


def _adapter(modules: Set[str], baseline: Baseline, options: str, tracked: str | None) -> str:
    for module, snippet in _ADAPTERS.items():
        if module in modules:
            return snippet.format(options=options)
    clients = [name for module, name in _CLIENTS.items() if module in modules]
    if len(clients) > 1:  # both are imported, and only Anthropic's call ids begin like this
        is_anthropic = any(each.startswith("toolu_") for each in baseline.log.tool_calls)
        clients = clients[:1] if is_anthropic else clients[1:]
    opening = _WITH_CLIENT if clients else _WITHOUT_CLIENT
    snippet = opening + _TRACKED if tracked else opening
    return snippet.format(options=options, client="".join(clients), tool=tracked)


def _tool_behind(actions: list[Action], run: Comparison) -> str:
    names = (call.call.name for each in actions for call in run.log.calls_behind(each))
    # A tool's name comes from the agent, and a snippet must stay code.
    return next(
        (each for each in names if each.isidentifier() and not iskeyword(each)), "your_tool"
    )
