"""From lanes and a drive to paths, on maps whose answer is plain from their geometry."""

import numpy as np
import pytest
import shapely
from helpers import along, car, circle, lane, scene

from routegym.geometry import simplify
from routegym.scenarios.builder import scenarios_of
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording

EAST = along([(20, 0.4), (120, 0.4)], 1)


def distance(lines, *points):
    return shapely.distance(shapely.MultiLineString([line.tolist() for line in lines]), shapely.points(points))


def paths(scenario):
    return [[line + scenario.origin for line in lines] for lines in (scenario.on_route, scenario.off_route)]


def test_lanes_beside_the_route_are_on_it_and_oncoming_ones_are_not():
    lanes = [lane((0, y), (200, y)) for y in (0, -3.5, -7, -20)] + [lane((200, 3.5), (0, 3.5))]
    (scenario,) = scene(lanes, car(EAST))
    on, off = paths(scenario)
    assert sorted(np.unique(line[:, 1].round(3)).item() for line in on) == [-7, -3.5, 0]
    assert on[0][0, 1] == pytest.approx(0)  # the car's own lane wins ties, and is a centre line, not the log
    assert all(line[0, 0] < 12 and line[-1, 0] > 135 for line in on)
    np.testing.assert_allclose(np.diff(scenario.span), 100, atol=1e-3)
    np.testing.assert_allclose(np.concatenate(off)[:, 1], 3.5)


@pytest.mark.parametrize("gap", [0, 3, -2])
@pytest.mark.parametrize("turns", [True, False])
def test_the_branch_that_the_log_does_not_take_is_off_route(gap, turns):
    bend = circle(20, 0.25, 30)[:, ::-1] * [1, -1] + (60, 20)
    lanes = [lane((0, 0), (60 - gap, 0), successors=[0, 1, 2]), lane((60, 0), (200, 0)), lane(*bend, (80, 90))]
    (scenario,) = scene(lanes, car(along([(20, 0), *bend, (80, 60)], 1) if turns else EAST))
    on, off = paths(scenario)
    ahead, up = (90, 0), (80, 25)
    assert distance(on, up if turns else ahead) < 0.1
    assert distance(off, ahead if turns else up) < 0.1
    assert distance(on, ahead if turns else up) > 15


def test_every_path_spans_start_to_goal_when_lanes_begin_and_end():
    lanes = [lane((0, 0), (200, 0)), lane((0, 3.5), (70, 3.5)), lane((90, -3.5), (200, -3.5))]
    (scenario,) = scene(lanes, car(along([(20, 0), (170, 0)], 1)))
    on, _ = paths(scenario)
    assert distance(on, (30, 3.5), (55, 3.5), (110, -3.5), (165, -3.5), (80, 0)).max() < 0.1
    np.testing.assert_allclose(np.diff(scenario.span), 150.5, atol=1.5)


@pytest.mark.parametrize("radius", [6, 10, 15, 40])
@pytest.mark.parametrize("driven", [0, 2])
def test_all_lanes_of_a_tight_bend_are_on_route_throughout(radius, driven):
    lines = [np.concatenate([[(r, -40)], circle(r, 0.5), [(-r, -40)]]) for r in radius + 4.5 * np.arange(3)]
    (scenario,) = scene([lane(*line, width=4.5) for line in lines], car(along(lines[driven], 1)[10:-10]))
    on, off = paths(scenario)
    assert (len(on), off) == (3, [])
    assert distance(on, *np.concatenate([line[1:-1] for line in lines])).max() < 0.25


def test_paths_to_an_exit_keep_to_the_road_and_to_their_lanes_for_as_long_as_they_can():
    slip = [(100, 0), (140, -3.5), (160, -3.5), *(circle(60, 0.15, 40)[:, ::-1] + np.array([160, -63.5]))]
    lanes = [
        lane((0, 0), (100, 0), successors=[1, 2]),
        lane(*slip),
        lane((100, 0), (300, 0)),
        lane((0, 3.5), (300, 3.5)),
    ]
    (scenario,) = scene(lanes, car(along([(20, 0), *slip[:-5]], 1)))
    on, _ = paths(scenario)
    assert distance(on, *along([(20, 3.5), (145, 3.5)], 1), *along([(20, 0), (155, 0)], 1)).max() < 0.8
    assert distance([each.centre for each in lanes], *np.concatenate([line[:-8] for line in on])).max() < 2.1


def test_a_bike_lane_is_road_but_not_route():
    lanes = [lane((0, 0), (200, 0)), Lane(np.array([(0, -2.5), (200, -2.5)]), 0.75, routable=False)]
    (scenario,) = scene(lanes, car(EAST))
    assert (len(scenario.on_route), len(scenario.scene.road)) == (1, 2)


def test_a_drive_nearly_round_a_ring_goes_round():
    (scenario,) = scene([lane(*circle(30), successors=[0])], car(along(circle(30, 0.95), 1)))
    assert np.diff(scenario.span).item() == pytest.approx(0.95 * 60 * np.pi, abs=0.1)


def test_a_drive_that_leaves_the_map_ends_where_the_map_does():
    (scenario,) = scene([lane((0, 0), (100, 0))], car(along([(-30, 0), (140, 0)], 1)))
    np.testing.assert_allclose(scenario.log[[0, -1], 0] + scenario.origin[0], [0, 100], atol=3.01)
    assert scenario.first_step == 27


@pytest.mark.parametrize(
    ("drive", "reason"),
    [([(9, 0)] * 50, "parked"), (np.add(EAST, (0, 30)), "off the map"), (EAST[::-1], "against"), (EAST[::20], "jumps")],
)
def test_what_cannot_be_driven_has_its_reason(drive, reason):
    (skipped,) = scenarios_of(Recording("made", "made", [lane((0, 0), (200, 0))], [car(drive)]), "default")
    assert reason in skipped.reason


def test_time_is_resampled_and_far_coordinates_keep_their_precision():
    shift, times = np.array([9e6, -5e6]), np.arange(0, 4.01, 0.04)
    track = car(shift + np.outer(10 * times, (1, 0)) + (20.123, 0))._replace(times=times)
    (scenario,) = scene([lane(shift, np.add(shift, (200, 0)))], track)
    np.testing.assert_allclose(scenario.log[:, 0] + (scenario.origin[0] - 9e6), 20.123 + np.arange(41), atol=1e-4)
    np.testing.assert_allclose(scenario.log[:, 3], 10, atol=1e-4)


def test_a_road_user_is_absent_in_a_long_gap_and_carries_on_after_the_recording():
    other = car([(50, 9), (51, 9), (90, 9), (91, 9)])._replace(times=np.array([0, 0.1, 9.9, 10]))
    (scenario,) = scene([lane((0, 0), (200, 0))], car(EAST), other)
    assert [len(scenario.others(step).xy) for step in (1, 2, 98, 99)] == [1, 0, 0, 1]
    np.testing.assert_allclose(scenario.others(110).xy + scenario.origin, [(101, 9)], atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_simplified_line_stays_within_its_tolerance(seed):
    line = np.cumsum(np.random.default_rng(seed).normal((1, 0), 0.1, (300, 2)), axis=0)
    kept = line[simplify(line, np.isin(np.arange(300), [0, 299]), 0.2)]
    assert len(kept) < 100
    assert distance([kept], *line).max() <= 0.2
