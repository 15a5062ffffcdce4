"""The whole loop with its defaults, in front of a service that it has been told nothing of."""

import pytest
from outages import Pool, dependency, play

from shakeout.heal import evidence

CALM = 4
SEATS, PRICE = "/seats/{id}", "/price/{id}"


def tickets(pool_timeout=0.5, **trouble):
    """`/seats` serves 20 a second."""
    return lambda: {"seats": Pool(3, 0.15, pool_timeout), "price": dependency(**trouble)}


def rates(seats, until=1000, price=8):
    return {"seats": lambda at: seats if CALM <= at < until else 6, "price": lambda at: price}


@pytest.mark.parametrize(("pool_timeout", "patience"), [(0.5, 10), (None, 3), (0, 10)])
def test_an_overloaded_route_is_limited_to_what_it_can_serve(tmp_path, pool_timeout, patience):
    config = {"patches": {"probationSeconds": 10}}
    seen = play(tmp_path, tickets(pool_timeout), rates(40), 26, patience=patience, config=config)
    assert seen.diagnoses == [("overload", SEATS)]
    (mounted,) = seen.logged("patch.mounted")
    assert ("concurrency-limit" in mounted, f"route={SEATS}" in mounted) == (True, True)
    assert not seen.logged("patch.removed")
    assert seen.per_second("seats", 16, 26) >= 18
    assert (seen.served("price"), seen.median("price") < 0.03) == (100, True)
    assert seen.incidents[0]["attribution"]["credit"]["concurrency-limit"] > 0


def test_a_route_that_shares_the_pool_is_served_again(tmp_path):
    seen = play(
        tmp_path, lambda: dict.fromkeys(("seats", "price"), Pool(4, 0.15, 0.5)), rates(50), 20
    )
    assert not seen.logged("patch.removed")
    assert seen.served("price", 12) >= 95


def test_an_overload_is_still_treated_when_its_onset_is_out_of_sight(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "_HISTORY_SECONDS", 0)
    seen = play(tmp_path, tickets(), {"seats": rates(40)["seats"]}, 19, acts_at=17)
    assert (seen.diagnoses, seen.logged("incident.changed")) == ([("overload", SEATS)], [])
    (mounted,) = seen.logged("patch.mounted")
    assert "concurrency-limit" in mounted


@pytest.mark.parametrize(
    ("diagnosis", "trouble"),
    [("dependency", {"seconds": 0.5, "status": 500}), ("slow-dependency", {"seconds": 30})],
)
def test_a_broken_dependency_gets_a_breaker_that_closes_when_it_recovers(
    tmp_path, diagnosis, trouble
):
    seen = play(tmp_path, tickets(during=(CALM, 15), **trouble), rates(6), 19, patience=3)
    assert seen.diagnoses == [(diagnosis, PRICE)]
    (mounted,) = seen.logged("patch.mounted")
    assert ("circuit-breaker" in mounted, f"route={PRICE}" in mounted) == (True, True)
    assert seen.refused >= 5
    assert (seen.served("seats"), seen.served("price", 16)) == (100, 100)


@pytest.mark.parametrize(
    ("diagnosis", "trouble"),
    [
        ("slow-dependency", {"seconds": 4}),
        ("unknown", {"status": 500, "share": 0.25}),
    ],
)
def test_a_route_that_still_serves_is_reported_and_left_alone(tmp_path, diagnosis, trouble):
    seen = play(tmp_path, tickets(during=(CALM, 16), **trouble), rates(6), 20)
    assert (seen.diagnoses, seen.logged("patch.mounted")) == ([(diagnosis, PRICE)], [])


def test_a_harmless_burst_gets_no_patch(tmp_path):
    seen = play(tmp_path, tickets(None), rates(60, until=CALM + 1), 14)
    assert seen.logged("incident.opened")
    assert (seen.logged("patch.mounted"), seen.served("seats")) == ([], 100)


def test_a_limit_is_not_blamed_while_the_service_works_for_clients_who_left(tmp_path):
    seen = play(tmp_path, tickets(None), rates(40), 32, patience=3, acts_at=CALM + 8)
    assert (len(seen.logged("patch.mounted")), seen.logged("patch.removed")) == (1, [])
    assert seen.per_second("seats", 28, 32) >= 18
