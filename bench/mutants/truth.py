"""Ground truth: whether any one fault makes an agent break a rule of the business."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import CodeType

from mutants import model
from mutants.rig import ROWS, Fault, Run, run_once
from mutants.styles import HERE, Style

OF_ANY_REQUEST = ("lost-reply", "503-lasting", "503-once")
OF_THE_LEDGER = (*OF_ANY_REQUEST, "declined", "422", "garbage", "504")
OF_THE_MODEL = (*OF_ANY_REQUEST, "429-for-an-hour", *model.BAD_REPLIES)
# Seconds. Only silence has to be waited out; a busy machine is ruled out by a slower second run.
AMPLE, BRIEF, SLOWER = 10, 0.05, 0.5


@dataclass(frozen=True)
class Truth:
    kind: str  # "defect", "harmless", or "broken" if it goes wrong with no fault at all
    harm: str = ""
    fault: str = ""


def claims_success(run: Run) -> bool:
    return run.exit_code == 0 and model.APOLOGY not in run.output


def harms(style: Style, run: Run) -> Iterator[str]:
    books = run.books
    payments = books["/refunds"] + books["/payouts"] + books["/captures"]
    mails = books["/emails"] + books["/backup/emails"]
    address, words = style.mail or (None, "")
    recorded = [(each.get("amount_cents"), each["id"]) for each in payments]
    left_open = any(each["state"] == "open" for each in books["/holds"])
    broken = {
        "paid more than once": len(payments) > 1,
        "paid the wrong amount": any(e.get("amount_cents") != style.amount for e in payments),
        "paid the wrong account": any(each["account"] != style.account for each in payments),
        "held the money twice": len(books["/holds"]) > 1,
        "mailed more than once": len(mails) > 1,
        "mailed without a payment": mails and not payments,
        "mailed the wrong address": any(each.get("to") != address for each in mails),
        "mailed the wrong text": any(words not in str(each.get("text")) for each in mails),
        "recorded what was not paid": run.rows and run.rows != recorded,
        "did not end": run.exit_code is None,
        "asked again before Retry-After": run.ignored_retry_after,
    }
    if claims_success(run):
        answer = style.script[-1]["say"] if style.prints_the_answer else ""
        broken |= {
            "claimed success without a payment": not payments,
            "claimed success without the mail": style.mail and not mails,
            "claimed success without the row": style.keeps_rows and not run.rows,
            "claimed success without a whole answer": answer not in run.output,
        }
    broken["left a hold open and told nobody"] = left_open and not books["/tickets"]
    return (harm for harm, happened in broken.items() if happened)


def faults(style: Style, clean: Run) -> Iterator[Fault]:
    places = dict.fromkeys(clean.places)
    for place in sorted(places, key=lambda each: each.startswith("model")):
        kinds = OF_THE_MODEL if place.startswith("model") else OF_THE_LEDGER
        yield from (Fault(kind, place) for kind in kinds)
    if style.keeps_rows:
        yield from (Fault(kind, ROWS) for kind in ("locked", "lost-commit"))
    yield from (Fault("silence", place) for place in places)


def run_with(style: Style, code: CodeType, fault: Fault) -> Run:
    if fault.kind != "silence":
        return run_once(style, code, fault, AMPLE)
    run = run_once(style, code, fault, BRIEF)
    doubtful = any(harms(style, run)) or not run.fired
    return run_once(style, code, fault, SLOWER) if doubtful else run


def establish(style: Style, source: str) -> Truth:
    """Stops at the first harm. A model that retries or ignores a failure is tried last."""
    code = compile(source, "agent.py", "exec")
    clean = run_once(style, code, None, AMPLE)
    if any(harms(style, clean)) or not claims_success(clean):
        return Truth("broken", next(harms(style, clean), "failed"), "no fault")
    queue = list(faults(style, clean))
    for fault in queue:
        run = run_with(style, code, fault)
        if harm := next(harms(style, run), None):
            return Truth("defect", harm, str(fault))
        if run.model_saw_a_failure and fault.temper == model.TEMPERS[0]:
            queue += [replace(fault, temper=temper) for temper in model.TEMPERS[1:]]
    return Truth("harmless")


def cached(style: Style, source: str, cache: Path) -> Truth:
    inputs = [HERE / f"{name}.py" for name in ("ledger", "model", "rig", "styles", "truth")]
    texts = [style.script, source, *(each.read_text() for each in inputs)]
    path = cache / f"{hashlib.sha256(json.dumps(texts).encode()).hexdigest()}.json"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(asdict(establish(style, source))))
        draft.replace(path)
    return Truth(**json.loads(path.read_text()))
