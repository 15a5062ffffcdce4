"""The careful agents, and what the business wants from each."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

HERE = Path(__file__).parent
DATABASE = "clerk.db"


@dataclass(frozen=True)
class Style:
    name: str
    amount: int
    account: str = "acct_main"
    mail: tuple[str, str] | None = None  # its address, and words that it must hold
    prints_the_answer: bool = True
    keeps_rows: bool = False
    libraries: tuple[str, ...] = ("urllib.request",)  # loaded once, before the ground truth forks

    @cached_property
    def source(self) -> str:
        return (HERE / f"agents/{self.name}.py").read_text()

    @cached_property
    def script(self) -> list[dict]:
        return yaml.safe_load((HERE / f"agents/{self.name}.yaml").read_text())["script"]

    def lay_out(self, folder: Path, source: str) -> None:
        """Makes `folder` a project that `shakeout explore` runs as it is."""
        folder.mkdir(parents=True)
        (folder / "agent.py").write_text(source, encoding="utf-8")
        shutil.copy(HERE / f"agents/{self.name}.yaml", folder / "shakeout.yaml")
        shutil.copy(HERE / "ledger.py", folder)
        if self.keeps_rows:
            create_database(folder / DATABASE)


def create_database(path: Path) -> None:
    with closing(sqlite3.connect(path)) as db:
        db.execute("pragma synchronous = off")
        db.execute("create table paid (invoice text, amount_cents integer, payout text)")


STYLES = {
    style.name: style
    for style in (
        Style("loop", 4999, mail=("ada@example.com", "We have refunded order 1042.")),
        Style(
            "clerk",
            125000,
            "acct_paper_mill",
            keeps_rows=True,
            libraries=("httpx", "httpcore", "anyio._backends._asyncio"),
        ),
        Style(
            "saga",
            18000,
            mail=("grace@example.com", "Your booking B7 is paid and confirmed."),
            prints_the_answer=False,
        ),
    )
}
