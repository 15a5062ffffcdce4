"""Patches that Shakeout writes with no model, and the user's own."""

import json
import shutil
import subprocess
import sys
from functools import partial
from textwrap import indent

import pytest
from investigate.cast import FILES
from support import ROOT, environment

from shakeout.base.errors import InputError
from shakeout.flaky.investigate.patches.mocks import Product
from shakeout.flaky.investigate.patches.python import problems_in_python
from shakeout.flaky.investigate.repair import borrowing, restoring, sharing, sorting, waiting
from shakeout.flaky.investigate.repair.leaks import Entry, Leak
from shakeout.flaky.investigate.repair.source import CannotEdit, Source, names_of
from shakeout.flaky.options import Options
from shakeout.flaky.report import Seeding

STATE = """\
import functools
LIMIT, TABLE, QUEUE, SEEN = 1, {"a": 1}, [1], set()
class Shop:
    opened, __table__ = 0, "a"
@functools.lru_cache
def rate():
    return object()
def tax(): ...
"""
# What one test does, and what the next one needs.
LEAKS = {
    "global": ("state.LIMIT = 2", "state.LIMIT == 1"),
    "dict": ("state.TABLE.pop('a')", "state.TABLE == {'a': 1}"),
    "list": ("state.QUEUE.append(2)", "state.QUEUE == [1]"),
    "set": ("state.SEEN.add(1)", "not state.SEEN"),
    "class": ("state.Shop.opened += 1", "state.Shop.opened == 0"),
    "new": ("state.Shop.extra = 1", "not hasattr(state.Shop, 'extra')"),
    "dunder": ("state.Shop.__table__ = 'b'", "state.Shop.__table__ == 'a'"),
    "module": ("sys.modules['absent'] = object()", "'absent' not in sys.modules"),
    "precision": ("decimal.getcontext().prec = 2", "decimal.getcontext().prec > 2"),
    "scratch": ("open(HOME + '/left', 'w').close()", "not os.listdir(HOME)"),
    "function": ("state.tax = None", "state.tax"),
    "reload": ("importlib.reload(state)", "state.Shop is SHOP"),
    "cache": ("state.rate()", "state.rate.cache_info().currsize == 0"),
    "environment": ("os.environ['SHOP'] = '1'", "'SHOP' not in os.environ"),
    "logger": ("logging.getLogger().setLevel(50)", "logging.getLogger().isEnabledFor(40)"),
    "file": ("open('left', 'w').close()", "not os.path.exists('left')"),
    "data": ("os.remove('data')", "os.path.exists('data')"),
    "folder": ("os.makedirs('made/below')", "not os.path.exists('made')"),
    "working_folder": ("os.chdir('..')", "os.path.exists('state.py')"),
}
MODULES = "decimal importlib logging os sys tempfile unittest state"
SETTINGS = Leak(kind="dict", place=("shop", ".SETTINGS"), was="empty")


def suite_of_leaks(style):
    own = "self" * (style == "unittest")
    tests = "".join(
        f"def test_{name}_leaks({own}):\n    {act}\n"
        f"def test_{name}_needs({own}):\n    assert {need}\n"
        for name, (act, need) in LEAKS.items()
    )
    head = "".join(f"import {each}\n" for each in MODULES.split()) + "HOME = tempfile.mkdtemp()\n"
    head += "SHOP = state.Shop\n"
    return head + (f"class Test(unittest.TestCase):\n{indent(tests, '    ')}" if own else tests)


def run_pytest(folder, text, *flags, **env):
    """Returns its last line."""
    (folder / "project").mkdir(parents=True)
    for name, content in {"state.py": STATE, "data": "1", "test_it.py": text}.items():
        (folder / "project" / name).write_text(content)
    (folder / "temp").mkdir()
    inside = str(ROOT / "src/shakeout/launch/inside")
    env |= {"PYTHONPATH": inside, "TMPDIR": str(folder / "temp")}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *flags],
        cwd=folder / "project",
        env=environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **env),
        capture_output=True,
        text=True,
    ).stdout.splitlines()[-1]


def edited(text, edit):
    edit(source := Source("test_it.py", text))
    return source.text


@pytest.mark.parametrize("style", ["pytest", "unittest"])
def test_every_kind_of_leak_is_seen_and_put_back(style, tmp_path):
    text, ledger = suite_of_leaks(style), tmp_path / "ledger.json"
    orders = json.dumps({"file": str(ledger)})
    watched = run_pytest(
        tmp_path / "a", text, "-p", "_shakeout.probe.ledger", SHAKEOUT_LEDGER=orders
    )
    assert watched.startswith(f"{len(LEAKS)} failed, {len(LEAKS)} passed")
    source = Source("test_it.py", text)
    for entry in map(Entry.model_validate, json.loads(ledger.read_text())):
        assert len(entry.leaks) == entry.test.endswith("_leaks"), entry
        if entry.leaks:
            restoring.after_the_test(source, names_of(entry.test), entry.leaks, entry.aliases)
    assert run_pytest(tmp_path / "b", source.text).startswith(f"{2 * len(LEAKS)} passed")
    assert ("pytest" in source.text) == (style == "pytest")
    product = Product([("state.py", STATE)])
    refusals = partial(problems_in_python, product=product, of_tests=True, cause=None)
    # As if the test that replaces `tax` had done so through a helper.
    before, after = (each.replace("state.tax = None", "pass") for each in (text, source.text))
    assert not list(refusals(before, after))
    assert list(refusals(before, after + "def f():\n    saved = None\n    state.tax = saved\n"))


def test_an_edit_keeps_the_files_line_ends_indentation_quotes_and_comments():
    before = "\ufeffimport shop\r\n\r\ndef test_a( ):\r\n\tshop.SETTINGS['a'] = 1, \"\"  # why\r\n"
    edit = partial(restoring.by_monkeypatch, test=["test_a"], leaks=[SETTINGS], aliases={})
    assert edited(before, edit) == (
        "\ufeffimport shop\r\n\r\ndef test_a( monkeypatch):\r\n"
        "\tmonkeypatch.setitem(shop.SETTINGS, 'a', (1, \"\"))  # why\r\n"
    )


def test_a_set_up_is_borrowed_without_the_lenders_checks():
    lender = Source(
        "test_other.py",
        "import shop\nNAME = 'tea'\n@shop.opened\n@pytest.mark.xfail\n"
        "def test_a():\n    assert shop.stock(NAME)\n"
        "    with pytest.raises(KeyError):\n        shop.sell('air')\n",
    )
    borrower = Source("test_it.py", "import shop\ndef test_b():\n    assert shop.has('tea')\n")
    borrowing.lend(
        borrower, ["test_b"], borrowing.steps_of(lender, ["test_a"], borrower, ["test_b"])
    )
    assert borrower.text.splitlines()[1:] == [
        "@shop.opened",
        "def test_b():",
        "    NAME = 'tea'",
        "    shop.stock(NAME)",
        "    assert shop.has('tea')",
    ]


def test_a_set_up_is_borrowed_from_the_base_classes_that_only_the_lender_has():
    files = {
        "tests/base.py": "import shop\nclass Base:\n    def setUp(self):\n        shop.sweep()\n"
        "class Open(Base):\n    def setUp(self):\n        super().setUp()\n        shop.open()\n",
        "tests/test_a.py": "from tests.base import Open as Up\nclass A(Up):\n    def test_a(self):\n"
        "        self.assertTrue(1)\n        self.assertOpen()\n    def assertOpen(self): ...\n",
        "tests/test_b.py": "from .base import Base\nclass B(Base):\n    def test_b(self): ...\n",
    }

    def read(file):
        if file not in files:
            raise CannotEdit
        return Source(file, files[file])

    lender, borrower = read("tests/test_a.py"), read("tests/test_b.py")
    steps = borrowing.inherited_steps(lender, ["A", "test_a"], borrower, ["B", "test_b"], read)
    assert [each.code for each in steps] == ["shop.open()"]
    checks = borrowing.own_checks(lender, ["A", "test_a"])
    assert [each.code for each in checks] == ["self.assertOpen()"]


def test_a_borrowed_variable_never_stands_in_for_what_the_test_checks():
    source = Source(
        "test_it.py", "total = f()\ndef test_a():\n    total = 3\ndef test_b():\n    assert total\n"
    )
    with pytest.raises(CannotEdit):
        borrowing.lend(
            source, ["test_b"], borrowing.steps_of(source, ["test_a"], source, ["test_b"])
        )


@pytest.mark.parametrize(
    ("lender", "call"),
    [
        ("import random\nSEED = 7\nrandom.seed(SEED)\n", "random.seed(SEED)"),
        ("import random\ndef setup(seed=7):\n    random.seed(seed)\n", "random.seed(7)"),
    ],
)
def test_a_seed_is_spelt_as_the_project_spells_it(lender, call):
    seen = Seeding(generator="random", seed=7, file="conftest.py", line=3)
    assert borrowing.seeding(Source(seen.file, lender), seen).code == call


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (
            "def f(a, b=[]):\n    b.append(a)\n",
            partial(sharing.fresh_default, names=["f"], index=0),
            "def f(a, b=None):\n    if b is None:\n        b = []\n    b.append(a)\n",
        ),
        (
            "@pytest.fixture(name='x', scope='module')\ndef f(): ...\n",
            partial(sharing.narrow_fixture, names=["f"]),
            "@pytest.fixture(name='x')\ndef f(): ...\n",
        ),
        (
            "class T:\n    @classmethod\n    def setUpClass(cls):\n        cls.a = []\n",
            partial(sharing.set_up_for_each_test, owner=["T"]),
            "class T:\n    def setUp(self):\n        self.a = []\n",
        ),
        (
            "import copy\ndef t(cart):\n    cart.pop()\n",
            partial(sharing.copy_fixture, test=["t"], name="cart"),
            "import copy\ndef t(cart):\n    cart = copy.deepcopy(cart)\n    cart.pop()\n",
        ),
        (
            "@patch('a.b', side_effect=iter([1]), autospec=True)\n@patch.object(a, 'c', 1)\n"
            "@mock.patch('a.d', return_value=2)\ndef t(self, d, b):\n    assert b()\n",
            partial(sharing.fresh_answer, test=["t"], index=0),
            "@patch('a.b', autospec=True)\n@patch.object(a, 'c', 1)\n"
            "@mock.patch('a.d', return_value=2)\ndef t(self, d, b):\n"
            "    b.side_effect = iter([1])\n    assert b()\n",
        ),
        (
            "def f(a):\n    return list(set(a) - {1})\n",
            partial(sorting.sort, function_name="f", index=0),
            "def f(a):\n    return sorted(set(a) - {1})\n",
        ),
        (
            "def t():\n    a.start()\n    time.sleep(1)\n    assert done\n",
            lambda source: next(waiting.ways_to_wait(source, ["t"]))[1](source),
            "def t():\n    a.start()\n    a.join(timeout=10)\n    assert done\n",
        ),
    ],
)
def test_edits_that_remove_a_cause(before, edit, after):
    assert edited(before, edit) == after


def test_a_check_that_does_work_is_never_polled():
    def poll(source):
        list(waiting.ways_to_wait(source, ["t"]))[-1][1](source)

    text = "def t():\n    go()\n    time.sleep(1)\n    assert {} == 1\n"
    assert "while len(box) != 1 and" in edited(text.format("len(box)"), poll)
    with pytest.raises(CannotEdit):
        edited(text.format("fetch()"), poll)


def diff_of(shop, file, new):
    old = FILES[file].splitlines(keepends=True)
    lines = [*(f"-{line}" for line in old), f"+{new}\n"]
    path = shop.root.parent / "mine.diff"
    path.write_text(f"--- a/{file}\n+++ b/{file}\n@@ -1,{len(old)} +1 @@\n{''.join(lines)}")
    return path


def test_the_users_diff_is_verified_only_if_it_cures_the_test_and_weakens_none(shop, cast):
    useless = shop.investigate(patch=diff_of(shop, "total.js", "random(2)"), apply=True)
    assert (useless.status, useless.verdict) == ("unfixed", "failed")

    cure = diff_of(shop, "total.js", "3").read_text()
    both = diff_of(shop, "total.test.js", "test('total', () => {});")
    both.write_text(both.read_text() + cure)
    weaker = shop.investigate(patch=both, apply=True)
    assert (weaker.status, "may now check less" in weaker.reason) == ("unproven", True)
    assert shop.tree == FILES

    good = shop.investigate(patch=diff_of(shop, "total.js", "3"), apply=True)
    assert (good.status, good.fix.author, cast.order) == ("verified", "user", [])
    assert shop.tree["total.js"] == "3\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("no diff at all", "not a diff that applies"),
        ("--- a/total.js\n+++ b/total.js\n@@ -1 +1 @@\n-other\n+3\n", "not a diff that applies"),
        ("--- /dev/null\n+++ b/../above.js\n@@ -0,0 +1 @@\n+3\n", "not a diff that applies"),
        ("--- a/package.json\n+++ /dev/null\n@@ -1 +0,0 @@\n-{}\n", "deletes or links"),
    ],
)
def test_a_bad_diff_is_refused_before_anything_runs(shop, tmp_path, text, words):
    (tmp_path / "mine.diff").write_text(text)
    with pytest.raises(InputError, match=words):
        shop.caseload(patch=tmp_path / "mine.diff")
    assert not shop.out.exists()


def repair(shop, monkeypatch, test):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = Options(iterations=2, seed_budget=1)
    return shop.investigate(test, command=(), models=None, mode=None, diagnose=options, apply=True)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("test", "file", "line"),
    [
        ("test_prices.py::test_price_tag", "test_prices.py", "monkeypatch.setitem(shop.SETTINGS"),
        ("test_catalogue.py::test_tea_is_on_sale", "test_catalogue.py", 'setup\n    shop.stock("'),
        ("test_orders.py::test_invoice", "test_orders.py", "monkeypatch.chdir(tmp_path)"),
        ("test_catalogue.py::test_labels", "shop.py", "join(sorted(set(names)))"),
        ("test_orders.py::test_receipt_is_sent", "test_orders.py", "(outbox).join(timeout=10)"),
    ],
)
def test_the_example_is_repaired(shop, monkeypatch, test, file, line):
    shutil.copytree(ROOT / "examples/flaky", shop.root, dirs_exist_ok=True)
    result = repair(shop, monkeypatch, test)
    assert (result.status, result.fix.author, result.fix.files) == ("verified", "shakeout", [file])
    assert line in (shop.root / file).read_text()


@pytest.mark.soak
@pytest.mark.parametrize(
    "test",
    ["test_prices.py::test_discount_is_worth_having", "test_orders.py::test_warranty_lasts_a_year"],
)
def test_a_real_bug_is_not_hidden_behind_a_seed_or_a_frozen_clock(shop, monkeypatch, test):
    shutil.copytree(ROOT / "examples/flaky", shop.root, dirs_exist_ok=True)
    result = repair(shop, monkeypatch, test)
    assert (result.status, result.verdict, result.attempts) == ("diagnosed", "failed", [])
    assert "would hide the bug" in result.reason


@pytest.mark.soak
def test_a_test_that_relied_on_a_seed_set_at_import_sets_it_itself(shop, monkeypatch):
    text = "import random\nrandom.seed(7)\ndef test_it():\n{}    assert random.randrange(1000) == 331\n"
    (shop.root / "test_draw.py").write_text(text.format(""))
    assert repair(shop, monkeypatch, "test_draw.py::test_it").status == "verified"
    assert (shop.root / "test_draw.py").read_text() == text.format("    random.seed(7)\n")


@pytest.mark.soak
def test_a_set_up_that_fails_alone_gets_what_it_borrowed(shop, monkeypatch):
    text = (
        "import unittest\nimport shop\n"
        "class A(unittest.TestCase):\n    def test_a(self):\n        shop.TILL['cash'] = 1\n"
        "class B(unittest.TestCase):\n    def setUp(self):\n{}        self.cash = shop.TILL['cash']\n"
        "    def test_b(self):\n        self.assertTrue(self.cash)\n"
    )
    (shop.root / "shop.py").write_text("TILL = {}\n")
    (shop.root / "test_till.py").write_text(text.format(""))
    assert repair(shop, monkeypatch, "test_till.py::B::test_b").status == "verified"
    assert (shop.root / "test_till.py").read_text() == text.format(
        "        shop.TILL['cash'] = 1\n"
    )


@pytest.mark.soak
def test_a_polluter_is_found_though_every_other_test_cleans_up_after_it(shop, monkeypatch):
    head = "from shop import SEEN\n"
    tidy = "@pytest.mark.parametrize('n', range(50))\ndef test_{}(n):\n    SEEN.clear()\n"
    (shop.root / "shop.py").write_text("SEEN = []\n")
    (shop.root / "test_a.py").write_text(head + "def test_victim():\n    assert not SEEN\n")
    (shop.root / "test_b.py").write_text(
        f"import pytest\n{head}{tidy.format('a')}def test_b():\n    SEEN.append(1)\n{tidy.format('c')}"
    )
    result = repair(shop, monkeypatch, "test_a.py::test_victim")
    assert (result.status, result.fix.files) == ("verified", ["test_b.py"])
    assert "trying a neighbour" in [each.purpose for each in result.measurements]
