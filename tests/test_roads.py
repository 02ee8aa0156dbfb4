"""What is road, what is route, and what is on another level."""

import numpy as np
import pytest
import shapely
from driving import is_off_road, outcomes, rectangle, steered, task_scene
from helpers import along, car, circle, lane, python, scene

import routegym
from routegym.geometry import offset
from routegym.scenarios.builder import scenarios_of
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording
from routegym.wrappers import Outcome

GOAL, OFF_ROUTE = Outcome.GOAL, Outcome.OFF_ROUTE
EAST = lane((0, 0), (400, 0))


def swerve(y, begin, end, to=200):
    return along([(50, 0), (begin - 12, 0), (begin, y), (end, y), (end + 12, 0), (to, 0)], 1)


def winding_line(rng, length=200):
    heading = np.cumsum(np.repeat(rng.uniform(-0.04, 0.04, length // 20), 20))
    return np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)


@pytest.mark.parametrize("seed", range(12))
def test_a_lane_has_its_width_however_its_boundaries_are_sampled(seed):
    rng = np.random.default_rng(seed)
    centre = along(circle(15, 1.3), 1) if seed == 0 else winding_line(rng)
    counts = (len(centre) // 2, len(centre) // 2 - 9 * (seed % 2))
    kept = [[0, *np.sort(rng.choice(range(1, len(centre) - 1), count, replace=False)), -1] for count in counts]
    bounds = offset(centre, 2)[kept[0]], offset(centre, -2)[kept[1]]
    made = Lane.between(*bounds)
    for bound in bounds:
        distance = shapely.distance(shapely.LineString(bound), shapely.points(made.centre))
        np.testing.assert_allclose(distance, made.half_width, atol=0.1 if seed else 0.35)  # the first laps itself
    assert shapely.LineString(made.centre).length == pytest.approx(shapely.LineString(centre).length, rel=0.01)


def test_a_lane_with_slanted_ends_is_no_wider_for_them():
    made = Lane.between(np.array([(0, 2.0), (300, 2)]), np.array([(70, -2.0), (220, -2)]))
    np.testing.assert_allclose(made.half_width, 2)
    np.testing.assert_allclose(made.centre[[0, -1]], [(35, 0), (260, 0)])


@pytest.mark.slow
def test_the_road_reaches_to_a_sources_own_edges_and_no_farther():
    square = np.array([(0, -40), (200, -40), (200, 2), (0, 2), (0, -40)])
    island = np.array([(90, -20), (90, -19.5), (110, -19.5), (110, -20), (90, -20)])
    edges = [np.column_stack([line, [0] * 5]) for line in (square, island)]
    recording = Recording("a", "a", [lane((0, 0), (200, 0))], [car(swerve(0, 80, 90))], [0], edges=edges)
    (scenario,) = scenarios_of(recording, "default")
    road, rng = shapely.Polygon(square, [island]), np.random.default_rng(0)
    xy = rng.uniform((-8, -48), (208, 10), (2000, 2))
    xy[:100] = rng.uniform((90, -20), (110, -19.5), (100, 2))
    inside = shapely.contains_xy(road, *xy.T)
    to_edge = shapely.distance(road.boundary, shapely.points(xy))
    clear = np.where(inside, to_edge > 1.15, abs(to_edge - 1) > 0.03)  # discs bulge 2.4 cm over an edge
    off_road = is_off_road(scenario, np.column_stack([xy - scenario.origin, rng.uniform(-3, 3, len(xy))]))
    np.testing.assert_array_equal(off_road[clear], ~inside[clear])
    assert outcomes(scenario) == [GOAL]  # though its log runs into the edge where the map is cut


@pytest.mark.slow
def test_a_reserved_lane_is_route_only_where_it_is_used():
    lanes = [EAST, lane((0, -3.5), (400, -3.5))._replace(reserved=True)]
    (plain,), (briefly,) = scene(lanes, car(swerve(0, 80, 90))), scene(lanes, car(swerve(-3.5, 80, 82)))
    to_the_stop = task_scene(lanes, goal_areas=[rectangle(200, -3.5)])
    past = task_scene(lanes, goal_areas=[rectangle(200, 0)])
    assert outcomes(briefly, to_the_stop, past) == [GOAL] * 3
    assert outcomes(*(steered(s, swerve(-3.5, 140, 170)) for s in (plain, past))) == [OFF_ROUTE] * 2


@pytest.mark.slow
@pytest.mark.parametrize("y", [3.5, 4.6, 6.0])
def test_the_oncoming_lane_is_on_route_only_where_the_log_uses_it(y):
    lanes = [lane((0, 0), (400, 0), width=5.4 if y > 5 else 3.5), lane((400, y), (0, y))]
    (scenario,) = scene(lanes, car(swerve(y, 90, 110, 300)))
    elsewhere = steered(scenario, swerve(min(y, 4.9), 200, 220, 300))
    assert outcomes(scenario, steered(scenario, swerve(0, 90, 110, 300)), elsewhere) == [GOAL, GOAL, OFF_ROUTE]


@pytest.mark.slow
@pytest.mark.parametrize("laps", [0.97, 1.02, 1.25, 2, 3.6])
@pytest.mark.parametrize("count", [1, 2])
def test_a_drive_of_several_laps_is_kept_whole(laps, count):
    rings = [lane(*circle(30 + 3.5 * i), successors=[i]) for i in range(count)]
    (scenario,) = scene(rings, car(along(circle(30, laps, 2000), 1)))
    assert len(scenario.on_route) == count
    (episode,) = routegym.evaluate("log", [scenario]).episodes
    assert (episode.outcome, episode.steps) == (GOAL, pytest.approx(60 * np.pi * laps, abs=2))


@pytest.mark.slow
def test_a_drive_round_a_block_does_not_take_the_turn_that_leaves_the_block_out():
    loop = circle(20, 0.75)[:, ::-1] * (1, -1) + (20, 20)  # from (20, 0) heading east, to (0, 20) heading south
    short_cut = circle(8, 0.25)[::-1] + np.array([-8, -8])
    lanes = [
        lane((-200, 0), (-8, 0), successors=[1, 2]),
        lane((-8, 0), *loop, (0, -8), successors=[3]),
        lane(*short_cut, successors=[3]),
        lane((0, -8), (0, -200)),
    ]
    (scenario,) = scene(lanes, car(along([(-150, 0), *loop, (0, -150)], 1)))
    cheat = steered(scenario, along([(-150, 0), *short_cut, (0, -150)], 1))
    assert outcomes(scenario, cheat) == [GOAL, OFF_ROUTE]


def test_every_lane_beside_the_goal_is_on_route():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        centre, goal = winding_line(rng, 160), rng.integers(60, 140)
        lines, lanes = [offset(centre, 3.5 * i) for i in range(rng.integers(2, 5))], []
        for i, line in enumerate(lines):  # the outermost may begin just before the goal
            begin = rng.choice([0, goal - rng.integers(3, 14)]) if i == len(lines) - 1 else 0
            cut = np.clip(goal + rng.integers(-4, 5), begin + 1, 158)
            lanes += [lane(*line[begin : cut + 1], successors=[len(lanes) + 1]), lane(*line[cut:])]
        (scenario,) = scene(lanes, car(centre[15 : goal + 1]))
        paths = shapely.MultiLineString([(path + scenario.origin).tolist() for path in scenario.on_route])
        assert shapely.distance(paths, shapely.points([line[goal] for line in lines])).max() < 1, seed


@pytest.mark.slow
def test_what_is_on_another_level_touches_nothing():
    """A ramp that climbs round a loop and crosses above its own start, where a car is parked on each level in turn."""
    loop = circle(30, 0.75)[:, ::-1] * (1, -1) + (30, 30)
    line = along([(-100, 0), *loop, (0, -100)], 1)
    z = 100 + np.interp(np.arange(len(line)), [130, 270], [0, 7])
    ramp, log = [lane(*line)._replace(z=z)], line[20:-20]

    def with_car(steps, yaw, **height):
        return scene(ramp, car(log), car([(0, 0)] * len(steps), start=steps[0] / 10, yaw=yaw)._replace(**height))[0]

    early, late = range(150), range(200, 360)  # the SDC passes below at step 80, and above at step 281
    cases = [
        with_car(early, -np.pi / 2),
        with_car(late, 0.0),
        with_car(early, 0.0, z=np.full(150, 107.0)),
        with_car(early, 0.0),
        with_car(late, -np.pi / 2),
    ]
    episodes = routegym.evaluate("log", cases).episodes
    assert [(e.outcome, e.contact) for e in episodes] == [(GOAL, False)] * 3 + [(Outcome.COLLISION, True)] * 2
    up_onto_the_bridge = steered(cases[1], along([(-80, 0), (0, 0), (0, -80)], 1))
    assert outcomes(up_onto_the_bridge) == [Outcome.OFF_ROAD]


@pytest.mark.slow
@pytest.mark.parametrize("heights", [(7, 0), (0, -7)])
def test_what_has_no_height_is_on_the_deck_at_height_0(heights):
    decks = [EAST._replace(z=float(z)) for z in heights]
    drives = [car(swerve(0, 80, 90))._replace(z=np.full(151, z + 1e-3)) for z in heights]
    found = outcomes(*(scene(decks, drive, car([(150, 0)] * 200))[0] for drive in drives))
    assert found == [GOAL if z else Outcome.COLLISION for z in heights]


def test_someone_on_a_footbridge_is_not_hit():
    above = car([(150, 0)] * 200, size=(0.5, 0.5))._replace(z=np.full(200, 5.0))
    assert outcomes(*scene([EAST], car(swerve(0, 80, 90)), above)) == [GOAL]


def test_a_sparse_track_keeps_to_its_bend():
    angle = np.arange(5) * 1.2
    sparse = car(12 * np.column_stack([np.cos(angle), np.sin(angle)]))._replace(times=2 * angle, yaw=angle + np.pi / 2)
    (scenario,) = scene([lane(*circle(12), successors=[0])], sparse)
    np.testing.assert_allclose(np.linalg.norm(scenario.log[:, :2] + scenario.origin, axis=1), 12, atol=0.25)


@pytest.mark.slow
def test_a_steep_road_is_one_level():
    hill = [lane((0, 0), (400, 0))._replace(z=np.array([0, 100.0])), lane((0, 9), (9, 9))._replace(z=30.0)]
    ahead = car([(150, 0)] * 200)
    assert outcomes(*scene(hill, car(swerve(0, 80, 90))), *scene(hill, car(swerve(0, 80, 90)), ahead)) == [GOAL, 1]


@pytest.mark.parametrize("length", [20, 1000])
def test_hundreds_of_overlapping_lanes_load_or_are_refused_in_bounded_memory(length):
    code = f"""
import resource, numpy as np
from helpers import along, car, lane, scene
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
try:
    print(len(scene([lane((0, i / 400), ({length}, i / 400)) for i in range(400)], car(along([(2, 0), (18, 0)], 1)))))
except ValueError as error:
    print(error)"""
    printed = python("-c", code, cwd=__file__.rpartition("/")[0]).strip()
    assert printed == "1" if length == 20 else printed.startswith("too many lanes overlap")
