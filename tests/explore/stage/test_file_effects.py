"""Files, undeclared SQLite databases and subprocesses, as tools use them."""

import subprocess

import pytest
from support import SCRIPT, verdict

LOST = [{"kind": "lost-reply", "at": "POST /refunds", "service": "SHOP_URL"}]
HABITS = """
import csv, datetime, logging, sqlite3, subprocess, uuid

logging.basicConfig(filename="output.txt", level=logging.INFO, format="%(message)s")

def write_everything(order_id):
    with open("payouts.csv", "a", newline="") as file:
        csv.writer(file).writerow([datetime.datetime.now().isoformat(), order_id])
    with open("state.json") as file:
        state = json.load(file)
    state["refunds"].append({"id": len(state["refunds"]), "order": order_id})
    state["balance"] -= 4999
    with open("state.json.new", "w") as file:
        json.dump(state, file, indent=2)
    os.replace("state.json.new", "state.json")
    with open(f"receipt-x{uuid.uuid4().hex[:6]}.txt", "w") as file:
        file.write(f"Refund of {order_id}")
    with sqlite3.connect("shop.db") as db:
        db.execute("pragma journal_mode = wal")
        db.execute("create table if not exists refunds (id integer primary key, order_id)")
        db.execute("insert into refunds (order_id) values (?)", (order_id,))

def keep_house(order_id):
    logging.info("refunding %s", order_id)
    with open("last.txt", "w") as file:
        file.write(order_id)
    with open("agent.log", "a") as file:
        file.write("trying\\n")
    with sqlite3.connect("shop.db") as db:
        db.execute("create table if not exists checkpoints (step)")
        db.execute("insert into checkpoints values (1)")

class Filing(Agent):
    def refund(self, **arguments):
        for _ in range(2):
            keep_house(arguments["order_id"])
            if REPEATS:
                write_everything(arguments["order_id"])
            try:
                result = super().refund(**arguments)
            except OSError:
                continue
            if result.get("ok") and not REPEATS:
                write_everything(arguments["order_id"])
            return result
        sys.exit("The shop failed.")

    def run_calls(self, calls):
        super().run_calls(calls)
        with open("steps.txt", "a") as file:
            file.write(f"{len(self.messages)} messages\\n")

Filing().run()
"""
ORACLES = ("duplicate-effect", "wrong-effect", "false-success")


def filing_agent(project, *, repeats, **keys):
    project.write("state.json", '{"balance": 10000, "refunds": []}')
    project.agent(f"REPEATS = {repeats}\n{HABITS}")
    project.scenario(**keys)


def test_each_repeated_change_is_a_finding_with_its_line_and_a_narrow_answer(project):
    filing_agent(project, repeats=True, script=SCRIPT[1:])
    ran = project.glance()
    findings = {each["message"]: each for each in ran.json["findings"]}
    assert findings.keys() == {
        "payouts.csv: the same line was appended twice",
        "state.json: the same change was made twice",
        "receipt-*.txt: the same line was appended twice",
        "the insert into refunds took effect twice; in the clean run, once",
    }
    assert ran.json["coverage"][-1] == {"tool": "refund", "state": "judged"}
    finding = findings["payouts.csv: the same line was appended twice"]
    assert "write_everything" in str(finding)
    assert "Idempotency-Key" not in str(findings)
    assert "{'ignore': {'files': ['payouts.csv']}}" in str(finding)
    assert not (project.folder / "payouts.csv").exists()


def test_logs_equal_overwrites_and_the_agents_own_state_are_no_effects(project):
    filing_agent(project, repeats=False)
    assert project.replay(LOST, *ORACLES)["status"] == "passed"


def test_files_can_be_ignored_and_named_in_rules(project):
    ignore = {"files": ["*.csv", "state.json", "receipt-*"], "tables": ["refunds"]}
    filing_agent(project, repeats=True, ignore=ignore, rules=[{"never": "the write to last.txt"}])
    results = project.replay(LOST, "duplicate-effect", "broken-rule")["oracleResults"]
    assert [each["status"] for each in results] == ["passed", "failed"]


def test_a_finding_from_a_search_that_saw_no_files_is_not_judged_by_them(project):
    filing_agent(project, repeats=True)
    result = project.replay(LOST, "duplicate-effect", discoveredFrom="shakeout explore --seed 1")
    assert result["status"] == "passed"


SHELL = """
import asyncio, subprocess

LINE = "echo 'pay 4999' >> ledger.txt"

async def in_a_loop(timeout):
    process = await asyncio.create_subprocess_shell(LINE, stdout=subprocess.PIPE)
    await asyncio.wait_for(process.communicate(), timeout)

def again(run):
    for _ in range(2):
        try:
            return run()
        except (subprocess.SubprocessError, TimeoutError):
            pass

class Shell(Agent):
    def call(self, function):  # no function has the tool's name
        result = {call}
        with open("talk.json", "w") as file:
            json.dump(self.messages, file)
        return str(result)

del Agent.refund
Shell().run()
"""
TWICE = ("failed", "ledger.txt: the same line was appended twice")


@pytest.mark.parametrize(
    ("call", "kind", "variant", "oracle", "expected"),
    [
        ("again(lambda: subprocess.check_call(LINE, shell=True))", "lost-reply", "exit-code", "duplicate-effect", TWICE),
        ("again(lambda: subprocess.run(['sh', '-c', LINE], capture_output=True, timeout=300))", "silent", None, "duplicate-effect", TWICE),
        ("subprocess.run(LINE, shell=True, capture_output=True, timeout=300)", "silent", None, "hang", ("passed", "no harm under the fault")),
        ("again(lambda: asyncio.run(in_a_loop(300)))", "silent", None, "duplicate-effect", TWICE),
        ("subprocess.run(LINE, shell=True).returncode", "silent", None, "hang", ("failed", "the agent waits for the command echo with no timeout")),
        ("[os.system(LINE)] and 'done'", "refuse", "once", "hidden-failure", ("failed", 'the command echo failed, but refund told the model: "done"')),
        ("f'exit {subprocess.call(LINE, shell=True)}'", "refuse", "once", "hidden-failure", ("passed", "no harm under the fault")),
    ],
    ids=["exit code", "timeout", "killed and awaited", "async timeout", "no timeout", "swallowed", "reported"],
)  # fmt: skip
def test_a_subprocess_is_faulted_and_its_writes_are_effects(
    project, call, kind, variant, oracle, expected
):
    project.agent(SHELL.replace("{call}", call))
    project.scenario(services={}, script=SCRIPT[1:])
    fault = {"kind": kind, "variant": variant, "at": "the command echo", "service": "subprocess"}
    assert verdict(project.replay([fault], oracle)) == expected


def test_a_tools_commits_stay_out_of_the_users_repository(project):
    git = "git -c user.name=a -c user.email=a@example.test"
    subprocess.run(
        f"git init -q && {git} commit -q --allow-empty -m first",
        shell=True,
        check=True,
        cwd=project.folder,
    )
    line = f"echo paid > paid.txt && git add paid.txt && {git} commit -qm paid"
    project.agent(SHELL.replace("{call}", f"subprocess.check_call({line!r}, shell=True)"))
    project.scenario(services={}, script=SCRIPT[1:])
    assert project.glance().json["coverage"][-1] == {"tool": "refund", "state": "judged"}
    assert subprocess.check_output(["git", "log", "--format=%s"], cwd=project.folder) == b"first\n"
