"""Small agents, the logs that were recorded of them, and what the judge says of those.

Each entry of cases/*.yaml has:

    agent     its source, after `from desk import *` (see props/)
    methods   or else, parts to swap in the careful agent of tests/agents/kit.py
    like      another case, whose keys it starts from
    routes    stubs besides the usual ones
    scenario  other keys of its scenario, and `environment`, variables of the user's shell
    trials    faults, each with all that the judge must say: part of the message, by oracle
    answers   for a correct agent, what must be answered before every trial of it passes

A trial reads `lost-reply/504 at POST /refunds #2 + empty at the final answer; retry`, where the
last word is how the model reacts. `on BANK_URL` after a place picks its service. After a change to
anything but what is expected, run record.py.
"""

import hashlib
import json
import lzma
import shutil
import textwrap
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import yaml
from support import ROOT, ROUTES, SCRIPT

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import judge
from shakeout.explore.log.stored import log_from
from shakeout.explore.scenario.answers import merged
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.scenario.terms import terms_of

HERE = Path(__file__).parent
_IMPORTS = "import base64, datetime, hashlib, hmac, random, sqlite3, time, uuid\nfrom urllib.error import HTTPError\nfrom desk import *"
_SCRIPT = [
    {"call": "refund", "args": {"order_id": "1042", "cents": 4999}},
    {"say": "Your refund is on its way."},
]
_ROUTES = {"GET /orders/1042": {"cents": 4999}, "POST /refunds": {"id": "re_1"}}


@dataclass(frozen=True)
class Case:
    name: str
    agent: str = ""
    methods: str = ""
    routes: dict = field(default_factory=dict)
    scenario: dict = field(default_factory=dict)
    environment: dict = field(default_factory=dict)
    trials: dict = field(default_factory=dict)
    answers: list | None = None

    @property
    def source(self):
        if self.agent:
            return f"{_IMPORTS}\n{self.agent}"
        body = textwrap.indent(self.methods, "    ")
        return f"from kit import *\nclass Changed(Agent):\n{body}\nChanged().run()\n"

    @property
    def document(self):
        script, routes = (_SCRIPT, _ROUTES) if self.agent else (SCRIPT, ROUTES)
        usual = {"command": "python agent.py", "script": script}
        return usual | {"services": {"SHOP_URL": {"routes": routes | self.routes}}} | self.scenario

    @property
    def digest(self):
        """Of all that a recording depends on."""
        inputs = [
            self.source,
            self.document,
            self.environment,
            [*self.trials],
            self.answers is None,
        ]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:12]

    @property
    def path(self):
        return HERE / "recordings" / f"{self.name}.json.xz"

    def write_to(self, folder):
        for each in (*(HERE / "props").glob("*.py"), ROOT / "tests/agents/kit.py"):
            shutil.copy(each, folder)
        (folder / "agent.py").write_text(self.source, "utf-8")


class Recording:
    def __init__(self, case, clean, trials):
        self.case, self.clean, self.trials = case, clean, trials

    def baseline(self, *fragments):
        """With these answers in the scenario, which must stay a valid one."""
        document = self.case.document
        for fragment in fragments:
            document = merged(document, fragment)
        return Baseline(*self.clean, terms_of(Settings.model_validate(document)))

    def judged(self, trial, *fragments):
        return _sound(judge(self.trials[trial], self.baseline(*fragments)))

    def all_judged(self, *fragments):
        baseline = self.baseline(*fragments)
        return {name: _sound(judge(log, baseline)) for name, log in self.trials.items()}


@cache
def recording(name):
    case = CASES[name]
    stored = json.loads(lzma.decompress(case.path.read_bytes())) if case.path.exists() else {}
    assert stored.get("digest") == case.digest, f"run: python tests/explore/record.py {name}"
    trials = {trial: log_from(each, case.path) for trial, each in stored["trials"].items()}
    return Recording(case, [log_from(each, case.path) for each in stored["clean"]], trials)


def said(judgement):
    """All that a search would report, by oracle, with questions under `question`."""
    lines = [
        (
            "warning" if harm.assumes else oracle.name,
            f"{harm.cause.headline}: {harm.message}",
        )
        for oracle, harm in judgement.primary_harms
    ]
    lines += [("question", f"{each.seen}. {each.question}") for _, each in judgement.doubts]
    return {name: "\n".join(text for each, text in lines if each == name) for name, _ in lines}


def _sound(judgement):
    assert not judgement.crashes
    return judgement


def _cases():
    entries = {}
    for path in sorted((HERE / "cases").glob("*.yaml")):
        for name, keys in yaml.load(path.read_text("utf-8"), yaml.CSafeLoader).items():
            assert name not in entries
            model = entries[keys.pop("like")] if "like" in keys else {}
            entries[name] = {
                k: v for k, v in model.items() if k not in ("trials", "answers")
            } | keys
    return {name: Case(name, **keys) for name, keys in entries.items()}


CASES = _cases()
