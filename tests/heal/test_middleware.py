import random

import pytest

from shakeout.heal.gateway.breaker import CircuitBreaker
from shakeout.heal.gateway.gradient import Gradient
from shakeout.heal.gateway.routes import MOST_ROUTES, OTHER, Routes


def test_paths_are_grouped_into_a_bounded_number_of_routes():
    routes = Routes(["/users/{name}"])
    assert routes.of("GET", "/v2/seats/17", 0) == "/v2/seats/{id}"
    assert routes.of("POST", "/users/ann", 0) == "POST /users/{name}"
    chance = random.Random(0)
    paths = ["/" + "/".join(chance.choices("abcdefgh", k=5)) for _ in range(1000)]
    seen = {routes.of("GET", each, 0) for each in paths}
    assert (len(seen), OTHER in seen) == (MOST_ROUTES, True)
    assert routes.of("GET", "/v2/seats/18", 0) == "/v2/seats/{id}"
    routes.answered(routes.of("GET", paths[0], 0), 404)
    assert routes.of("GET", "/price", 0) == "/price"


def test_a_breaker_opens_probes_and_closes():
    now = 0
    breaker = CircuitBreaker({"failures": 3, "probeMs": 500}, lambda: now)
    for _ in range(3):
        assert breaker.admit()
        breaker.record(0, failed=True)
    assert not breaker.admit()
    now = 0.5
    assert [breaker.admit(), breaker.admit()] == [True, False]
    breaker.record(0.5, failed=False)
    for _ in range(3):
        breaker.record(0, failed=True)
    assert breaker.admit()


def test_a_crowd_from_before_the_limit_does_not_raise_it():
    gradient = Gradient(4, 32)
    for n in range(16):
        gradient.record(0, 0.5, 30 if n % 2 else 4, failed=bool(n % 2), full=True)
    assert (gradient.round, gradient.limit) == (1, 4)


def limits_reached(start, reply):
    """Of a limit that is always full. `reply` gives the seconds and the fate at a concurrency."""
    gradient, limits, chance = Gradient(start, 8 * start), [], random.Random(0)
    while gradient.round < 45:
        inside = max(1, gradient.limit - chance.randrange(4))
        seconds, failed = reply(inside, chance)
        gradient.record(gradient.round, seconds, inside, failed=failed, full=True)
        limits.append(gradient.limit)
    return limits[len(limits) // 2 :]


@pytest.mark.parametrize(
    ("start", "reply", "least", "most"),
    [
        (4, lambda inside, chance: (0.1 * max(1, inside / 10), False), 10, 20),
        (12, lambda inside, chance: (0.1, inside > 10), 10, 11),
        (10, lambda inside, chance: (0.1, chance.random() < 0.3), 9, 15),
    ],
    ids=["a pool that queues", "a pool that refuses", "failures that load does not cause"],
)
def test_a_limit_finds_a_pool_of_ten(start, reply, least, most):
    limits = limits_reached(start, reply)
    assert least <= min(limits) <= max(limits) <= most
