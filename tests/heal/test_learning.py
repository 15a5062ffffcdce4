import heapq
import random

import pytest

from shakeout.heal.changes import Change, Refused
from shakeout.heal.diagnosis import Symptoms, diagnose
from shakeout.heal.drill.simulated import stampedes
from shakeout.heal.evidence import Evidence
from shakeout.heal.gates.policy import Policy
from shakeout.heal.gateway.limits import TokenBucket
from shakeout.heal.incidents import Incident
from shakeout.heal.learning.credit import attribute, replayed_shares, shapley
from shakeout.heal.learning.lessons import Lessons, by_meaning, by_words, lessons_from
from shakeout.heal.learning.replay import ServiceModel, replay
from shakeout.heal.learning.search import fit_model, search
from shakeout.heal.learning.topology import Topology
from shakeout.heal.learning.trace import Trace
from shakeout.heal.measures import Measure, regression
from shakeout.heal.probation import ROLLED_BACK, Trial
from shakeout.heal.settings import Config, Service
from shakeout.heal.traffic import Arrival, Figures, Recorder, settled

SHOP = ServiceModel(2, query=0.1, timeout=0.5)
SALE = stampedes(1, 60, 50, 15, 0.01)
LIMIT = Change("concurrency-limit", {"limit": 2, "queue": 500, "waitMs": 5000})


def one_by_one(times_and_keys, model, bucket=None, says_hit=True):
    """An exact simulation, request by request, with the gateway's own bucket."""
    now, free, filled, seen = 0, [0.0] * model.pool_size, {}, []
    tokens = bucket and TokenBucket(bucket, lambda: now)
    for now, key in times_and_keys:
        status, seconds, hit = 200, 0.001, False
        if tokens and not tokens.take():
            status, hit = 429, None
        elif filled.get(key, 1e9) <= now:
            hit = True
        elif free[0] - now > model.timeout:
            status, seconds = 500, model.timeout
        else:
            done = max(now, free[0]) + model.query
            heapq.heapreplace(free, done)
            filled.setdefault(key, done)
            seconds = done - now
        seen.append(Arrival(now, f"/{key}", 0, status, seconds, seconds, hit if says_hit else None))
    return seen


def traffic(requests, seconds, keys):
    chance = random.Random(1)
    return sorted((chance.random() * seconds, chance.randrange(keys)) for _ in range(requests))


@pytest.mark.parametrize(
    ("pool", "requests", "seconds", "keys"),
    [
        (2, 50, 0.01, 15),
        (2, 50, 0.4, 15),
        (2, 600, 10, 10**6),
        (2, 1000, 5, 100),
        (20, 3000, 5, 2000),
    ],
)
def test_replay_agrees_with_an_exact_simulation(pool, requests, seconds, keys):
    model, sent = ServiceModel(pool, 0.1, 0.5), traffic(requests, seconds, keys)
    buckets = [None, *({"capacity": c, "refill": r} for c, r in [(5, 5), (10, 40), (100, 300)])]
    plans = [(Change("token-bucket", each),) if each else () for each in buckets]
    for bucket, outcome in zip(
        buckets, replay(Trace(one_by_one(sent, model)), plans, [model]), strict=True
    ):
        exact = Figures.of(one_by_one(sent, model, bucket))
        assert outcome.figures.error_rate == pytest.approx(exact.error_rate, abs=0.07), bucket
        assert outcome.figures.ok_rate == pytest.approx(exact.ok_rate, abs=0.07), bucket


@pytest.mark.parametrize("says_hit", [True, False])
def test_the_pool_is_inferred_and_other_failures_are_not_blamed_on_it(says_hit):
    seen = one_by_one(traffic(1500, 5, 5000), ServiceModel(10, 0.1, 0.5), says_hit=says_hit)
    model = fit_model(seen, Trace(seen), Service())
    assert model.pool_size / model.query == pytest.approx(100, rel=0.3)
    buggy = [Arrival(n, f"/{n}", 0, 500 if n % 2 else 200, 0.01, 0.01) for n in range(40)]
    assert fit_model(buggy, Trace(buggy), Service()) is None


def test_the_search_filters_before_it_ranks_and_its_front_is_true():
    policy = Policy()

    def only_buckets(change):
        allowed = change.action == "token-bucket"
        return [each.code for each in policy.violations(change)] if allowed else ["NO"]

    found = search(Trace(SALE), SHOP, Config(), only_buckets)
    assert len(found.candidates) >= 400
    assert found.qualified
    for each in found.qualified:
        assert each.outcome.plan[0].params["refill"] >= 10
        assert each.outcome.figures.errors == 0
    shown = found.to_json()
    assert shown["bestOfflineOnly"]["ok"] == 50 > shown["best"]["ok"]

    def costs(row):
        return -row["ok"], row["errors"], row["p99Ms"], row["poolLoad"]

    allowed = {costs(each.to_json()) for each in found.candidates if not each.violations}
    unbeaten = {
        a
        for a in allowed
        if not any(b != a and all(x <= y for x, y in zip(b, a, strict=True)) for b in allowed)
    }
    assert set(map(costs, shown["paretoFront"])) == unbeaten
    assert search(Trace(SALE), SHOP, Config(), lambda change: ["NO"]).to_json()["best"] is None


def test_shapley_on_the_glove_game():
    subsets = ["", "l", "m", "r", "lm", "lr", "mr", "lmr"]
    value = {frozenset(each): float("r" in each and len(each) > 1) for each in subsets}
    assert shapley("lmr", value) == pytest.approx({"l": 1 / 6, "m": 1 / 6, "r": 2 / 3})


def serving(served):
    return Measure(100, served, 0, 0, 100 - served, 0.1, 10, served)


def test_replay_splits_a_measured_gain_and_creates_none():
    plan = [Change("coalesce"), LIMIT]
    shares = replayed_shares(Trace(SALE), SHOP, plan)
    trial = Trial(0, {"/": serving(50)}, [], None, changes=plan, replayed=shares)
    assert set(attribute([trial])["credit"].values()) == {None}
    for served, gain in ((50, 0), (90, 0.4)):
        trial.after, trial.measured_at = {"/": serving(served)}, 1
        assert sum(attribute([trial])["credit"].values()) == pytest.approx(gain)


@pytest.mark.parametrize(
    "similarity", [lambda: by_words, pytest.param(by_meaning, marks=pytest.mark.soak)]
)
def test_a_lesson_binds_only_its_action_in_a_like_situation(similarity):
    lessons, overload = (
        Lessons(similarity()),
        "overload: requests time out waiting for a connection",
    )
    lessons.add(
        {
            "situation": f"{overload}; cache misses stampede; pool exhausted",
            "forbids": "restart-pool",
            "advice": "No.",
        }
    )
    with pytest.raises(Refused, match="FORBIDDEN_BY_LESSON"):
        lessons.check(Change("restart-pool"), overload)
    lessons.check(LIMIT, overload)
    for unlike in ("immediate errors", "healthy traffic"):
        lessons.check(Change("restart-pool"), unlike)


def test_a_rollback_teaches_a_lesson_that_matches_symptoms_and_not_words():
    trial = Trial(0, {"/": serving(50)}, [], None, situation="overload", changes=[LIMIT])
    trial.symptoms, trial.state = Symptoms(0.5, 0, 0.5, 4), ROLLED_BACK
    lessons, (proposed,) = Lessons(), lessons_from(trial)
    lessons.add(proposed.params)
    with pytest.raises(Refused, match="FORBIDDEN_BY_LESSON"):
        lessons.check(LIMIT, "other words", Symptoms(0.6, 0, 0.7, 3))
    lessons.check(LIMIT, "overload", Symptoms(0, 1, 4, 1))


def test_the_graph_stays_acyclic_and_a_repeat_adds_nothing():
    grown = Topology().joined_by("traffic-shaper", "supervisor")
    assert grown.joined_by("traffic-shaper", "supervisor") == grown
    with pytest.raises(Refused, match="CYCLE"):
        grown.joined_by("supervisor", "traffic-shaper")


def test_quick_refusals_are_not_judged_before_slow_successes_are_in():
    seen = [Arrival(0, "/", status=each, seconds=2) for each in (200, 0, 429, 429)]
    assert (len(settled(seen, 3)), len(settled(seen, 1))) == (1, 4)


def test_a_healthy_route_that_is_worse_outweighs_any_gain():
    before = {"/hot": serving(20), "/calm": serving(100)}
    assert regression(before, before | {"/hot": serving(90)}, ["/hot"]) is None
    assert "/calm" in regression(before, {"/hot": serving(90), "/calm": serving(50)}, ["/hot"])


@pytest.mark.parametrize(
    ("diagnosis", "outcome"),
    [
        ("overload", lambda n, inside: (200, 0.05 * inside) if inside < 9 else (503, 0.5)),
        ("dependency", lambda n, inside: (500, 0.5)),
        ("slow-dependency", lambda n, inside: (200, 4)),
        ("down", lambda n, inside: (502, 0.001)),
        ("unknown", lambda n, inside: (200 if n % 5 else 500, 0.01)),
    ],
)
def test_the_diagnosis(diagnosis, outcome):
    seen = [Arrival(n / 20, "/", 0, 200, 0.02, inside=1) for n in range(-50, 0)]
    for n in range(100):
        inside = 1 + sum(each.end > n / 40 for each in seen)
        status, seconds = outcome(n, inside)
        seen.append(Arrival(n / 40, "/", 0, status, seconds, inside=inside))
        seen[-1].unreachable = status == 502
    assert diagnose("/", seen, 1).diagnosis == diagnosis


@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize("seed", range(5))
def test_a_crowd_is_overload_in_whatever_order_it_reaches_the_pool(seed, delay):
    def diagnosis(seconds_to_serve):
        turns = random.Random(seed).sample(range(50), 50)
        outcomes = [(200, seconds_to_serve(turn)) if turn < 10 else (500, 0.5) for turn in turns]
        seen = [
            Arrival(n / 1000, "/", 0, status, delay + seconds, inside=n + 1)
            for n, (status, seconds) in enumerate(outcomes)
        ]
        return diagnose("/", seen, 3).diagnosis

    assert diagnosis(lambda turn: 0.1 * (turn // 2 + 1)) == "overload"
    assert diagnosis(lambda turn: 0.1) != "overload"


@pytest.mark.parametrize(("seconds", "baseline"), [(0.6, 0.6), (0.15, 0.1)])
def test_a_patch_is_not_blamed_for_what_a_neighbour_suffered_before_it(seconds, baseline):
    traffic = Recorder()
    for n in range(100):
        at, troubled = n / 10, n >= 80
        traffic.end(Arrival(at, None, 0, 500 if troubled else 200, 0.1, route="/hot", inside=1))
        traffic.end(
            Arrival(at, None, 0, 200, seconds if troubled else 0.1, route="/calm", inside=1)
        )
    evidence = Evidence(traffic, Config())
    assert evidence.before(10, evidence.findings(10))["/calm"].median_seconds == baseline


def test_a_limit_that_was_rolled_back_is_barred_for_the_whole_incident():
    incident = Incident("overload", "", "", Symptoms(1, 0, 1, 1), ["/a", "/b"], 0)
    incident.rolled_back += [("concurrency-limit", "/a"), ("circuit-breaker", "/a")]
    assert incident.has_tried("concurrency-limit", "/b")
    assert [incident.has_tried("circuit-breaker", each) for each in incident.routes] == [
        True,
        False,
    ]
