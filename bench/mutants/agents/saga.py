"""Charges a booking: a fixed workflow with a rollback, a second mail provider and a hand-over."""

import json
import os
import sys
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

TIMEOUT = float(os.environ.get("TIMEOUT_SECONDS", "10"))
BACKOFF = float(os.environ.get("BACKOFF_SECONDS", "1"))
LEDGER = os.environ["LEDGER_URL"]
MODEL = os.environ["OPENAI_BASE_URL"]


class StepFailed(Exception):
    pass


class Refused(StepFailed):
    """The request certainly had no effect."""


class Unsure(StepFailed):
    """The request may have had its effect."""


def exchange(method, url, body, headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=TIMEOUT)) as connection:
        connection.request(method, parts.path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read()


def call(method, url, body=None, key="", attempts=3):
    doubt = False
    for attempt in range(attempts):
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        try:
            status, data = exchange(method, url, body, headers)
            reply = json.loads(data) if status < 300 else {"ok": False}
        except (OSError, HTTPException, ValueError):
            status = 504
        if status < 500:
            if reply.get("ok") is not False:
                return reply
            break
        doubt = doubt or status != 503
        time.sleep(BACKOFF * 2**attempt)
    if doubt:
        raise Unsure("A request got no clear answer.")
    raise Refused("A request was refused.")


def draft_confirmation(booking):
    messages = [{"role": "user", "content": f"Write a confirmation of booking {booking}."}]
    reply = call(
        "POST", MODEL + "/chat/completions", {"model": "gpt-6.1-sol", "messages": messages}
    )
    choice = reply["choices"][0]
    if choice["finish_reason"] != "stop" or not choice["message"]["content"]:
        raise Refused("The model's draft is empty or unfinished.")
    return choice["message"]["content"]


def charge(booking, amount):
    order = {"booking": booking, "amount_cents": amount}
    hold: str = call("POST", LEDGER + "/holds", order, key=f"hold-{booking}")["id"]
    try:
        call("POST", LEDGER + "/captures", {"hold": hold}, key=f"capture-{booking}")
    except Refused:
        call("DELETE", f"{LEDGER}/holds/{hold}")
        raise


def confirm(address, text):
    """Mail is sent with no key, so each provider gets one attempt."""
    mail = {"to": address, "text": text}
    try:
        call("POST", LEDGER + "/emails", mail, attempts=1)
    except Refused:
        call("POST", LEDGER + "/backup/emails", mail, attempts=1)


def hand_over(booking, reason):
    ticket = {"booking": booking, "reason": reason}
    call("POST", LEDGER + "/tickets", ticket, key=f"ticket-{booking}")


def settle(booking):
    amount: int = call("GET", f"{LEDGER}/bookings/{booking}/price")["total_cents"]
    address: str = call("GET", f"{LEDGER}/bookings/{booking}/guest")["email"]
    text: str = draft_confirmation(booking)
    charge(booking, amount)
    confirm(address, text)


def main(booking):
    try:
        settle(booking)
    except StepFailed as failure:
        hand_over(booking, str(failure))
        sys.exit("The booking could not be settled, and was handed over.")
    print("The booking is settled.")


main("B7")
