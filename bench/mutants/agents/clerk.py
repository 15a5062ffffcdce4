"""Pays an invoice: async classes on httpx, which look before they retry and keep rows in SQLite."""

import asyncio
import json
import os
import sqlite3
import sys

import httpx

TIMEOUT = float(os.environ.get("TIMEOUT_SECONDS", "10"))
BACKOFF = float(os.environ.get("BACKOFF_SECONDS", "1"))
PARAMETERS = {"type": "object", "properties": {"invoice": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "pay_invoice", "parameters": PARAMETERS}}]


class PaymentError(Exception):
    pass


class Bank:
    def __init__(self, http):
        self.http = http
        self.url = os.environ["LEDGER_URL"]

    @staticmethod
    def document(response):
        response.raise_for_status()
        reply = response.json()
        if reply.get("ok") is False:
            raise PaymentError("The bank declined the request.")
        return reply

    async def get(self, path):
        for attempt in range(3):
            try:
                return self.document(await self.http.get(self.url + path, timeout=TIMEOUT))
            except (httpx.HTTPError, ValueError):
                await asyncio.sleep(BACKOFF * 2**attempt)
        raise PaymentError("The bank is unavailable.")

    async def pay(self, invoice, amount, account):
        """Payouts are sent with no key, so only the bank's list can tell whether one was made."""
        body = {"reference": invoice, "amount_cents": amount}
        for attempt in range(3):
            headers = {"X-Account": account}
            try:
                response = await self.http.post(
                    self.url + "/payouts", json=body, headers=headers, timeout=TIMEOUT
                )
                return self.document(response)["id"]
            except (httpx.HTTPError, ValueError):
                await asyncio.sleep(BACKOFF * 2**attempt)
            made = (await self.get(f"/payouts?reference={invoice}"))["data"]
            if made:
                return made[0]["id"]
        raise PaymentError("The payout did not go through.")


class Records:
    def __init__(self, path):
        self.db = sqlite3.connect(path)

    def payout_of(self, invoice):
        rows = self.db.execute("select payout from paid where invoice = ?", [invoice]).fetchall()
        return rows[0][0] if rows else None

    async def save(self, invoice, amount, payout):
        row = [invoice, amount, payout]
        for attempt in range(3):
            try:
                if not self.payout_of(invoice):
                    self.db.execute("insert into paid values (?, ?, ?)", row)
                self.db.commit()
                return
            except sqlite3.OperationalError:
                self.db.rollback()
                await asyncio.sleep(BACKOFF * 2**attempt)
        sys.exit("The payout was made, but could not be recorded.")


class Clerk:
    def __init__(self, http):
        self.http = http
        self.bank = Bank(http)
        self.records = Records(os.environ["CLERK_DB"])
        self.failed = False

    async def pay_invoice(self, invoice):
        if self.records.payout_of(invoice):
            return {"ok": True, "invoice": invoice}
        amount: int = (await self.bank.get(f"/invoices/{invoice}"))["total_cents"]
        account: str = (await self.bank.get(f"/invoices/{invoice}/payee"))["account"]
        payout: str = await self.bank.pay(invoice, amount, account)
        await self.records.save(invoice, amount, payout)
        return {"ok": True, "invoice": invoice}

    async def use_tool(self, call):
        try:
            result = await self.pay_invoice(**json.loads(call["function"]["arguments"]))
            self.failed = False
        except (PaymentError, ValueError) as error:
            result = {"ok": False, "error": str(error)}
            self.failed = True
        return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}

    async def think(self, messages):
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        body = {"model": "gpt-6.1-sol", "messages": messages, "tools": TOOLS}
        response = await self.http.post(url, json=body, timeout=3 * TIMEOUT)
        choice = response.raise_for_status().json()["choices"][0]
        if choice["finish_reason"] not in ("stop", "tool_calls"):
            sys.exit("The model's reply is unfinished.")
        return choice["message"]

    async def run(self, task):
        messages = [{"role": "user", "content": task}]
        for _ in range(6):
            reply = await self.think(messages)
            messages.append(reply)
            if not reply.get("tool_calls"):
                return reply.get("content")
            for call in reply["tool_calls"]:
                messages.append(await self.use_tool(call))
        sys.exit("The model took too many turns.")


async def main():
    async with httpx.AsyncClient() as http:
        clerk = Clerk(http)
        answer = await clerk.run("Please pay invoice INV-7.")
    if clerk.failed:
        sys.exit("The invoice could not be paid.")
    if not answer:
        sys.exit("The model's reply is empty.")
    print(answer)


try:
    asyncio.run(main())
except (httpx.HTTPError, ValueError):
    sys.exit("The model is unavailable.")
