"""The guard that fixes a finding, and the lines that put it on the reader's own agent."""

from collections.abc import Set
from keyword import iskeyword

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles.effects import hidden_failure
from shakeout.explore.log.history import History, ServiceExchange

_REPLY_CHECKS = "reply checks with retries"
_GATE = "the completion gate"
# For the oracles that an adapter answers, unless the fault is one of a tool's.
_GUARDS = {
    "hang": "the timeout on model calls",
    "orphan-call": "history repair",
    "retry-storm": "bounded retries, in one layer",
    "hidden-failure": "the failure classifier",
}
_BY_FAULT = {
    ("hang", "long-retry-after"): "the cap on Retry-After",
    ("retry-storm", "loop"): "the limit on turns",
    ("false-success", "loop"): "the limit on turns",
}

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


def remedy_for(oracle: str, history: History, baseline: Baseline) -> tuple[str | None, str | None]:
    """The guard's name and a snippet. Neither, for an agent that is not written in Python."""
    plan = baseline.history.exit.imports
    if plan is None:
        return None, None
    modules = {step[0] for step in plan["steps"]}
    kinds = [fault.kind for fault in history.fired]
    struck = [each for each in history.service_exchanges if each.fault]
    tool = _tool_behind(_repeated(history, baseline) or struck, history)
    if oracle == "duplicate-effect" and kinds != ["repeat-call"]:
        return "once-only effects", _ONCE.format(tool=tool)
    if oracle == "hang" and any(each.layer == "tool" and _is_silent(each) for each in struck):
        snippet = next((text for name, text in _DEADLINES.items() if name in modules), _DEADLINE)
        return "a deadline around the tool", snippet.format(tool=tool)
    if oracle == "hang" and "silent" in kinds:
        return "a timeout in the tool, with once-only effects", _TIMED.format(tool=tool)
    if oracle == "retry-storm" and struck and all(fault.site.service for fault in history.fired):
        return "once-only effects, in place of the tool's retries", _ONCE.format(tool=tool)
    is_over_mcp = any(each.layer == "mcp" for each in struck) and _ADAPTERS.keys() & modules
    is_swallowed = oracle in ("hidden-failure", "wrong-effect") or (
        oracle == "false-success" and hidden_failure(history, baseline)
    )
    if is_swallowed and struck and not is_over_mcp:
        return _GUARDS["hidden-failure"], _CHECKED.format(tool=tool)
    if oracle == "orphan-call" and not (_ADAPTERS.keys() | _CLIENTS.keys()) & modules:
        return _GUARDS[oracle], _REPAIRED
    needs_gate = oracle not in _GUARDS and (bool(struck) or history.schedule.reaction != "admit")
    special = (_BY_FAULT.get((oracle, kind)) for kind in kinds)
    name = next(filter(None, special), _GATE if needs_gate else _GUARDS.get(oracle, _REPLY_CHECKS))
    # The classifier leaves text alone unless it is told that tools answer in JSON text.
    gives_json = any(text.startswith("{") for each in baseline.results.values() for text in each)
    options = "retry=3, json_text=True" if baseline.text_tools and gives_json else "retry=3"
    return name, _adapter(modules, baseline, options, tool if needs_gate else None)


def _adapter(modules: Set[str], baseline: Baseline, options: str, tracked: str | None) -> str:
    for module, snippet in _ADAPTERS.items():
        if module in modules:
            return snippet.format(options=options)
    clients = [name for module, name in _CLIENTS.items() if module in modules]
    if len(clients) > 1:  # both are imported, and only Anthropic's call ids begin like this
        is_anthropic = any(each.startswith("toolu_") for each in baseline.history.calls)
        clients = clients[:1] if is_anthropic else clients[1:]
    opening = _WITH_CLIENT if clients else _WITHOUT_CLIENT
    snippet = opening + _TRACKED if tracked else opening
    return snippet.format(options=options, client="".join(clients), tool=tracked)


def _is_silent(exchange: ServiceExchange) -> bool:
    return exchange.fault is not None and exchange.fault.kind == "silent"


def _repeated(history: History, baseline: Baseline) -> list[ServiceExchange]:
    extra = baseline.count_effects(history) - baseline.required
    return [each for each in history.effects if baseline.match(each) in extra]


def _tool_behind(exchanges: list[ServiceExchange], history: History) -> str:
    names = (history.calls[each].call.name for exchange in exchanges for each in exchange.during)
    # A tool's name comes from the agent, and a snippet must stay code.
    return next(
        (each for each in names if each.isidentifier() and not iskeyword(each)), "your_tool"
    )
