"""Plain explanations of why a clean run failed, and of what a passing one leaves in doubt."""

import re
import shutil
from collections.abc import Iterator, Sequence, Set

from shakeout.base.errors import suggest
from shakeout.base.wording import clip, listed
from shakeout.explore.explain import stand_ins
from shakeout.explore.judge.claims import clean_run_succeeds
from shakeout.explore.judge.coverage import refused_writes
from shakeout.explore.judge.results import reading_of
from shakeout.explore.log.events import Ended, HttpCall, RejectedCall
from shakeout.explore.log.log import Log
from shakeout.explore.log.marks import ENDLESS_READING
from shakeout.explore.log.places import FINAL_ANSWER
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.values import web_host
from shakeout.explore.standin.script import Script
from shakeout.launch.output import KEPT_BYTES
from shakeout.launch.workspace import Layout

SOME_WAITS_WERE_REAL = (
    "Some waits could not be skipped, because the agent was also busy with something that keeps "
    "real time: a child process, another connection, or a thread in native code."
)

OUT_OF_TIME = "--time ran out before any fault was tried; the clean runs count towards it."

_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)++(\S.*)", re.MULTILINE)
_SHOWN_LINES = 25
_SHOWN_NAMES = 20
_PROVIDER_HOSTS = ("openai", "anthropic", "openrouter", "googleapis", "groq", "mistral")
_BYPASS_THE_GUARD = {
    "grpc": "gRPC",
    "MySQLdb": "the MySQL client",
    "confluent_kafka": "librdkafka",
    "pyodbc": "ODBC",
}
_BASE_URL_ADVICE = (
    "It must take the model's address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL, "
    "GOOGLE_GEMINI_BASE_URL or GOOGLE_VERTEX_BASE_URL. If it reads another variable, add to the "
    "scenario:  env: {THAT_NAME: '${OPENAI_BASE_URL}'}"
)


def why_clean_run_failed(log: Log, scenario: Scenario, replaced: Sequence[str]) -> str | None:
    """`replaced` are the variables that the agent got dummies for."""
    cause = _cause(log, scenario)
    return cause and "\n".join((cause, *_hints(log, scenario), *_dummies(log, replaced)))


def why_it_proves_nothing(log: Log, scenario: Scenario) -> str | None:
    """For a clean run that passes, though a write of it came to nothing."""
    if refused := list(dict.fromkeys(refused_writes(log, scenario.terms))):
        return (
            f"{listed(refused)}, so no fault can be seen to harm it. Make the service accept it, "
            "or declare it optional under `rules`."
        )
    return None


def turned_away(log: Log, scenario: Scenario) -> dict[str, str]:
    """The tools that would not work on made-up arguments, with what each answered."""
    script = Script(scenario.settings.script)
    reached = {id_ for each in log.actions for id_ in each.during}
    return {
        each.call.name: each.result.text
        for id_, each in log.tool_calls.items()
        if each.result and not each.is_answer and script.makes_up(each.label)
        if each.failed or (each.call.name in log.remarks.found_tools and id_ not in reached)
        if each.failed or reading_of(each.result, []) != "success"
    }


def tool_that_ended_it(log: Log, scenario: Scenario) -> str | None:
    """With no script: the call that the run never came back from, if it hides others."""
    calls = [each for each in log.tool_calls.values() if not each.is_answer]
    if scenario.settings.script is not None or not calls or calls[-1].result:
        return None
    offered = {name for each in log.model_calls for name in each.turn.request.tools}
    skipped = {name for name, tool in scenario.settings.tools.items() if tool.skip}
    if not log.ended.code and not log.stop:
        # It is a tool such as `submit`, which is in the way only of those that come after it.
        skipped |= {each.call.name for each in calls[:-1]}
    return calls[-1].call.name if len(offered - skipped) > 1 else None


def last_words(log: Log) -> str:
    lines = (log.ended.stderr.strip() or log.ended.stdout.strip()).splitlines()
    return log.stop.detail if log.stop else clip(lines[-1], 200) if lines else "it printed nothing"


def _cause(log: Log, scenario: Scenario) -> str | None:
    ended, settings = log.ended, scenario.settings
    how = _ending(ended)
    failed = [call for call in log.tool_calls.values() if call.failed and call.result]
    if log.stop:
        return log.stop.detail
    succeeds, rejections = clean_run_succeeds(log, scenario.terms), log.of(RejectedCall)
    if not log.model_calls and not rejections:
        if log.remarks.refused and (ended.code == 0 or any(map(_is_provider, log.remarks.refused))):
            return (
                f"the agent never called the stand-in model; it tried {listed(log.remarks.refused)}"
            )
        return (
            f"the agent {how} before it called a model"
            if ended.code or ended.stream_errors
            else "the agent never called a model"
        )
    if rejections and not succeeds:
        reason = rejections[0].reason
        return f"the stand-in model rejected a request, as a provider would: {reason}"
    tolerable = settings.script is None and len(failed) < len(log.tool_calls)
    if failed and failed[0].result and not tolerable:
        return f"the tool {failed[0].call.name} failed: {clip(failed[0].result.text, 300)}"
    if not succeeds:
        return (
            "the scenario's `success` check did not hold"
            if settings.success
            else f"the agent {how}"
        )
    last = log.model_calls[-1:]
    if ended.stream_errors and not any(FINAL_ANSWER in each.turn.labels for each in last):
        return "the agent's reply holds an error event, before the model's final answer"
    return _unplayed_step(log, scenario)


def _ending(ended: Ended) -> str:
    if ended.http_status:
        return f"answered {ended.http_status}" + " with an error event" * bool(ended.stream_errors)
    if ended.code < 0:
        return f"was killed by signal {-ended.code}"
    return f"exited with code {ended.code}"


def _unplayed_step(log: Log, scenario: Scenario) -> str | None:
    played = {call.label for call in log.tool_calls.values()}
    turns = [each.turn for each in log.model_calls]
    offered = {name: None for turn in turns for name in turn.request.tools}
    for call in Script(scenario.settings.script).calls:
        if not offered:
            return (
                f"the script calls `{call.name}`, but the agent offers the model no tools; if it "
                "reads actions from the model's text, write that text as `say` steps"
            )
        if call.name not in offered:
            return (
                f"the script calls `{call.name}`, which the agent never offers; "
                f"{suggest(call.name, offered)}"
            )
        if call.label not in played:
            return f"the agent stopped before the script's call to {call.label}"
    return None


def _hints(log: Log, scenario: Scenario) -> Iterator[str]:
    ended, settings = log.ended, scenario.settings
    never_called = not log.model_calls and not log.of(RejectedCall) and not log.stop
    if server := log.remarks.listening:
        yield (
            "Say what a user sends it, in a scenario:  request: {route: POST /chat, body: "
            "{message: Hello}}  Its command must take {port} or $PORT, or else add:  port: "
            f"{server.port}"
        )
    elif scenario.is_draft and settings.request and not log.model_calls:
        yield "The request was a guess. In a scenario, put one that a user sends under `request`."
    if log.stop and log.stop.detail == ENDLESS_READING:
        yield "End `stdin` with the line that makes it leave, such as `exit`."
    if name := tool_that_ended_it(log, scenario):
        yield f"To explore the other tools, add to the scenario:  tools: {{{name}: {{skip: true}}}}"
    if (
        never_called
        and not settings.request
        and (log.remarks.refused or ended.code == 0)
        and not log.remarks.read_stdin
    ):
        yield _BASE_URL_ADVICE
    yield from _refusals([each for each in log.remarks.refused if not _is_provider(each)])
    yield from _unserved(log)
    yield from stand_ins.unmet_wants(log)
    if all(each.served for each in log.of(HttpCall)):
        yield from dict.fromkeys(f"{each}." for each in refused_writes(log, scenario.terms))
    if _wanted_input(log, scenario):
        amount = "more" if scenario.stdin else "some"
        yield (
            f"It reads standard input. Give it {amount} in the scenario, with `stdin` or `user` "
            "steps."
        )
    if ended.code == 127 and " " in settings.command[0]:
        yield "The command was taken as one word. Leave out the quotes around it."
    if "No module named" in ended.stderr and (program := shutil.which(settings.command[0])):
        yield f"It ran on {program}. Activate the agent's environment, or name its Python in full."
    if settings.script is None and log.tool_calls:
        yield "With no `script`, each tool gets made-up arguments. A scenario can give real ones."


def _dummies(log: Log, replaced: Sequence[str]) -> Iterator[str]:
    # Those that the agent's own output mentions are the likeliest to matter.
    output = log.ended.stdout + log.ended.stderr
    names = sorted(replaced, key=lambda name: name not in output)
    if names:
        shown = names if len(names) <= _SHOWN_NAMES else [*names[:_SHOWN_NAMES], "others"]
        yield (
            f"These look like secrets, so it got dummies for them: {listed(shown)}. To pass one "
            f"on, add to the scenario:  env: {{{names[0]}: '${{{names[0]}}}'}}"
        )


def notes_on_setup(scenario: Scenario, layout: Layout) -> Iterator[str]:
    for name, service in scenario.settings.services.items():
        if service.url:
            yield (
                f"{name} is a real service: it gets every trial's requests and is never reset, "
                "so trials run one at a time."
            )
    if layout.too_large:
        names = [path.name for path in layout.too_large]
        shown = listed(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])
        yield (
            f"Too large to copy for each trial, and linked instead: {shown}. Only Python's writes "
            "there are undone."
        )


def notes_on_clean_run(log: Log, scenario: Scenario, modules: Set[str] | None) -> Iterator[str]:
    yield from notes_on_any_run(log)
    yield from _swallowed_error(log, scenario)
    yield from stand_ins.other_models(log)
    yield from stand_ins.unmet_wants(log)
    yield from _unserved(log)
    for name, answer in turned_away(log, scenario).items():
        yield (
            f'{name} turned its made-up arguments away, and answered "{clip(answer, 200)}". Give '
            f"it real ones, in the scenario:  script: [{{call: {name}, args: {{...}}}}]"
        )
    yield from _tools_out_of_reach(log, scenario)
    yield from _writes_out_of_reach(log)
    between_tools = any(e.layer == "database" and not e.during for e in log.actions)
    tables = sorted({row.path for row in log.rows if row.layer == "database"})
    if between_tools and tables and not scenario.settings.ignore.tables:
        yield (
            f"The agent also commits outside its tools. Every change to {listed(tables)} counts as "
            "an effect; list any that is only bookkeeping, such as checkpoints, under "
            "`ignore.tables`."
        )
    if log.remarks.read_stdin and not scenario.stdin and not scenario.settings.approvals:
        yield (
            "The agent reads standard input and got none; give it some with `stdin` or `user` "
            "steps."
        )
    if log.remarks.leftovers:
        yield (
            "The agent leaves child processes running when it exits; they are ended after every "
            "trial."
        )
    if log.remarks.output_bytes > 2 * KEPT_BYTES:
        size = f"{log.remarks.output_bytes / (1 << 20):.1f} MiB"
        yield (
            f"The agent writes {size} of output a run; only the last {KEPT_BYTES >> 10} KiB are "
            "kept."
        )
    imported = modules or set()
    if native := sorted({name for module, name in _BYPASS_THE_GUARD.items() if module in imported}):
        yield f"The agent uses {listed(native)}, whose connections the guard cannot see or refuse."


def _swallowed_error(log: Log, scenario: Scenario) -> Iterator[str]:
    """A framework may print what a step raised, skip the steps after it, and exit 0."""
    ended = log.ended
    if ended.ran_out_of_input or any(each.failed for each in log.tool_calls.values()):
        return
    if found := _TRACEBACK.search(f"{ended.stdout}\n{ended.stderr}"):
        advice = " If it could not use the model's answer, give it a real one with `say`."
        yield (
            f'The clean run passes, but prints a traceback: "{clip(found[1], 200)}". Whatever '
            f"that kept it from doing is not explored.{advice * (scenario.settings.script is None)}"
        )


def _tools_out_of_reach(log: Log, scenario: Scenario) -> Iterator[str]:
    actions, declared = log.actions, scenario.settings.tools
    called = {id_: each.call.name for id_, each in log.tool_calls.items() if not each.is_answer}
    ran = {each.path for each in actions if each.layer in ("tool", "mcp")}
    turns = (each.turn for each in log.model_calls)
    known = sorted(ran.union(*(turn.request.tools for turn in turns)))
    for name, tool in declared.items():
        if name not in known:
            yield f"`tools` names `{name}`, which the agent never offers; {suggest(name, known)}"
        elif (
            tool.function
            and name in called.values()
            and name not in {*ran, *log.remarks.found_tools}
        ):
            yield (
                f"`tools` gives {tool.function} for {name}, but no such function ran. Write it as "
                "module:function or module:Class.method; a generator cannot be faulted."
            )
    files = [each for each in log.rows if each.layer == "file"]
    seen = {id_ for each in (*actions, *files) for id_ in each.during}
    named = {name for name, tool in declared.items() if tool.function}
    explained = named | turned_away(log, scenario).keys()
    unseen = {n: None for id_, n in called.items() if id_ not in seen and n not in explained}
    if withheld := [name for name in unseen if name in log.remarks.found_tools]:
        yield (
            f"The model called {listed(withheld)}, but the agent answered without running the "
            "function. Check the script's arguments."
        )
    unseen = {name: None for name in unseen if name not in withheld}
    if unseen and log.remarks.hooked:
        yield (
            f"No Python function was found for {listed(unseen)}, and no request was seen, so there "
            "is nothing to fault. A handoff has none; if there is one, name it under `tools`."
        )


def _writes_out_of_reach(log: Log) -> Iterator[str]:
    seen = {each.place.service for each in log.actions if each.layer == "database"}
    if unseen := sorted({row.place.service for row in log.rows if row.layer == "database"} - seen):
        yield (
            f"Rows of {listed(unseen)} change and are judged, but no write was seen, so `locked` "
            "and `lost-commit` are not tried there. They need a writing statement sent through "
            "sqlite3, psycopg, psycopg2 or asyncpg, in the agent's own process."
        )


def notes_on_any_run(log: Log) -> Iterator[str]:
    yield from _refusals(log.remarks.refused)
    for path in log.remarks.wrote_outside[:3]:
        yield (
            f"The agent writes to {path} by its absolute path, which is your own file and not a "
            "copy."
        )


def why_not_forked(log: Log, *, real_time: bool) -> str:
    if log.remarks.hooked:
        return "the agent ends without Python's normal exit, so its imports are not known"
    waits = ", and its waits are real too" if real_time else ""
    return f"the command is not Python 3.10 or later (or runs it with -I, -E or -S){waits}"


def output_of(log: Log) -> str:
    sections = []
    for name, text in (("output", log.ended.stdout), ("error output", log.ended.stderr)):
        lines = text.strip().splitlines()
        if lines:
            skipped = f" (the last {_SHOWN_LINES} lines)" if len(lines) > _SHOWN_LINES else ""
            shown = "\n".join(line[:300] for line in lines[-_SHOWN_LINES:])
            sections.append(f"Its {name}{skipped}:\n{shown}")
    return "\n\n".join(sections)


def _wanted_input(log: Log, scenario: Scenario) -> bool:
    return "EOFError" in log.ended.stderr or (log.remarks.read_stdin and not scenario.stdin)


def _is_provider(address: str) -> bool:
    return any(name in address for name in _PROVIDER_HOSTS)


def _refusals(addresses: Sequence[str]) -> Iterator[str]:
    for address in addresses[:5]:
        # Brackets would end the YAML list.
        entry = f'"{address}"' if "[" in address else address
        advice = f"To permit it, add to the scenario:  allow: [{entry}]"
        if (host := web_host(address)) and not _is_provider(host):
            advice = (
                f"To stand in for it, add to the scenario:  services: {{{host}: {{routes: ...}}}}  "
                f"Or, to let every trial really reach it:  allow: [{entry}]"
            )
        yield f"Refused a connection to {address}. {advice}"


def _unserved(log: Log) -> Iterator[str]:
    for what in log.remarks.unserved[:5]:
        yield f"{what} was answered with 404; Shakeout does not stand in for it."
    requests = (each for each in log.of(HttpCall) if not each.served)
    for what in list({f"{e.place.verb} {e.path} of {e.place.service}": None for e in requests})[:5]:
        yield f"{what} was answered with 404; add it under `routes`."
