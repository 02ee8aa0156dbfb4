"""`Map.route`, on a grid of streets whose distances are known."""

import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import Run, along, circle, lane
from map_helpers import drive, reaches_goal

from routegym import reward
from routegym.reward import Outcome
from routegym.scenarios import Map
from routegym.scenarios.recording import Recording

HEADINGS = (1, 1j, -1, -1j)
TURN_M = {"left": 11.75 * np.pi / 2, "right": 8.25 * np.pi / 2}


def map_of(*lanes):
    return Map(Recording("made", "made", lanes, ()))


def xy(points):
    return np.column_stack([np.real(points), np.imag(points)])


@pytest.fixture(scope="module")
def grid():
    """Two-way streets between 3 by 3 junctions that are 100 m apart and 20 m wide, with no U-turns."""
    junctions = [complex(x, y) for x in (0, 100, 200) for y in (0, 100, 200)]
    streets = [(at, way) for at in junctions for way in HEADINGS if at + 100 * way in junctions]
    lanes = [lane(*xy([at + (10 - 1.75j) * way, at + (90 - 1.75j) * way]), successors=[]) for at, way in streets]
    for (a, (at, way)), (b, (junction, onward)) in itertools.product(enumerate(streets), repeat=2):
        if junction == at + 100 * way and onward != -way:
            side, share = (onward / way).imag, np.linspace(0, 1, 20)
            centre = junction + (-10 + 10j * side) * way
            start = junction + (-10 - 1.75j) * way
            points = (
                centre + (start - centre) * np.exp(0.5j * np.pi * side * share) if side else start + 20 * way * share
            )
            lanes[a].successors.append(len(lanes))
            lanes.append(lane(*xy(points), successors=[b]))
    return map_of(*lanes)


def test_a_route_turns_where_it_has_to_and_other_ways_leave_it(grid):
    route = grid.route([(20, -1.75), (101.75, 70)])
    assert route.length == pytest.approx(70 + TURN_M["left"] + 60, abs=0.3)
    turn = [(20, -1.75), (90, -1.75), (98.3, 1.7), (101.75, 10), (101.75, 70)]
    assert reaches_goal(route, turn)
    assert drive(route, [(20, -1.75), (180, -1.75)]) == (Outcome.OFF_ROUTE, pytest.approx(79, abs=3))
    assert drive(route, [(20, -1.75), (30, 1.75), (80, 1.75)])[0] == Outcome.OFF_ROUTE
    assert Run(route, along([*turn, (101.75, 75)], 1.0)).outcome == Outcome.GOAL
    _, result = jax.jit(reward.step)(route, reward.init(route, turn[0]), np.array([22.0, -1.75]))
    assert result.route_progress == pytest.approx(2 / route.length, rel=1e-3)


def test_the_goal_is_the_last_point_though_the_lanes_go_on(grid):
    assert grid.route([(20, -1.75), (101.75, 50)]).goal == pytest.approx([101.75, 50], abs=0.05)


def test_points_may_be_lists_arrays_objects_or_an_iterator(grid):
    points = [(20, -1.75), (101.75, 70)]
    forms = [np.array(points), [[*p, 0] for p in points], [SimpleNamespace(x=x, y=y) for x, y in points], iter(points)]
    assert {float(grid.route(form).length) for form in forms} == {float(grid.route(points).length)}


def test_points_on_a_streets_middle_line_or_in_junctions_take_the_lane_that_leads_on(grid):
    route = grid.route([(20, 0), (100, 0), (100, 50), (100, 100), (150, 100.4), (200, 100), (200, 30)])
    assert route.length == pytest.approx(70 + TURN_M["left"] + 2 * (80 + TURN_M["right"]) + 60, abs=0.6)


def test_a_point_in_the_oncoming_lane_is_reached_round_the_block(grid):
    route = grid.route([(20, 98.25), (70, 101.75)])
    assert route.length == pytest.approx(70 + 20 + 4 * 80 + 3 * TURN_M["right"] + TURN_M["left"] + 20, abs=1)


@pytest.mark.parametrize("laps", [1, 3])
def test_a_route_that_loops_has_to_be_driven_whole(grid, laps):
    corners = [(50, 98.25), (98.25, 50), (50, 1.75), (1.75, 50)]
    route = grid.route([*corners * laps, corners[0]])
    assert route.length == pytest.approx(laps * 4 * (80 + TURN_M["right"]), abs=laps)
    lap = xy([50 + 50j + point * way for way in (1, -1j, -1, 1j) for point in (48.25j, 40 + 48.25j, 48.25 + 40j)])
    assert reaches_goal(route, [*list(lap) * laps, lap[0]], step=4)


def test_a_route_that_crosses_itself_allows_no_short_cut(grid):
    route = grid.route([(50, 98.25), (150, 98.25), (201.75, 150), (150, 201.75), (98.25, 150), (98.25, 50)])
    assert route.length == pytest.approx(2 * 60 + 4 * 80 + 3 * TURN_M["left"], abs=1)
    assert drive(route, [(50, 98.25), (90, 98.25), (98.25, 90), (98.25, 50)])[0] == Outcome.OFF_ROUTE


def test_a_height_tells_a_bridge_from_the_road_below():
    below = lane((0, 0), (100, 0), successors=[1])
    ramp = lane(*circle(50, 0.75)[:, ::-1] * [1, -1] + [100, 50], successors=[2])._replace(z=np.linspace(0, 6, 400))
    bridge = map_of(below, ramp, lane((50, 50), (50, -50))._replace(z=6.0))
    whole = 90 + 75 * np.pi + 50
    assert bridge.route([(10, 0, 0), (50, 0, 0.5)]).length == pytest.approx(40)
    assert bridge.route([(10, 0, 0), (50, 0, 6.5)]).length == pytest.approx(whole, abs=0.3)
    assert bridge.route([(10, 0), (50, 0), (50, -30)]).length == pytest.approx(whole + 30, abs=0.3)
    assert bridge.route([(50, 40), (50.9, 0), (50, -30)]).length == pytest.approx(70)


@pytest.mark.parametrize("listed", ["ends", "middles", "centre lines"])
def test_lanes_that_are_listed_side_by_side_are_a_lane_change(listed):
    lines = [along([(0, 0), (40, 0)], 5), *(along([(40, y), (70, y)], 5) for y in (0, 3.5, 7))]
    lines.append(along([(70, 7), (120, 7)], 5))
    road = map_of(*(lane(*line, successors=on) for line, on in zip(lines, ([1], [], [], [4], []), strict=True)))
    pick = {"ends": [0, -1], "middles": [3], "centre lines": slice(None)}[listed]
    route = road.route([(0, 0), *np.concatenate([line[pick] for line in lines]), (120, 7)])
    assert reaches_goal(route, [(0, 0), (40, 0), (70, 7), (120, 7)])


def test_a_bus_lane_is_route_only_if_a_point_lies_in_it():
    road = map_of(lane((0, 0), (200, 0)), lane((0, -3.5), (200, -3.5))._replace(reserved=True))
    track = [(10, 0), (30, 0), (50, -3.5), (150, -3.5), (170, 0), (190, 0)]
    assert drive(road.route([(10, 0), (190, 0)]), track)[0] == Outcome.OFF_ROUTE
    assert reaches_goal(road.route([(10, 0), (100, -3.5), (190, 0)]), track)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([(10, 20), (50, 70), (90, 20)], r"points\[1\], \(50.0, 70.0\), is off the map: 50 m from a lane"),
        ([(10, -20), (90, -20)], r"points\[0\].* fit with y negated"),
        ([(10, 20), (1e200, 0)], r"points\[1\].* off the map"),
        ([(50, 20), (90, 20), (10, 20)], r"points\[2\], \(10.0, 20.0\), cannot be reached .* from points\[1\]"),
        ([(50, 20), (50, 20.5)], "at one place"),
        ([(50, 20)], "from 2 to 100,000 points, not 1"),
        ([(50, 20), (np.nan, 0)], "not finite"),
        (None, "points must"),
    ],
)
def test_points_that_give_no_route_get_one_line(points, message):
    with pytest.raises(ValueError, match=message) as caught:
        map_of(lane((0, 20), (100, 20))).route(points)
    assert "\n" not in str(caught.value)
