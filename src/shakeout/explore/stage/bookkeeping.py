"""Files and tables whose names say that they are a log, a cache or a framework's own state."""

import re

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_KEPT_FOR_ITSELF = re.compile(
    r"(log|audit|trace|debug|metric|transcript|cache|session|checkpoint|ckpt|lock)s?"
    r"|telemetry|history|traj|trajectory|trajectories|cached|pycache|checkpointer|shakeout"
    r"|te?mp|pid|swp|bak|pyc"
)
_UNFINISHED = re.compile(r".*(~|\.part|\.partial|-wal|-shm|-journal)|tmp\w{8}(\.\w+)?")
# Of LangGraph, the OpenAI Agents SDK, Google's ADK, CrewAI and migration tools.
_FRAMEWORK_TABLES = re.compile(
    r"writes|agent_messages|message_structure|turn_usage|(app|user|flow)_states"
    r"|latest_kickoff_task_outputs|long_term_memories|alembic_version|\w*migrations"
)


def is_bookkeeping_file(path: str) -> bool:
    """`path` is relative to the scenario's folder, and may be a folder."""
    return any(
        part.startswith(".") or _UNFINISHED.fullmatch(part) or _says_so(part)
        for part in path.split("/")
    )


def is_bookkeeping_table(name: str) -> bool:
    return bool(_FRAMEWORK_TABLES.fullmatch(name)) or _says_so(name)


def _says_so(name: str) -> bool:
    return any(_KEPT_FOR_ITSELF.fullmatch(word.lower()) for word in _WORDS.findall(name))
