"""Dual custody: two distinct key holders, neither of them the proposer."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from shakeout.heal.changes import CANARY, Change, Refused
from shakeout.heal.signing import Json, PublicKey, Signer, digest, seal

PENDING, AUTO_APPROVED, APPROVED = "PENDING", "AUTO_APPROVED", "APPROVED"
REJECTED, EXPIRED = "REJECTED", "EXPIRED"
NEEDED = 2
TOKEN_SECONDS = 300
_MOST_KEPT = 100


def make_token(
    signer: Signer, verb: str, change: Json, about: str, seconds: float = TOKEN_SECONDS
) -> Json:
    """`verb` is propose, approve or reject. `about` is a request's id, or the gateway's."""
    body = {
        "verb": verb,
        "about": about,
        "change": digest(change),
        "nonce": uuid.uuid4().hex,
        "expiresAt": time.time() + seconds,
    }
    return seal(signer, "token", body)


@dataclass
class Request:
    change: Change
    proposer: str
    expires_at: float
    state: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    approvers: list[str] = field(default_factory=list)
    outcome: str | None = None

    def to_json(self) -> Json:
        return {
            "id": self.id,
            "state": self.state,
            "tier": self.change.tier,
            "change": self.change.to_json(),
            "proposer": self.proposer,
            "approvers": list(self.approvers),
            "expiresAt": self.expires_at,
            "outcome": self.outcome,
        }


class Approvals:
    """Spent tokens are forgotten at a restart, and are of no use after it: a proposal's is bound
    to `id`, and an answer's to a request that remembers who has answered."""

    def __init__(
        self,
        keys: dict[str, PublicKey],
        seconds: float,
        clock: Callable[[], float] = time.time,
        requests: dict[str, Request] | None = None,
    ) -> None:
        self.id = uuid.uuid4().hex
        self.requests = {} if requests is None else requests
        self._keys, self._seconds, self._clock = keys, seconds, clock
        self._spent: set[str] = set()

    @property
    def pending(self) -> list[Request]:
        return [each for each in self.requests.values() if each.state == PENDING]

    def open(self, change: Change, proposer: str) -> Request:
        state = AUTO_APPROVED if change.tier <= CANARY else PENDING
        request = Request(change, proposer, self._clock() + self._seconds, state)
        self.requests[request.id] = request
        closed = [each.id for each in self.requests.values() if each.state != PENDING]
        for old in closed[:-_MOST_KEPT]:
            del self.requests[old]
        return request

    def expire(self) -> list[Request]:
        late = [each for each in self.pending if each.expires_at <= self._clock()]
        for request in late:
            request.state = EXPIRED
        return late

    def proposer_of(self, change: Change, token: object) -> str:
        return self._spend(token, ("propose",), change, self.id)[0]

    def answer(self, request_id: str, token: object) -> tuple[Request, str]:
        """Returns the request as it now stands, and who answered."""
        request = self.requests.get(request_id)
        if request is None:
            raise Refused("approval", "UNKNOWN_REQUEST", "no request has this id")
        name, verb = self._spend(token, ("approve", "reject"), request.change, request.id)
        if request.state != PENDING or request.expires_at <= self._clock():
            state = EXPIRED if request.state == PENDING else request.state
            raise Refused("approval", "NOT_PENDING", f"this request is {state}")
        if verb == "reject":
            request.state = REJECTED
        elif name == request.proposer:
            raise Refused("approval", "PROPOSER_CANNOT_APPROVE", f"{name} proposed this")
        elif name in request.approvers:
            raise Refused("approval", "SAME_APPROVER", f"{name} has approved this already")
        else:
            request.approvers.append(name)
            request.state = APPROVED if len(request.approvers) >= NEEDED else PENDING
        return request, name

    def _spend(
        self, token: object, verbs: tuple[str, ...], change: Change, about: str
    ) -> tuple[str, str]:
        if not token:
            raise Refused("approval", "NO_TOKEN", "this needs a token signed with your key")
        opened = ((name, key.opens("token", token)) for name, key in self._keys.items())
        name, body = next((each for each in opened if each[1]), ("", None))
        if body is None:
            raise Refused("approval", "UNKNOWN_KEY", "no key under `approvers` signed this")
        # A signature can be rewritten and still hold, so a token is known by what it says.
        if digest([name, body]) in self._spent:
            raise Refused("approval", "TOKEN_REUSED", f"this token of {name}'s has been used")
        expires_at = body.get("expiresAt")
        if not isinstance(expires_at, int | float) or expires_at <= self._clock():
            raise Refused("approval", "TOKEN_EXPIRED", f"this token of {name}'s has expired")
        bound_to = (body.get("about"), body.get("change"))
        if body.get("verb") not in verbs or bound_to != (about, digest(change.to_json())):
            raise Refused("approval", "WRONG_CHANGE", "this token was signed for something else")
        self._spent.add(digest([name, body]))
        return name, body["verb"]
