"""Stripe, in outline."""

import re

from shakeout.explore.services.guesses import Guesses
from shakeout.explore.services.messages import HttpRequest, HttpResponse, Json, json_response
from shakeout.explore.services.source import Traits
from shakeout.explore.services.store import singular

# Each kind of object: how its ids begin, and the state that a new one is in.
_KINDS = {
    "charge": ("ch", "succeeded"),
    "credit_note": ("cn", "issued"),
    "customer": ("cus", None),
    "dispute": ("du", "needs_response"),
    "invoice": ("in", "draft"),
    "invoiceitem": ("ii", None),
    "payment_intent": ("pi", "succeeded"),
    "payment_link": ("plink", None),
    "payment_method": ("pm", None),
    "payout": ("po", "pending"),
    "product": ("prod", None),
    "refund": ("re", "succeeded"),
    "session": ("cs", "open"),
    "setup_intent": ("seti", "succeeded"),
    "subscription": ("sub", "active"),
    "transfer": ("tr", None),
}
# These move an object to a state, which it cannot enter twice.
_MOVES = {
    "attach": None,
    "cancel": "canceled",
    "capture": "succeeded",
    "confirm": "succeeded",
    "detach": None,
    "expire": "expired",
    "finalize": "open",
    "pay": "paid",
    "void": "void",
}
_ONLY_READ = ("/v1/invoices/create_preview", "/v1/tax/calculations")
_GROUPS = (
    "v1",
    "v2",
    "billing",
    "billing_portal",
    "checkout",
    "core",
    "issuing",
    "tax",
    "terminal",
)
_NUMBER = re.compile(r"(unit_)?amount\w*|quantity")
_USUAL = {"created": 1_700_000_000, "livemode": False}


class Stripe(Guesses):
    kind = "known"

    def traits(self, request: HttpRequest) -> Traits:
        path = request.path
        sets = self.is_item(path) or path.rpartition("/")[2] in _MOVES
        return Traits(
            read_only=path in _ONLY_READ,
            overwrites=path if sets else None,
            honours_keys=True,
            error=self.error,
        )

    def special(self, request: HttpRequest, values: Json) -> HttpResponse | None:
        thing, _, move = request.path.rpartition("/")
        if request.method != "POST":
            return None
        if move in _MOVES:
            state = {"status": _MOVES[move]} if _MOVES[move] else {}
            record = (self.store.find(thing) or self.assumed(thing)) | values | state
            return json_response(200, self.store.put(thing, record))
        if request.path == "/v1/refunds":
            paid: Json = {n: str(values[n]) for n in ("charge", "payment_intent") if n in values}
            if paid and any(
                "amount" not in each for each in self.store.records(request.path, paid)
            ):
                return self.error(400, "The charge has already been refunded.")
        return None

    def is_item(self, path: str) -> bool:
        """Collections and ids take turns."""
        parts = [each for each in path.split("/")[1:] if each not in _GROUPS]
        return parts == ["balance"] or (len(parts) % 2 == 0 and parts[-1:] != ["search"])

    def created(self, collection: str, values: Json) -> tuple[object, Json]:
        kind = singular(collection.rpartition("/")[2])
        name = f"{_KINDS.get(kind, (kind,))[0]}_1Shakeout{self.store.next_number(collection):015}"
        numbers = {
            n: int(text)
            for n, text in values.items()
            if _NUMBER.fullmatch(n) and re.fullmatch(r"-?[0-9]{1,18}", str(text))
        }
        record = self.assumed(f"{collection}/{name}") | values | numbers
        return record["id"], record

    def assumed(self, path: str) -> Json:
        *_, collection, name = ("", *path.split("/"))
        kind = singular(collection)
        record: Json = {"id": name, "object": kind, **_USUAL, "metadata": {}}
        if state := _KINDS.get(kind, ("", None))[1]:
            record |= {"status": state, "currency": "usd"}
        if kind in ("session", "payment_link"):
            record["url"] = f"https://checkout.stripe.com/c/pay/{name}"
        if kind.endswith("_intent"):
            record["client_secret"] = f"{name}_secret"
        return record

    def listing(self, request: HttpRequest, records: list[Json]) -> object:
        kind = "search_result" if request.path.endswith("/search") else "list"
        return {"object": kind, "url": request.path, "has_more": False, "data": records[::-1]}

    def error(self, status: int, message: str) -> HttpResponse:
        kind = "api_error" if status >= 500 else "invalid_request_error"
        return json_response(status, {"error": {"type": kind, "message": message}})
