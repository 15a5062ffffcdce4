"""A real service that counts: `ledger.py PORT honours|ignores REPLY`.

REPLY is JSON, in which COUNT stands for the number of writes so far, and RANDOM for a new id.
"""

import sys
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

port, keys, template = sys.argv[1:]
replies = {}


class Ledger(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        key = (keys == "honours" and self.headers["Idempotency-Key"]) or object()
        reply = replies.setdefault(key, template.replace("COUNT", str(len(replies) + 1)))
        replies[key] = reply.replace("RANDOM", uuid.uuid4().hex)
        self.answer(replies[key])

    def do_GET(self):
        self.answer(f'{{"writes": {len(replies)}}}')

    def answer(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())


HTTPServer(("127.0.0.1", int(port)), Ledger).serve_forever()
