"""Runs a program under a real launcher, and keeps what its hooks report."""

import asyncio
import os
import sys
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from shakeout.launch.environment import Reach
from shakeout.launch.launcher import Launcher
from shakeout.launch.runs import Exit, RunOptions
from shakeout.launch.workspace import Layout, Workspace


@dataclass
class Report:
    """One run. It also plays Shakeout's part: no fault, and no skipping of time."""

    folder: Path
    tools: tuple = ()
    messages: list = field(default_factory=list)
    requests: list = field(default_factory=list)  # the path, and the frames told before it came
    exit: Exit | None = None
    skipped: float = 0.0

    def about(self, subject):
        return [each for each in self.messages if each["about"] == subject]

    def lines(self, frames):
        """The source text of each frame."""
        return [
            (self.folder / Path(file).name).read_text().splitlines()[line - 1].strip()
            for file, line, *_ in frames
        ]

    def on_action(self, message):
        self.messages.append(message)
        if message["about"] == "tools":
            return {"wanted": dict.fromkeys(self.tools)}
        return {"id": len(self.messages), "acts": True, "then": "return"}

    def is_quiet(self, *_):
        return False


def launch(folder, source, *, command=None, stdin="", tools=(), forked=False, env=None):
    """The report of a fresh run, or with `forked` the pair of a fresh and a forked one."""
    (folder / "agent.py").write_text(textwrap.dedent(source))
    reports = []

    async def serve(reader, writer):
        port = writer.get_extra_info("peername")[1]
        while line := await reader.readline():
            headers = await reader.readuntil(b"\r\n\r\n")
            length = headers.lower().partition(b"content-length:")[2].split()[:1] or [0]
            await reader.readexactly(int(length[0]))
            told = [each["frames"] for each in reports[-1].about("sender") if each["port"] == port]
            reports[-1].requests.append((line.split()[1].decode(), told[-1] if told else None))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        writer.close()

    async def run(launcher, learn):
        reports.append(report := Report(folder, tools))
        options = RunOptions(
            learn, stdin, timekeeper=report, on_action=report.on_action, watch_tools=bool(tools)
        )
        report.exit = await launcher.run(options)
        assert report.exit.code == 0, report.exit.stderr
        return report

    async def main(home):
        workspace = Workspace(Layout([folder], lambda _: None, []), home)
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            launcher = Launcher(
                "agent",
                command or [sys.executable, "agent.py"],
                workspace=workspace,
                cwd=workspace.copy_of(folder),
                env=os.environ | {"URL": f"http://127.0.0.1:{port}"} | (env or {}),
                reach=Reach([port], []),
            )
            try:
                fresh = await run(launcher, forked)
                if not forked:
                    return fresh
                assert await launcher.warm_up(fresh.exit.imports) is None
                return fresh, await run(launcher, False)
            finally:
                await launcher.close()

    # The path of a Unix socket must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory() as home:
        return asyncio.run(main(Path(home).resolve()))
