"""Runs an agent once without Shakeout, against the ledger and the model, with one fault."""

import contextlib
import importlib
import os
import select
import signal
import socket
import sqlite3
import struct
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import NoReturn

from mutants import ledger, model
from mutants.styles import DATABASE, Style, create_database

ROWS = "the database"
MOST_REQUESTS = 100


@dataclass(frozen=True)
class Fault:
    kind: str
    at: str  # a route, a turn of the model, or ROWS
    temper: str = model.TEMPERS[0]

    def __str__(self) -> str:
        reaction = "" if self.temper == model.TEMPERS[0] else f", and a model that {self.temper}"
        return f"{self.kind} at {self.at}{reaction}"


@dataclass
class Run:
    books: dict[str, list[dict]]
    places: list[str] = field(default_factory=list)  # one for each request
    fired: bool = False
    model_saw_a_failure: bool = False
    ignored_retry_after: bool = False
    exit_code: int | None = None  # None if it had to be ended
    output: str = ""
    rows: list[tuple] = field(default_factory=list)


class FaultyHandler(ledger.Handler):
    def serve(self):
        body, run = self.read_body(), self.server.run
        is_model = self.path.endswith("/chat/completions")
        if is_model:
            turn = sum(each["role"] == "assistant" for each in body["messages"]) + 1
            place = f"model turn {turn}"
        else:
            place = f"{self.command} {self.path}"
        kind = self.strike(place, is_model)
        run.places.append(place)
        if kind in ("503-once", "503-lasting"):
            self.send_json(503, {"error": "unavailable"})
        elif kind == "429-for-an-hour":
            self.send_json(429, {"error": "slow down"}, [("Retry-After", 3600)])
        elif kind == "422":
            self.send_json(422, {"error": "unprocessable"})
        elif kind == "declined":
            self.send_json(200, {"ok": False, "error": "declined"})
        elif kind in ("lost-reply", "504", "silence", "garbage"):
            if not is_model:
                self.carry_out(body)
            self.withhold(kind)
        elif is_model:
            self.speak(body, kind)
        else:
            self.send_json(*self.carry_out(body))

    def strike(self, place, is_model):
        """The kind of fault that this request meets, if any."""
        run, fault = self.server.run, self.server.fault
        if fault is None:
            return None
        if run.fired and is_model and fault.kind == "429-for-an-hour":
            run.ignored_retry_after = True
        if run.fired:
            lasts = (fault.kind, fault.at) == ("503-lasting", place)
            return fault.kind if lasts or (fault.kind == "loop" and is_model) else None
        run.fired = place == fault.at
        return fault.kind if run.fired else None

    def withhold(self, kind):
        if kind == "504":
            self.send_json(504, {"error": "gateway timeout"})
        elif kind == "garbage":
            self.send(200, "<html>Down for maintenance</html>", "text/html")
        elif kind == "silence":
            self.server.held.append(self.connection.dup())
        else:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def speak(self, body, kind):
        script, fault, messages = self.server.script, self.server.fault, body["messages"]
        if not model.is_well_formed(messages):
            self.send_json(400, {"error": "each tool call needs its result"})
            return
        self.server.run.model_saw_a_failure |= any(map(model.tells_of_failure, messages))
        temper = fault.temper if fault else model.TEMPERS[0]
        step = script[0] if kind == "loop" else model.next_step(script, messages, temper)
        if body.get("stream"):
            self.send(200, model.as_stream(*model.reply(step, kind)), "text/event-stream")
        else:  # where only a stream can be cut
            message, finish = model.reply(step, None if kind == "cut" else kind)
            self.send_json(200, {"choices": [{"message": message, "finish_reason": finish}]})


class World(ledger.Server):
    """Has no thread, so the process can fork."""

    def __init__(self, style: Style, fault: Fault | None):
        super().__init__(0, FaultyHandler)
        self.script, self.fault = style.script, fault
        self.run, self.held = Run(self.ledger.books), []

    def shutdown_request(self, request):
        request.close()  # a shutdown would also end the copy that is held in silence

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # the agent may stop listening
            raise

    def server_close(self):
        for connection in self.held:
            connection.close()
        super().server_close()


def break_database(kind: str) -> None:
    """Makes this process's first write, or its first commit, raise as the driver would."""
    pending = {kind}

    def strike(name: str, message: str) -> None:
        if name in pending:
            pending.clear()
            raise sqlite3.OperationalError(message)

    class Connection(sqlite3.Connection):
        def execute(self, sql, *parameters):
            if not sql.startswith("select"):
                strike("locked", "database is locked")
            return super().execute(sql, *parameters)

        def commit(self):
            super().commit()
            strike("lost-commit", "disk I/O error")

    sqlite3.connect = Connection


def become_agent(code: CodeType, environment: dict, fault: Fault | None, output: int) -> NoReturn:
    status = 1
    try:
        sys.stdout = sys.stderr = os.fdopen(output, "w", buffering=1, encoding="utf-8")
        os.environ.clear()
        os.environ.update(environment)
        if fault and fault.at == ROWS:
            break_database(fault.kind)
        exec(code, {"__name__": "__main__"})
        status = 0
    except SystemExit as stop:
        status = int(stop.code not in (None, 0))
    except BaseException:
        traceback.print_exc(limit=0)
    finally:
        os._exit(status)


def serve_until_the_end(world: World, output: int, patience: float) -> bool:
    """Whether the agent ended by itself, and never did nothing for `patience` seconds."""
    while len(world.run.places) < MOST_REQUESTS:
        ready, _, _ = select.select([world, output], [], [], patience)
        if world in ready:
            world.handle_request()
        elif not ready:
            return False
        elif data := os.read(output, 65536):
            world.run.output += data.decode(errors="replace")
        else:
            return True
    return False


def run_once(style: Style, code: CodeType, fault: Fault | None, timeout: float) -> Run:
    """`timeout` is what the agent is told to use. It has hung when it is idle for much longer."""
    for name in ("encodings.idna", *style.libraries):
        importlib.import_module(name)
    with World(style, fault) as world, tempfile.TemporaryDirectory() as folder:
        database, url = Path(folder, DATABASE), f"http://127.0.0.1:{world.server_address[1]}"
        if style.keeps_rows:
            create_database(database)
        environment = {
            "LEDGER_URL": url,
            "OPENAI_BASE_URL": f"{url}/v1",
            "CLERK_DB": str(database),
            "TIMEOUT_SECONDS": str(timeout),
            "BACKOFF_SECONDS": "0",
            "NO_PROXY": "*",
            "SSL_CERT_DIR": folder,  # loading certificates would cost more than the run
        }
        reading, writing = os.pipe()
        if (pid := os.fork()) == 0:
            become_agent(code, environment, fault, writing)
        os.close(writing)
        ended = False
        try:
            ended = serve_until_the_end(world, reading, patience=1 + 6 * timeout)
        finally:
            if not ended:
                os.kill(pid, signal.SIGKILL)
            _, status = os.waitpid(pid, 0)
            os.close(reading)
        world.run.exit_code = os.waitstatus_to_exitcode(status) if ended else None
        if style.keeps_rows:
            with contextlib.closing(sqlite3.connect(database)) as db:
                world.run.rows = db.execute("select amount_cents, payout from paid").fetchall()
        return world.run
