"""The state of random generators leaks like any other, and rare seeds are searched for."""

import subprocess

import pytest
from flaky_suites import BARE, Suite
from support import environment

from shakeout.flaky.report import Seeding

pytestmark = pytest.mark.xdist_group("random-state")  # so that `searched` is made once

ONE_HASH_SEED = {"PYTHONHASHSEED": "1"}


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def explain(suite, *only, **options):
    report = suite.diagnose(explain=True, only=only, env=ONE_HASH_SEED, **options)
    return report, {each.test.partition("::")[2]: each for each in report.causes}


def test_a_seed_set_at_import_lasts_for_one_run(suite):
    suite.write("test_a.py", """\
        import random
        random.seed(7)
        def test_first_draw(): assert random.randrange(1000) == 331
    """)  # fmt: skip
    report, causes = explain(suite, "test_a.py")
    cause = causes["test_first_draw"]
    assert (report.status, cause.cause) == ("failed", "not-idempotent")
    assert "the state of `random`, seeded at test_a.py:2" in cause.detail
    assert cause.seeded == (Seeding(generator="random", seed=7, file="test_a.py", line=2),)


def test_a_neighbour_that_only_draws_is_not_blamed(suite):
    suite.write("test_a.py", """\
        import numpy
        MODE = []
        def setup_module(): numpy.random.seed(0)
        def test_neighbour(): numpy.random.rand()
        def test_relies(): assert numpy.random.randint(1000) == 684
        def test_switches(): MODE.append(numpy.random.rand())
        def test_victim(): assert numpy.random.rand() < 1 and not MODE
    """)  # fmt: skip
    _, causes = explain(suite, "test_a.py::test_relies", "test_a.py::test_victim")
    relies, victim = causes["test_relies"], causes["test_victim"]
    assert (relies.cause, relies.culprit) == ("randomness", None)
    assert "the state of `numpy.random`, seeded at test_a.py:3" in relies.detail
    # It draws from that generator too, but something else is what turns it.
    assert (victim.cause, victim.culprit) == ("polluted", "test_a.py::test_switches")
    assert victim.seeded == ()


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """One search serves the tests below, since each would begin with the same survey."""
    suite = Suite(tmp_path_factory.mktemp("seeds"))
    suite.write("test_a.py", """\
        import random
        def test_seeds(): random.seed(7)
        def test_borrows(): assert random.randrange(10**9) == 347712782
        def test_seeds_badly(): random.seed(31)
        def test_unlucky(): assert random.random() > 0.02
        def test_rare():
            import numpy.random
            assert numpy.random.rand() > 0.01
        def test_rare_in_its_own_generator(): assert random.Random().random() > 0.01
        def test_seeds_itself():
            random.seed(8)
            assert random.randrange(1000) == 232
    """)  # fmt: skip
    suite.write("test_b.py", """\
        import random
        NUMBER = random.Random().random()
        def test_at_import(): assert NUMBER > 0.1
    """)  # fmt: skip
    return suite.folder, explain(suite, seed_budget=600)[1]


def test_seeds_are_searched_and_a_test_that_seeds_itself_is_left_alone(searched):
    assert {test: each.cause for test, each in searched[1].items()} == {
        "test_borrows": "needs-setup",
        "test_unlucky": "randomness",
        "test_rare": "randomness",
        "test_rare_in_its_own_generator": "randomness",
        "test_at_import": "randomness",
    }


def test_another_tests_seed_is_set_up_only_if_chance_would_not_do(searched):
    _, causes = searched
    assert [each.seed for each in causes["test_borrows"].seeded] == [7]
    assert causes["test_unlucky"].seeded == ()


def test_a_rare_seed_fails_again_in_a_process_of_its_own(searched):
    folder, causes = searched
    again = subprocess.run(
        ["sh", "-c", causes["test_rare"].reproduce],
        cwd=folder,
        env=environment(**BARE),
        capture_output=True,
        text=True,
    )
    assert "FAILED test_a.py::test_rare" in again.stdout
