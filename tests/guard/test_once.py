"""Once-only effects, with one contract for SQLite and PostgreSQL."""

import asyncio
import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest

from shakeout.base.errors import InputError
from shakeout.guard import InDoubtError, Journal, effect_scope, idempotency_key, once
from shakeout.guard.journal import effects as protocol


@pytest.fixture(params=["sqlite", "postgres"])
def journal(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "journal.db")
    return request.getfixturevalue("postgres").new_database()


class Shop:
    """Gives its answers in turn, and then succeeds."""

    def __init__(self, *answers):
        self.answers, self.keys = list(answers), []

    def tool(self, is_async=False, **options):
        def refund(order, cents=100):
            self.keys.append(idempotency_key())
            answer = self.answers.pop(0) if self.answers else {"refund": len(self.keys)}
            if isinstance(answer, BaseException):
                raise answer
            return answer

        async def refund_async(order, cents=100):
            await asyncio.sleep(0)
            return refund(order, cents)

        if not is_async:
            return once(refund, **options)
        guarded = once(refund_async, **options)
        return lambda *args, **keywords: asyncio.run(guarded(*args, **keywords))


either_kind = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


@either_kind
def test_a_repeat_gets_the_stored_result_however_it_is_spelt(journal, is_async):
    shop = Shop()
    refund = shop.tool(is_async, journal=journal)
    results = [refund("a"), refund(cents=100.0, order="a"), refund("a", 5)]
    assert results == [{"refund": 1}, {"refund": 1}, {"refund": 2}]
    assert shop.tool(is_async, journal=journal)("a") == {"refund": 1}
    assert len(set(shop.keys)) == len(shop.keys) == 2


def test_two_deliberate_identical_actions_and_a_key_of_ones_own(journal):
    refund = Shop().tool(journal=journal, key=lambda order, cents=0: order)
    assert refund("a", 1) == refund("a", 2) == {"refund": 1}
    for _ in range(2):
        with effect_scope("second ticket"):
            assert refund("a", 1) == {"refund": 2}


@either_kind
@pytest.mark.parametrize("failure", [TimeoutError("lost"), {"ok": False, "error": "lost"}])
def test_after_a_failure_it_stops_in_doubt_until_somebody_knows(journal, is_async, failure):
    shop = Shop(failure, failure)
    refund = shop.tool(is_async, journal=journal)
    for order in "ab":
        if isinstance(failure, Exception):
            with pytest.raises(TimeoutError):
                refund(order)
        else:
            assert refund(order) == failure
        with pytest.raises(InDoubtError, match="the earlier call: lost"):
            refund(order)
    a, b = Journal(journal).in_doubt()
    assert (a.arguments, [a.key, b.key]) == ({"order": "a", "cents": 100}, shop.keys)
    Journal(journal).resolve(a.key, happened=True, result="by hand")
    Journal(journal).resolve(b.key, happened=False)
    assert (refund("a"), refund("b"), Journal(journal).in_doubt()) == ("by hand", {"refund": 3}, [])
    with pytest.raises(ValueError, match="no effect is in doubt"):
        Journal(journal).resolve(a.key, happened=False)


@either_kind
def test_a_check_settles_the_doubt_only_if_it_knows(journal, is_async):
    shop, found = Shop(OSError(), OSError()), [{"error": "503"}, False, [], {}, "found", None]

    def check(order, cents=100):
        assert idempotency_key() in shop.keys
        return found.pop(0) if order == "a" or len(found) == 1 else 1 / 0

    refund = shop.tool(is_async, journal=journal, check=check, grace=0)
    for order in "ab":
        with pytest.raises(OSError, match=r"^$"):
            refund(order)
    for order in "baaaa":
        with pytest.raises(InDoubtError, match="its check"):
            refund(order)
    assert (refund("a"), refund("a"), refund("b")) == ("found", "found", {"refund": 3})


def test_a_request_that_is_still_on_its_way_is_given_time_to_land(tmp_path, monkeypatch):
    waits, shop = [], Shop(TimeoutError())
    refund = shop.tool(journal=tmp_path / "j", grace=999, check=lambda _: "late" if waits else None)
    with pytest.raises(TimeoutError):
        refund("a")
    monkeypatch.setattr(protocol.time, "sleep", waits.append)
    assert (refund("a"), len(shop.keys)) == ("late", 1)
    assert 700 < waits[0] <= 999


def test_a_tool_that_sends_its_key_is_run_again_with_the_same_one(journal):
    shop = Shop({"error": "lost"}, {"denied": True})
    refund = shop.tool(journal=journal, idempotent=True)
    refund("a"), refund("a")
    assert len(Journal(journal).in_doubt()) == 1  # the denial says nothing of the first try
    assert refund("a") == refund("a") == {"refund": 3}
    assert len(set(shop.keys)) == 1


def test_a_failure_known_to_have_no_effect_leaves_the_way_free(journal):
    refund = Shop(ValueError("bad"), {"denied": True}).tool(journal=journal, no_effect=ValueError)
    with pytest.raises(ValueError, match="bad"):
        refund("a")
    assert (refund("a"), refund("a")) == ({"denied": True}, {"refund": 3})


@pytest.mark.parametrize(
    "rule", [[KeyError, ValueError], KeyError | ValueError, lambda e: e.args[0]]
)
def test_no_effect_in_each_form_never_hides_the_tools_own_error(tmp_path, rule):
    refund = Shop(ValueError("bad"), TimeoutError()).tool(journal=tmp_path / "j", no_effect=rule)
    for error in (ValueError, TimeoutError, InDoubtError):
        with pytest.raises(error):
            refund("a")


def test_an_amount_is_the_same_however_many_zeros_it_has(tmp_path):
    shop = Shop()
    refund = shop.tool(journal=tmp_path / "j")
    for same in (["49.9", "49.90"], ["50", "50.00", "5E+1"], ["5"], ["1E+999999999"], ["NaN"]):
        assert len({refund("a", Receipt(Decimal(each)))["refund"] for each in same}) == 1
    assert len(shop.keys) == 5


def test_a_result_that_arrives_during_the_check_stands(journal):
    def check(order):
        with Journal(journal)._database.session() as session:  # a caller that has lost its lock
            protocol.entries.complete(session, idempotency_key(), "late")

    shop = Shop({"error": "lost"})
    refund = shop.tool(journal=journal, check=check, grace=0)
    refund("a")
    assert (refund("a"), len(shop.keys)) == ("late", 1)


def test_a_journal_under_the_home_folder_is_the_same_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Shop().tool(journal="~/j")("a")
    assert [each.name for each in tmp_path.iterdir()] == ["j"]


def test_a_method_must_say_what_identifies_its_action(tmp_path):
    @dataclass
    class Account:
        number: int
        refunds: int = 0

        def refund(self, order):
            self.refunds += 1

    with pytest.raises(TypeError, match=r"needs key= for the method Account\.refund"):
        once(Account.refund, journal=tmp_path / "j")
    Account.refund = once(Account.refund, journal=tmp_path / "j", key=lambda a, o: (a.number, o))
    one, two = Account(1), Account(2)
    one.refund("a"), one.refund("a"), two.refund("a")
    assert (one.refunds, two.refunds) == (1, 1)


def test_a_running_call_is_waited_for_and_never_taken_for_dead(journal):
    started, release = threading.Event(), threading.Event()

    def slow():
        started.set()
        return release.wait(120)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(once(slow, journal=journal))
        started.wait(120)
        started.clear()
        with pytest.raises(InDoubtError, match="still running"):
            once(slow, journal=journal, wait=0, idempotent=True)()
        assert Journal(journal).in_doubt() == []
        second = pool.submit(once(slow, journal=journal))
        release.set()
        assert (first.result(), second.result(), started.is_set()) == (True, True, False)


def test_a_cancelled_call_is_in_doubt(journal):
    async def main():
        started = asyncio.Event()

        @once(journal=journal)
        async def refund():
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(refund())
        await started.wait()
        task.cancel()
        await refund()

    with pytest.raises(InDoubtError, match="cancelled"):
        asyncio.run(main())


def test_the_result_is_kept_though_the_connection_is_lost_during_the_tool(postgres):
    import psycopg

    url, runs = postgres.new_database(), []

    @once(journal=url)
    def refund():
        with psycopg.connect(url) as database:
            database.execute(
                "select pg_terminate_backend(pid, 60000) from pg_stat_activity"
                " where datname = current_database() and pid <> pg_backend_pid()"
            )
        runs.append(1)
        return "done"

    assert (refund(), refund(), runs) == ("done", "done", [1])


@dataclass
class Receipt:
    amount: Decimal


def test_a_result_comes_back_in_its_declared_type_and_no_lock_file_is_left(tmp_path):
    @once(journal=tmp_path / "j")
    def refund(receipt: Receipt, tags: set) -> Receipt:
        return receipt

    receipt = Receipt(Decimal("49.99"))
    again = [refund(receipt, {"a", "b"}) for _ in range(2)][1]
    assert (again, again is receipt) == (receipt, False)
    assert [each.name for each in tmp_path.iterdir()] == ["j"]


def test_mistakes_are_named_before_the_tool_runs(tmp_path):
    shop = Shop()
    with pytest.raises(TypeError, match=r"`order` holds a object.*pass key="):
        shop.tool(journal=tmp_path / "j")(object())
    (tmp_path / "notes").write_text("This is not a database, and must stay as it is.")
    with pytest.raises(InputError, match="notes: cannot use this as a journal"):
        shop.tool(journal=tmp_path / "notes")("a")
    with pytest.raises(InputError, match="neither a file's path nor"):
        shop.tool(journal="redis://localhost")
    with pytest.raises(TypeError, match="below the framework's own decorator"):
        once(shop)
    with pytest.raises(RuntimeError, match="only inside"):
        idempotency_key()
    for rule in (asyncio.sleep, "ValueError"):
        with pytest.raises(TypeError, match="`no_effect`"):
            shop.tool(journal=tmp_path / "j", no_effect=rule)
    with pytest.raises(TypeError, match="gave None"):
        shop.tool(journal=tmp_path / "j", key=lambda order: None)("a")
    with pytest.raises(ValueError, match="needs a name"), effect_scope(None):
        pass
    assert shop.keys == []


def storm(journal, folder, mode, rounds):
    command = [sys.executable, Path(__file__).with_name("once_worker.py"), journal, folder, mode]
    output = subprocess.check_output([*command, str(rounds)], text=True, timeout=60 + rounds * 30)
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("rounds", [3, pytest.param(100, marks=pytest.mark.soak)])
@pytest.mark.parametrize("mode", ["check", "doubt"])
def test_fifty_calls_from_four_processes_with_kills_have_one_effect(
    journal, tmp_path, mode, rounds
):
    results = storm(journal, tmp_path, mode, rounds)
    codes = Counter(code for each in results for code in each["codes"])
    endings = Counter((each["last"], each["effects"]) for each in results)
    print(f"\n{rounds} rounds, {codes[-9]} kills; (last answer, effects): {dict(endings)}")
    assert codes.keys() == {0, -9}
    allowed = {("1042", 1)} | ({("in doubt", 0), ("in doubt", 1)} if mode == "doubt" else set())
    assert endings.keys() <= allowed


def test_without_the_guard_that_storm_repeats_the_effect(tmp_path):
    assert storm(tmp_path / "j", tmp_path, "unguarded", 1)[0]["effects"] == 51
