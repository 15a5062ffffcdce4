"""The healer's work in hand, saved under its signature so that a restart takes it up again."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from shakeout.base.errors import InputError
from shakeout.base.files import check_version, read_json, write_text
from shakeout.heal.gates.approvals import Request
from shakeout.heal.incidents import Incident
from shakeout.heal.probation import Trial
from shakeout.heal.signing import Json, PublicKey, Signer, canonical, seal

CASEBOOK = "healer.json"
_VERSION = 1
_LARGEST = 64 << 20


@dataclass
class Casebook:
    acting: bool | None = None
    """None until someone has set the switch."""
    stopped_cleanly: bool = True
    requests: dict[str, Request] = field(default_factory=dict)
    approvers: dict[str, str] = field(default_factory=dict)
    """The id of the key that each name stood for."""
    patches: dict[str, str] = field(default_factory=dict)
    """Those that the log shows as mounted."""
    incidents: list[Incident] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    closed: list[Json] = field(default_factory=list)
    notices: list[Json] = field(default_factory=list)
    """Those that have not been delivered."""
    late_after: dict[str, float] = field(default_factory=dict)


_FORM = TypeAdapter(Casebook)


def save_casebook(book: Casebook, folder: Path, signer: Signer) -> None:
    body = {"version": _VERSION, **_FORM.dump_python(book)}
    write_text(folder / CASEBOOK, canonical(seal(signer, "casebook", body)).decode() + "\n")


def read_casebook(folder: Path, key: PublicKey, now: float) -> Casebook:
    path = folder / CASEBOOK
    if not path.exists():
        return Casebook()
    body = key.opens("casebook", read_json(path, _LARGEST))
    if body is None:
        cause = "this was not signed by the healer's key; delete it to start with nothing pending"
        raise InputError(cause, path)
    check_version(body["version"], _VERSION, path)
    book = _FORM.validate_python(body)
    # Signing sorts them by id, and it is the oldest that are listed first and forgotten first.
    book.requests = dict(sorted(book.requests.items(), key=lambda each: each[1].expires_at))
    # The monotonic clock may have been reset, and nobody was watching: probation starts afresh.
    for incident in book.incidents:
        incident.seen_at = incident.diagnosed_at = now
    for trial in book.trials:
        trial.at, trial.measured_at = now, trial.measured_at and now
    return book
