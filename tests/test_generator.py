import functools

import numpy as np
import pytest

import routegym
from routegym.envs import follow
from routegym.scenarios import generate
from routegym.wrappers import Outcome


@pytest.fixture(scope="module")
def many():
    return generate(280, seed=11)


def test_a_scenario_depends_on_the_seed_and_its_index_alone(many):
    again, other = generate(9, seed=11), generate(9, seed=12)
    for a, b, c in zip(many, again, other, strict=False):
        np.testing.assert_array_equal(a.scene.traffic, b.scene.traffic)
        assert not np.array_equal(a.log, c.log)


def test_every_kind_and_turn_occurs_with_wrong_branches_to_take(many):
    kinds = {(s.name.rsplit("-11-")[0], s.name.split("/")[1]) for s in many}
    turns = {(kind, turn) for kind in ("t-junction", "crossroads") for turn in ("left", "straight", "right")}
    assert kinds >= turns | {("exit", "take"), ("merge", "join"), ("roundabout", "exit-3"), ("u-turn", "sdc")}
    assert all(s.off_route for s in many if s.name.startswith(("crossroads", "roundabout", "exit", "u-turn")))


@pytest.mark.slow
def test_every_logged_drive_reaches_the_goal(many):
    assert {(e.outcome, e.route_progress) for e in routegym.evaluate("log", many).episodes} == {(Outcome.GOAL, 1)}


@pytest.mark.slow
def test_follow_mostly_succeeds_and_never_leaves_the_route(many):
    rates = routegym.evaluate("follow", many).rates
    assert rates[Outcome.GOAL].value >= 0.8
    assert rates[Outcome.OFF_ROUTE].value == 0


@pytest.mark.slow
@pytest.mark.parametrize("speed", [4, 6, 8, 10, 13, 17, 24])
def test_ignoring_the_traffic_fails_at_any_steady_speed(many, speed):
    blind = functools.partial(follow, speed=speed)
    assert routegym.evaluate(blind, many[:140], traffic="reactive").success_rate <= 0.5


@pytest.mark.parametrize("count", [0, -1, 2.5, "3"])
def test_a_bad_count_is_named(count):
    with pytest.raises(ValueError, match="count"):
        generate(count)
