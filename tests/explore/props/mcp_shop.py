"""An MCP server with one tool, `query`: `mcp_shop.py PORT reads|writes|asks`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

port, manner = sys.argv[1:]


def result_of(message):
    if message["method"] == "tools/list":
        hints = {"readOnlyHint": manner == "reads"}
        return {"tools": [{"name": "query", "inputSchema": {}, "annotations": hints}]}
    if manner == "asks" and "inputResponses" not in message["params"]:
        return {"resultType": "input_required", "inputRequests": {"sure": {}}}
    return {"content": [{"type": "text", "text": "done"}]}


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": result_of(message)}
        self.wfile.write(json.dumps(answer).encode())


HTTPServer(("127.0.0.1", int(port)), Server).serve_forever()
