"""A ledger service with state, minted ids and idempotency keys. `ledger.py PORT` serves it."""

import json
import os
import re
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from urllib.parse import parse_qsl, urlsplit

RECORDS = {
    "/health": {"up": True},
    "/orders/1042": {"id": "1042", "total_cents": 4999, "email": "ada@example.com"},
    "/invoices/INV-7": {"id": "INV-7", "total_cents": 125000},
    "/invoices/INV-7/payee": {"account": "acct_paper_mill"},
    "/bookings/B7/price": {"total_cents": 18000},
    "/bookings/B7/guest": {"email": "grace@example.com"},
}
BOOKS = ("/refunds", "/payouts", "/holds", "/captures", "/emails", "/backup/emails", "/tickets")
NOT_FOUND = 404, {"ok": False, "error": "not found"}


class Ledger:
    def __init__(self):
        self.books = {name: [] for name in BOOKS}
        self.replies_by_key = {}

    def answer(self, method, target, headers, body):
        """The status and the document of the reply."""
        url = urlsplit(target)
        if method == "GET":
            return self.read(url.path, dict(parse_qsl(url.query)))
        if method == "DELETE":
            return self.release(url.path)
        if url.path not in self.books:
            return NOT_FOUND
        if not isinstance(body, dict):
            return 400, {"ok": False, "error": "expected a JSON object"}
        key = headers.get("Idempotency-Key")
        if (url.path, key) in self.replies_by_key:
            first_body, reply = self.replies_by_key[url.path, key]
            return reply if body == first_body else (409, {"ok": False, "error": "key reused"})
        reply = self.enter(url.path, body, headers.get("X-Account", "acct_main"))
        if key and reply[0] == 201:
            self.replies_by_key[url.path, key] = body, reply
        return reply

    def read(self, path, query):
        if path in self.books:
            return 200, {"data": [e for e in self.books[path] if query.items() <= e.items()]}
        return (200, RECORDS[path]) if path in RECORDS else NOT_FOUND

    def enter(self, book, body, account):
        entry = body | {"id": f"{book[1:4]}_{os.urandom(8).hex()}", "account": account}
        if book == "/holds":
            entry["state"] = "open"
        if book == "/captures":
            hold = self.hold(body.get("hold"))
            if not hold or hold["state"] != "open":
                return 409, {"ok": False, "error": "no such open hold"}
            hold["state"] = "captured"
            entry["amount_cents"] = hold.get("amount_cents")
        self.books[book].append(entry)
        return 201, {"ok": True, "id": entry["id"]}

    def release(self, path):
        match = re.fullmatch(r"/holds/(\w+)", path)
        hold = match and self.hold(match[1])
        if not hold:
            return NOT_FOUND
        if hold["state"] == "captured":
            return 409, {"ok": False, "error": "already captured"}
        hold["state"] = "released"
        return 200, {"ok": True}

    def hold(self, hold_id):
        return next((each for each in self.books["/holds"] if each["id"] == hold_id), None)


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        self.send_json(*self.carry_out(self.read_body()))

    def do_GET(self):
        self.serve()

    do_POST = do_DELETE = do_GET

    def read_body(self):
        try:
            return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except ValueError:
            return None

    def carry_out(self, body):
        return self.server.ledger.answer(self.command, self.path, self.headers, body)

    def send_json(self, status, document, headers=()):
        self.send(status, json.dumps(document), "application/json", headers)

    def send(self, status, text, content_type, headers=()):
        data = text.encode()
        self.send_response(status)
        for name, value in [
            ("Content-Type", content_type),
            ("Content-Length", len(data)),
            *headers,
        ]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class Server(TCPServer):
    allow_reuse_address = True

    def __init__(self, port, handler=Handler):
        super().__init__(("127.0.0.1", port), handler)
        self.ledger = Ledger()


if __name__ == "__main__":
    Server(int(sys.argv[1])).serve_forever()
