"""Records the cases that have changed, or those named: `python tests/explore/record.py [NAME...]`."""

import asyncio
import json
import lzma
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)

from explore.recorded import CASES, Recording, recording
from support import environment

from shakeout.explore.faults import find_type
from shakeout.explore.log.schedule import Fault, Schedule, Site
from shakeout.explore.log.stored import log_json
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.search.candidates import single_faults
from shakeout.explore.search.lab import Lab, LabOptions

_FAULT = re.compile(r"([\w-]+)(?:/(\S+))? at (.+?)(?: on ([A-Z_]+))?(?: #(\d+))?")
# The agents share one model loop, so a few of the model's faults stand for the rest.
_OF_THE_MODEL = ("server-error", "empty")
_A_PATH = re.compile(r"(?<![\w.])/(?:[\w.@+-]+/)+(?=[\w.-]+\.py\b)")


def record(case, trials=None):
    """Live logs. A correct agent also gets every single fault, unless `trials` are given."""
    with tempfile.TemporaryDirectory() as home:
        folder = Path(home).resolve()
        case.write_to(folder)
        scenario = Scenario(Settings.model_validate(case.document), folder)
        try:
            with patch.dict(os.environ, environment(**case.environment)):
                time.tzset()
                return asyncio.run(_play(case, scenario, trials))
        finally:
            time.tzset()


def save(live):
    def stored(log):
        return log_json(log, lambda text: _A_PATH.sub("", text))

    document = {
        "digest": live.case.digest,
        "clean": [stored(each) for each in live.clean],
        "trials": {name: stored(each) for name, each in live.trials.items()},
    }
    live.case.path.write_bytes(lzma.compress(json.dumps(document).encode(), preset=2))


async def _play(case, scenario, trials):
    async with Lab(scenario, LabOptions()) as lab:
        baseline = await lab.prepare()
        names = trials or [*case.trials]
        schedules = {name: _schedule(name, baseline) for name in names}
        for fault in single_faults(baseline) if trials is None and case.answers is not None else ():
            is_wanted = fault.site.service or fault.kind in _OF_THE_MODEL
            if is_wanted and Schedule((fault,)) not in schedules.values():
                schedules[_name(fault)] = Schedule((fault,))
        logs = {name: await lab.run(each) for name, each in schedules.items()}
    for name in case.trials:
        assert logs[name].fired == schedules[name].faults, f"{case.name}: `{name}` never fired"
    return Recording(case, baseline.recorded, logs)


def _schedule(text, baseline):
    services = {site.at: site.service for site in baseline.sites}
    listed, _, reaction = text.partition("; ")
    faults = []
    for each in [] if listed == "no fault" else listed.split(" + "):
        kind, variant, at, service, occurrence = _FAULT.fullmatch(each).groups()
        service = service or services.get(at, "" if at.startswith("the ") else "SHOP_URL")
        site = Site(at, service, int(occurrence or 1))
        faults.append(
            Fault(kind, find_type(kind, variant, of_a_service=bool(service)).variant, site)
        )
    return Schedule(tuple(faults), reaction or "admit")


def _name(fault):
    variant = f"/{fault.variant}" if fault.variant else ""
    return f"{fault.kind}{variant} at {fault.site.at} #{fault.site.occurrence}"


def _is_stale(name):
    try:
        recording(name)
    except AssertionError:
        return True
    return False


if __name__ == "__main__":
    for name in sys.argv[1:] or filter(_is_stale, CASES):
        print(name, flush=True)
        save(record(CASES[name]))
