"""Whom the scripted driver brakes for."""

import numpy as np
import pytest

from routegym.envs import View, drivers
from routegym.wrappers.observation import LOOKAHEAD_M

LANE_M = 3.5


def on_a_bend(curvature, arc, left=0.0):
    """The x, y and heading at an arc length of a circle that leaves the origin along x."""
    turn, radius = curvature * arc, 1 / curvature
    return (radius - left) * np.sin(turn), radius - (radius - left) * np.cos(turn), turn


def brakes(speed, x, y, yaw, its_speed, curvature=1e-4, pulls_out=0.0):
    """Whether the driver would accelerate less because of one other car."""
    route = np.column_stack(on_a_bend(curvature, LOOKAHEAD_M.astype(float))[:2])
    route[(LOOKAHEAD_M > 10) & (LOOKAHEAD_M < 40), 1] += pulls_out
    cos, sin = np.cos(yaw), np.sin(yaw)
    users = np.array([(x, y, its_speed * cos - speed, its_speed * sin, cos, sin, 4.5, 1.9)])
    view = View.of(np.zeros((1, 87)))._replace(
        speed=np.array([speed]), length=np.array([4.5]), width=np.array([1.9]), route=route[None], users=users[None]
    )
    return drivers._safe(view, np.ones(1))[0] < 1


@pytest.mark.parametrize(("left", "in_the_way"), [(LANE_M, False), (0, True)])
@pytest.mark.parametrize("curvature", [1 / 200, -1 / 200])
def test_on_a_bend_it_brakes_for_an_oncoming_car_only_in_its_own_lane(curvature, left, in_the_way):
    x, y, turn = on_a_bend(curvature, 40, left * np.sign(curvature))
    assert brakes(8.0, x, y, turn + np.pi, 14, curvature) == in_the_way


def test_it_brakes_for_an_oncoming_car_whose_lane_the_route_pulls_out_into():
    assert brakes(8.0, 60, LANE_M, np.pi, 14, pulls_out=LANE_M)


@pytest.mark.parametrize(("x", "in_the_way"), [(-2, False), (4, True)])
def test_it_drives_away_from_a_standing_car_that_is_behind_it(x, in_the_way):
    assert brakes(0.0, x, 3.3, -np.pi / 2, 0) == in_the_way  # its nose is 0.1 m from the car's side


@pytest.mark.parametrize(("x", "in_the_way"), [(0, False), (12, True)])
def test_it_does_not_brake_to_stay_beside_a_slower_car_that_changes_lane(x, in_the_way):
    assert brakes(14.0, x, -3.3, 0.08, 10) == in_the_way
