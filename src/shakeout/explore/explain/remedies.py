"""The guard or setting that fixes a finding, as lines for the code that the agent really has."""

from collections.abc import Set
from keyword import iskeyword

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Harm, Remedy
from shakeout.explore.log.events import Action, HttpCall, McpCall, ModelCall

# By the library through which the user's code reaches the model.
_ADAPTERS = {
    "langchain": """\
from shakeout.guard.langchain import Guard
# In place of any retry middleware:
agent = create_agent(..., middleware=[Guard({options})])""",
    "pydantic_ai": """\
from shakeout.guard.pydantic_ai import Guard
agent = Agent(..., capabilities=[Guard({options})])""",
    "agents": """\
from shakeout.guard.openai_agents import guard
agent = guard(agent, {options})""",
    "google.adk": """\
from shakeout.guard.adk import Guard
# Or on the App, if the runner is given one:
runner = InMemoryRunner(..., plugins=[Guard({options})])""",
}
_CLIENTS = {"anthropic": "Anthropic", "openai": "OpenAI"}
_BY_HAND = ("", "httpx", "requests", "urllib3", "aiohttp")
_ONE_TRY_FOR_A_CREW = """\
# The client retries already, and this would start the whole task again:
agent = Agent(..., max_retry_limit=0)"""
# Where no guard can reach the model's calls, the library's own setting for each kind of remedy.
_SETTINGS = {
    "crewai": {
        "timeout": """\
from crewai import LLM
agent = Agent(..., llm=LLM(model=..., timeout=30), max_retry_limit=0)""",
        "retries": _ONE_TRY_FOR_A_CREW,
        "permanent": _ONE_TRY_FOR_A_CREW,
    },
    "litellm": {
        "timeout": "litellm.completion(..., timeout=30)",
        "retries": "litellm.completion(..., max_retries=2)  # in place of num_retries",
    },
    "langgraph": {
        "timeout": "model = {chat_model}(..., timeout=30)",
        "retries": "model = {chat_model}(..., max_retries=0)  # if the graph or your code retries",
    },
    "strands": {
        "timeout": 'model = {client}Model(..., client_args={{"timeout": 30}})',
        "retries": """\
# The agent's own loop retries already:
model = {client}Model(..., client_args={{"max_retries": 0}})""",
    },
}
_WITH_CLIENT = """\
from shakeout.guard import Run
run = Run({options})
client = run.client({client}())"""
_WITHOUT_CLIENT = """\
from shakeout.guard import Run
run = Run({options})
# ask(history, timeout=...) must raise unless its reply finished.
reply = run.call(ask, history)"""
_FOR_TOOLS_ONLY = """\
from shakeout.guard import Run
run = Run({options})  # one for each job"""
_TRACKED = """
{tool} = run.tool({tool})  # and each other tool
run.finish()  # at the end; raises if a failure is unresolved"""
_REPAIRED = """\
from shakeout.guard import repair_history
history = repair_history(history)  # after loading it"""
_ONCE = """\
from shakeout.guard import effect_scope, idempotency_key, once
@{once}  # below the framework's own decorator
def {tool}(...):
    {key}  # for retries in here
# If it takes a context, also run the agent inside `with effect_scope(job_id):`"""
_KEY_IN_A_HEADER = 'headers = {"Idempotency-Key": idempotency_key()}'
_KEY_TO_STORE = "key = idempotency_key()"
_CHECKED = """\
from shakeout.guard import failure_reason
# In {tool}, with no `except` that swallows the error:
if reason := failure_reason(body, acts=True):
    raise RuntimeError(reason)"""
_TIMED = """\
from shakeout.guard import once
@{once}  # a call that timed out may still have taken effect
def {tool}(...):
    response = {http}(..., timeout=30)"""
_TIMED_READ = """\
def {tool}(...):
    response = {http}(..., timeout=30)"""
_REQUESTS = {"httpx": "httpx.request", "requests": "requests.request", "": "urlopen"}
# A tool that is silent as a whole is ended only from outside.
_DEADLINES = {
    "pydantic_ai": "agent = Agent(..., tool_timeout=30)  # {tool} must be async",
    "agents": """\
@function_tool(timeout=30)  # the SDK times only async tools
async def {tool}(...): ...""",
}
_DEADLINE = """\
# With {tool} async; where it is called, or in a decorator of its own:
result = await asyncio.wait_for({tool}(...), 30)"""
# What frameworks call on a tool that is a class.
_METHODS = ("_run", "_arun", "run_async", "forward", "__call__")
_ONCE_FOR_A_METHOD = "once(key=lambda self, *args, **named: ...)"

Advice = tuple[str | None, str | None]


def remedy_for(harm: Harm, run: Comparison, modules: Set[str] | None) -> Advice:
    """A name and a snippet. Neither where nothing fits; the finding still says what must hold."""
    remedy = harm.cause.remedy
    if modules is None or remedy is None:
        return None, None
    struck = [each for each in run.log.struck if isinstance(each, Action)]
    blamed = [harm.at] if isinstance(harm.at, Action) and remedy.snippet != "checked" else struck
    library = _library_of(harm, run, modules)
    tool = _function_behind(blamed, run, has_own_loop=library in (*_CLIENTS, *_BY_HAND, "litellm"))
    is_remote = any(isinstance(each, McpCall) for each in blamed)
    once = _ONCE_FOR_A_METHOD if tool in _METHODS else "once"
    match remedy.snippet:
        case "once" | "timed" | "deadline" | "checked" if tool is None or is_remote:
            # The code to change is not the user's own Python, but a guard can judge its results.
            if remedy.snippet != "checked" or not (is_remote and library in _ADAPTERS):
                return None, None
        case "once":
            key = _KEY_IN_A_HEADER if isinstance(blamed[0], HttpCall) else _KEY_TO_STORE
            return remedy.guard, _ONCE.format(tool=tool, once=once, key=key)
        case "timed":
            return _timed(remedy, blamed[0], run, tool, once)
        case "deadline":
            return remedy.guard, _DEADLINES.get(library, _DEADLINE).format(tool=tool)
        case "checked":
            return remedy.guard, _CHECKED.format(tool=tool)
        case "repair" if library in (*_BY_HAND, "litellm"):
            return remedy.guard, _REPAIRED
    tracked = _TRACKED.format(tool=tool or "your_tool") if remedy.snippet == "gate" else ""
    options = ", ".join(["retry=3", *_text_options(run.baseline)])
    if library in _ADAPTERS:
        return remedy.guard, _ADAPTERS[library].format(options=options)
    if library in _CLIENTS or library in _BY_HAND:
        opening = _WITH_CLIENT if library in _CLIENTS else _WITHOUT_CLIENT
        return remedy.guard, opening.format(options=options, client=_CLIENTS.get(library)) + tracked
    if tracked and tool not in (None, *_METHODS):
        opening = _FOR_TOOLS_ONLY.format(options="".join(_text_options(run.baseline)))
        return remedy.guard, opening + tracked
    return _own_setting(remedy, library, run, modules) if not blamed else (None, None)


def _timed(remedy: Remedy, call: Action, run: Comparison, tool: str | None, once: str) -> Advice:
    if (http := _REQUESTS.get(call.frames[0].library if call.frames else "?")) is None:
        return None, None
    if run.terms.is_read(call):  # `once` would give its first answer for ever
        return "a timeout in the tool", _TIMED_READ.format(tool=tool, http=http)
    return remedy.guard, _TIMED.format(tool=tool, once=once, http=http)


def _own_setting(remedy: Remedy, library: str, run: Comparison, modules: Set[str]) -> Advice:
    snippet = _SETTINGS.get(library, {}).get(remedy.snippet)
    client = _CLIENTS.get(_sdk_of(run, modules))
    if snippet is None or (client is None and "model = " in snippet):
        return None, None
    name = f"{library}'s own setting for {'timeout' if remedy.snippet == 'timeout' else 'retries'}"
    return name, snippet.format(client=client, chat_model=f"Chat{client}")


def _text_options(baseline: Baseline) -> list[str]:
    """The classifier leaves text alone unless it is told that tools answer in JSON text."""
    gives_json = any(text.startswith("{") for each in baseline.results.values() for text in each)
    return ["json_text=True"] if baseline.text_tools and gives_json else []


def _library_of(harm: Harm, run: Comparison, modules: Set[str]) -> str:
    """Frameworks import SDKs and each other, so it is the calling line that tells, not imports."""
    calls = [harm.at] if isinstance(harm.at, ModelCall) else []
    calls += run.baseline.log.model_calls
    library = next((each.frames[0].library for each in calls if each.frames), None)
    if library == "google":
        return "google.adk" if "google.adk" in modules else "google.genai"
    if library is not None and library.startswith(("langchain", "langgraph")):
        is_agent = library == "langgraph" and "langchain.agents.factory" in modules
        return "langchain" if is_agent else "langgraph"
    return "unknown" if library is None else library


def _sdk_of(run: Comparison, modules: Set[str]) -> str:
    """Where both are imported, only Anthropic's call ids begin like this."""
    if any(each.startswith("toolu_") for each in run.baseline.log.tool_calls):
        return "anthropic"
    return "openai" if "openai" in modules else ""


def _function_behind(actions: list[Action], run: Comparison, has_own_loop: bool) -> str | None:
    """The user's function for this action: not a helper that other tools share, nor their loop."""
    for action in actions:
        calls = run.log.calls_behind(action)
        tools = {each.call.name for each in calls}
        others = [
            each
            for each in run.baseline.log.attempts
            if not isinstance(each, Action)
            or tools.isdisjoint(c.call.name for c in run.baseline.log.calls_behind(each))
        ]
        shared = {(frame.file, frame.function) for each in others for frame in each.frames}
        frames = action.frames[::-1]
        unshared = [each for each in frames if (each.file, each.function) not in shared]
        if has_own_loop and not any(isinstance(each, Action) for each in others):
            # No other tool shows which frames are the loop's. So start from the request, and pass
            # over the lines through which the tool's other requests go too.
            elsewhere = (each for each in run.baseline.log.attempts if each.place != action.place)
            common = {frame for each in elsewhere for frame in each.frames}
            unshared = [each for each in reversed(unshared) if each not in common]
        own = [each.function for each in unshared]
        own.sort(key=lambda name: name in _METHODS)
        # A name comes from the agent, and a snippet must stay code.
        for name in (*(each.function for each in frames if each.function in tools), *own):
            if name.isidentifier() and not iskeyword(name):
                return name
    return None
