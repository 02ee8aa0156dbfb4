"""Routes as people bring them: circuits, widths, model tracks, respawns and untidy points."""

from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from helpers import Puppet, Run, along, circle, eight, length, where

from routegym import Paths, Route, SimulatorState, reward
from routegym.metrics import OffRouteMetric
from routegym.wrappers import Outcome, RouteObservation, RouteReward, Waypoints

STRAIGHT = np.array([(0, 0), (100, 0)], float)
LAP = circle(50)
BEND = along(circle(60, 0.4), 1)


def round_the_lap(first, last):
    """A position for each metre of `LAP`, from `first` to `last` metres past the line."""
    angle = np.linspace(first, last, abs(last - first) + 1) / 50
    return 50 * np.column_stack([np.cos(angle), np.sin(angle)])


@pytest.mark.parametrize("start", [-40, -8, -2, 0, 3, 150])
@pytest.mark.parametrize("laps", [None, 3])
@pytest.mark.parametrize("points", [LAP, LAP[:-1], circle(50, 1.04)], ids=["closed", "one short", "overlapping"])
def test_a_circuit_is_whole_laps_from_wherever_the_car_starts(start, laps, points):
    run = Run(points, round_the_lap(start, start + 1000), source={"laps": laps})
    assert (run.outcome, run.total) == (Outcome.GOAL, pytest.approx(2))
    assert len(run.paid) == np.ceil((laps or 1) * 100 * np.pi - 1)


def test_ends_that_are_near_but_not_in_line_make_a_circuit_only_if_laps_are_asked_for():
    square = [(0, 0), (90, 0), (90, 90), (0, 90)]
    assert (Route.from_points(square).length, Route.from_points(square, laps=2).length) == (270, 720)
    assert Route.from_points(along([*square, (0, 0)], 1)[:-1]).closed


@pytest.mark.parametrize(("start", "steps"), [(0, 304), (100, 204), (-20, 324)])
def test_a_loop_with_a_gap_ends_at_its_last_point_even_from_a_grid_on_its_last_stretch(start, steps):
    run = Run(round_the_lap(0, 305), round_the_lap(start, 330))
    assert (run.outcome, len(run.paid)) == (Outcome.GOAL, pytest.approx(steps, abs=1))


@pytest.mark.parametrize(("spacing", "noise"), [(0.1, 0.05), (1, 0.3), (5, 1), (5, 2)])
def test_noise_on_a_routes_points_does_not_make_it_tight(spacing, noise):
    line = along(circle(80, 0.8), spacing)
    noisy = line + np.random.default_rng(1).normal(0, noise, line.shape)
    assert Route.from_points(noisy).scale > 0.8
    assert Run(noisy, along(circle(80, 0.82), 1)).outcome == Outcome.GOAL


@pytest.mark.parametrize("side", [-1, 1])
def test_a_car_that_starts_on_a_crossing_is_on_the_stretch_that_it_drives_along(side):
    lap = along(np.roll(eight(80)[:-1], 150, axis=0)[[*range(599), 0]], 1)[:-1]
    first = np.hypot(*lap[: len(lap) // 2].T).argmin()
    heading = lap[first + 1] - lap[first]
    track = np.roll(lap, -first, axis=0)[[*range(len(lap)), 0, 1, 2]] + side * 2 * heading[::-1] * [1, -1]
    run = Run(lap, track)
    assert (run.outcome, len(run.paid)) == (Outcome.GOAL, pytest.approx(len(lap), abs=2))


def test_a_lane_beside_part_of_a_circuit_is_a_way_round():
    pit_lane = round_the_lap(-40, 40) * 1.16
    wide = np.interp(np.arange(100, 431), [270, 278, 350, 358], [1, 1.16, 1.16, 1])
    track = round_the_lap(100, 430) * wide[:, None]
    assert (Run([LAP, pit_lane], track).outcome, Run(LAP, track).outcome) == (Outcome.GOAL, Outcome.OFF_ROUTE)


def test_backing_over_the_line_does_not_finish_a_lenient_lap():
    run = Run(LAP, [*round_the_lap(0, -30), *round_the_lap(-29, 320)], terminate_off_route=False)
    assert (run.outcome, len(run.paid)) == (Outcome.GOAL, 60 + 314)


@pytest.mark.parametrize("driven", [20, 175, 295])
def test_a_car_put_back_on_the_line_has_the_whole_lap_before_it(driven):
    run = Run(LAP, [*round_the_lap(0, driven), *round_the_lap(0, 320)])
    assert (run.outcome, len(run.paid), run.total) == (Outcome.GOAL, driven + 1 + 314, pytest.approx(2))


@pytest.mark.parametrize("size", [0.03, 1, 30])
@pytest.mark.parametrize(("jump", "outcome"), [(0.095, Outcome.GOAL), (0.4, Outcome.OFF_ROUTE)])
def test_a_respawn_farther_on_earns_nothing_and_counts_as_skipped(size, jump, outcome):
    line = along(circle(50 * size, 0.8), size * 80 * np.pi / 1000)
    run = Run(line, [*line[:201], *line[200 + int(1000 * jump) :]])
    assert (run.outcome, run.paid[200]) == (outcome, pytest.approx(0, abs=1e-12))
    assert run.progress == pytest.approx(1 - jump, abs=0.01)


def test_a_car_may_speed_up_stop_and_go_on_as_fast_as_before():
    x = np.cumsum([0, 0, 0, 3, 8, 15, 25, 30, 0, 0, 0, 30, 30, 30, 30])
    assert Run([(0, 0), (200, 0)], np.column_stack([x, 0 * x])).total == pytest.approx(2)


@pytest.mark.parametrize("ending", ["ends_at", "limit"])
@pytest.mark.parametrize("landing", [(0, 0), (10, 70), (100, 0)])
def test_the_last_real_position_stands_if_the_env_resets_inside_its_last_step(ending, landing):
    run = Run(STRAIGHT, [*along([(0, 0), (60, 0)], 1), landing], env={ending: 61})
    assert run.outcome == (Outcome.ENV_ENDED if ending == "ends_at" else Outcome.TIME_LIMIT)
    assert run.total == pytest.approx(0.6)


@pytest.mark.parametrize(("x", "y", "total"), [(91, 0, 2), (89, 0, 0.89), (95, 6, -1 + 0.94)])
@pytest.mark.parametrize("by", ["key", "function"])
def test_the_envs_own_success_is_the_goal_after_nine_tenths_on_route(x, y, total, by):
    class Arriving(Puppet):
        def step(self, action):
            *step, _ = super().step(action)
            return *step, {"is_success": self.steps == x}

    arrived = {"arrived": lambda env: env.steps == x} if by == "function" else {}
    env = RouteReward(Arriving(ends_at=x), Waypoints(STRAIGHT, where, **arrived))
    env.reset()
    assert sum(env.step((i, y * (i == x)))[1] for i in range(1, x + 1)) == pytest.approx(total)


@pytest.mark.parametrize(
    ("points", "width", "inside", "outside"),
    [
        (STRAIGHT, 16, (7.9, -7.9), (8.1, -8.1)),
        (STRAIGHT, [2, 6], (1.9, -1.9), (2.1, -2.1)),
        (np.column_stack([STRAIGHT, [8, 8], [1, 3]]), None, (1.9, -7.9), (2.1, -8.1)),
        ([STRAIGHT, STRAIGHT + np.array([0, 5])], [8, 2], (3.9, 5.9), (-4.1, 6.1)),
    ],
)
def test_the_edges_stand_in_for_the_limit(points, width, inside, outside):
    for y in inside + outside:
        run = Run(points, [(0, 0), (50, y)], source={"width": width})
        assert run.outcome == (Outcome.RUNNING if y in inside else Outcome.OFF_ROUTE)


def test_settings_that_a_user_gives_are_kept(monkeypatch):
    def ends(route, y, width=None, **settings):
        return Run(route, [(0, 0), (1, y)], source={"width": width}, **settings).outcome == Outcome.OFF_ROUTE

    model = STRAIGHT / 25
    assert [ends(model, 1.5), ends(model, 1.5, max_distance=5), ends(STRAIGHT, 3, 2, max_distance=4)] == [1, 0, 0]
    assert Run(model, [(0, 0), (3.1, 0)]).outcome == Outcome.RUNNING
    assert Run(model, [(0, 0), (3.1, 0)], goal_tolerance=1).outcome == Outcome.GOAL
    monkeypatch.setattr(OffRouteMetric, "MAX_DISTANCE_TO_ROUTE_PATH", 2.0)
    assert [ends(STRAIGHT, 1.9), ends(STRAIGHT, 2.1), ends(model, 1.5), ends(STRAIGHT, 3, max_distance=4)] == [
        0,
        1,
        0,
        0,
    ]
    monkeypatch.setattr(OffRouteMetric, "MAX_RELATIVE_DISTANCE_TO_OFF_ROUTE_PATH", 0.5)
    assert Run(STRAIGHT, [(0, 0), (50, 1)], [[(50, 0), (50, 60)]]).outcome == Outcome.OFF_ROUTE


def test_a_model_track_looks_to_the_agent_like_a_larger_one():
    def seen(size):
        env = RouteObservation(RouteReward(Puppet((size, 0)), Waypoints(circle(size), where)))
        env.reset()
        return env.step(circle(1.02 * size)[10])[0]["route"]

    np.testing.assert_allclose(seen(1), seen(10), atol=1e-3)


def test_the_room_in_the_observation_is_to_the_edges():
    env = RouteObservation(RouteReward(Puppet((0, 1)), Waypoints(np.column_stack([STRAIGHT, [8, 8], [3, 3]]), where)))
    np.testing.assert_allclose(env.reset()[0]["route"][16:18], [0.2, 0.9])


def test_a_model_track_in_a_simulators_own_state_is_scaled_too():
    line = circle(1, 0.9)
    paths = Paths.from_polylines([line])
    env = RouteReward(Puppet(line[0]), lambda env: SimulatorState.from_positions(where(env), line, paths))
    env.reset()
    assert env.step((0.5, 0))[4]["outcome"] == Outcome.OFF_ROUTE


def with_stop(line, at, spread, count, walk=False):
    noise = np.random.default_rng(count).normal(0, spread, (count, 2))
    return np.concatenate([line[: at + 1], line[at] + (noise.cumsum(axis=0) if walk else noise), line[at + 1 :]])


UNTIDY = {
    "a stop": with_stop(BEND, 50, 0.02, 600),
    "a short stop": with_stop(BEND, 50, 0.05, 4),
    "a stop by GPS": with_stop(BEND, 50, 0.4, 300),
    "a drifting stop": with_stop(BEND, 50, 0.02, 500, walk=True),
    "stops at both ends": with_stop(with_stop(BEND, len(BEND) - 1, 0.03, 200), 0, 0.03, 100),
    "noise on dense points": along(BEND, 0.02) + np.random.default_rng(0).normal(0, 0.02, (len(along(BEND, 0.02)), 2)),
    "a step back": np.concatenate([BEND[:50], BEND[48:]]),
    "two points swapped": BEND[[*range(50), 51, 50, *range(52, len(BEND))]],
    "overlapping pieces": np.concatenate([BEND[:50], BEND[38:90], BEND[85:]]),
    "pieces side by side": np.concatenate([BEND[:50], BEND[38:] * 1.01]),
    "a repeated piece": np.concatenate([BEND[:130], BEND[10:]]),
    "all of it twice": np.concatenate([BEND, BEND]),
}


@pytest.mark.parametrize("points", UNTIDY.values(), ids=UNTIDY)
@pytest.mark.parametrize("size", [0.05, 1])
def test_an_untidy_route_gives_the_clean_routes_result(points, size):
    clean, untidy = (Run(route * size, BEND * size) for route in (BEND, points))
    assert untidy.outcome == Outcome.GOAL
    steps = min(len(clean.paid), len(untidy.paid)) - 1
    assert steps >= len(clean.paid) - 3
    np.testing.assert_allclose(untidy.paid.cumsum()[:steps], clean.paid.cumsum()[:steps], atol=0.015)


@pytest.mark.parametrize(
    ("points", "more", "message"),
    [
        (np.insert(BEND, 70, (500, 500), axis=0), {}, "stray point.*point 70"),
        (np.insert(BEND, 70, [BEND[70] + 9, BEND[71] + 9], axis=0), {}, "stray point.*point 70"),
        (np.insert(BEND, 70, BEND[120], axis=0), {}, "stray point.*point 70"),
        (np.insert(BEND + 4e5, 0, (0, 0), axis=0), {}, "stray point.*point 0"),
        (np.concatenate([BEND, [(60, 90)]]), {}, f"stray point.*point {len(BEND)}"),
        (np.concatenate([BEND[:51], BEND[49:30:-1], BEND[30:]]), {}, "folds back at point 50"),
        ([(0, 0), (50, 0), (38, 0), (100, 0)], {}, "folds back at point 1"),
        ([(0, 0), (40, 0), (50, 3000), (60, 0), (100, 0)], {}, "stray point.*point 2"),
        (np.concatenate([BEND, BEND[-2:-14:-1]]), {}, f"folds back at point {len(BEND) - 1}"),
        (BEND / 1e5 + (11.57, 48.14), {}, "degrees.*point 0"),
        (BEND / 1e3 + (37.4, -122.1), {}, "degrees"),
        (STRAIGHT, {"laps": 2}, "laps needs a circuit"),
        (LAP, {"laps": 0}, "laps must be a whole number"),
        (STRAIGHT, {"width": -1}, "width must be finite and above 0"),
        (STRAIGHT, {"width": [1, 2, 3]}, "one for each of the 2 points"),
        (np.column_stack([STRAIGHT, [1, 1], [1, -1]]), {}, "edges.*point 1"),
        (np.column_stack([STRAIGHT, [1, 1], [1, 1]]), {"width": 2}, "leave out width"),
        (np.ones((3, 5)), {}, "must have shape"),
    ],
)
def test_what_cannot_be_mended_is_named(points, more, message):
    with pytest.raises(ValueError, match=message):
        Route.from_points(points, **more)


def test_points_and_positions_may_be_objects_with_x_and_y():
    def point(xy):
        return SimpleNamespace(x=xy[0], y=xy[1])

    lanes = [[point((0, y)), point((100, y))] for y in (0, 4)]
    for route in (lanes, lanes[0]):
        env = RouteReward(Puppet(), Waypoints(route, lambda env: point(where(env))))
        env.reset()
        assert env.step((25, 0))[1] == 0.25


@pytest.mark.parametrize("name", ["Norisring", "Spielberg", "Suzuka"])
def test_a_racing_line_is_one_lap_from_any_start_and_a_metre_off_the_tarmac_is_not(tracks, name):
    track, line = (np.loadtxt(tracks / f"{name}{kind}.csv", delimiter=",") for kind in ("", "_raceline"))
    route, starts = Route.from_points(track), np.arange(len(line))
    memory, steps = reward.init(route, line), np.zeros(len(line), int)
    for step in range(1, len(line) + 2):
        steps += memory.outcome == 0
        memory, result = reward.step(route, memory, line[(starts + step) % len(line)])
    assert (result.outcome == Outcome.GOAL).all()
    assert abs(steps - len(line)).max() <= 1

    centre = shapely.LinearRing(track[:, :2])
    ahead = np.roll(track[:, :2], -1, axis=0) - np.roll(track[:, :2], 1, axis=0)
    left = ahead[:, ::-1] * [-1, 1] / np.hypot(*ahead.T)[:, None]
    for edge in (track[:, 3:] + 1, -track[:, 2:3] - 1):
        run = Run(track, [track[0, :2], *(track[:, :2] + edge * left)[1:]])
        assert (run.outcome, run.total) == (Outcome.OFF_ROUTE, -1)
    assert route.length == pytest.approx(centre.length)


def test_a_routes_paths_are_its_lanes_and_branches():
    lanes, branches = [STRAIGHT + 5e6, STRAIGHT + 5e6 + (0, 4)], [BEND + 5e6, [(5e6, 5e6), (5e6, 5e6 - 9)]]
    paths = Route.from_points(lanes, off_route=branches).paths
    for on_route, given in ((True, lanes), (False, branches)):
        assert [line[-1, 2] for line in paths.polylines(on_route)] == pytest.approx(list(map(length, given)))


@pytest.mark.parametrize("before", [1.1, 2, 3, 4, 6])
def test_a_start_just_before_the_goal_can_win(before):
    run = Run(STRAIGHT, along([(100 - before, 0), (100, 0)], 0.2))
    assert (run.outcome, run.total) == (Outcome.GOAL, pytest.approx(2))


def test_one_corner_leaves_a_car_sized_route_its_metre_of_goal_tolerance():
    corner = [(0, 0), (20, 0), (20, 20)]
    run = Run(corner, along(corner, 1))
    assert (run.outcome, len(run.paid)) == (Outcome.GOAL, 39)


@pytest.mark.parametrize("width", [None, 8])
@pytest.mark.parametrize("branch", [0, 300])
def test_either_branch_of_an_eight_that_begins_at_its_crossing_is_a_lap(width, branch):
    lap = eight(100)
    run = Run(lap, along(np.concatenate([lap[branch:], lap[1 : branch + 5]]), 1), source={"width": width})
    assert (run.outcome, len(run.paid)) == (Outcome.GOAL, pytest.approx(length(lap), abs=2))


@pytest.mark.parametrize("width", [None, 8])
@pytest.mark.parametrize("end", [[(100, 1.5)], [(100, -3)], [(101, 3)], [(99, 2)], [(100.5, 1), (100, 2)]])
def test_a_last_point_just_aside_is_reached_by_driving_past_it_or_to_it(width, end):
    points = [*along(STRAIGHT, 5), *end]
    past, to = (Run(points, along(line, 0.5), source={"width": width}) for line in (STRAIGHT * 1.2, points))
    assert past.outcome == to.outcome == Outcome.GOAL
    assert len(past.paid) * 0.5 == pytest.approx(end[-1][0], abs=1.5)


def test_a_last_leg_that_is_longer_than_the_limit_has_to_be_driven():
    assert Run([*STRAIGHT, (100, 6)], along(STRAIGHT * 1.2, 0.5)).outcome == Outcome.OFF_ROUTE


def noisy_bend(spacing, noise, seed):
    line = along(circle(200, 0.25), spacing)
    return line + np.random.default_rng(seed).normal(0, noise, line.shape)


@pytest.mark.parametrize("seed", range(5))
def test_noise_as_large_as_the_spacing_is_cleaned_or_named(seed):
    for spacing, noise in ((0.2, 1), (0.5, 0.5), (3, 1)):
        assert Run(noisy_bend(spacing, noise, seed), along(circle(200, 0.26), 2)).outcome == Outcome.GOAL
    for spacing, noise in ((1, 2), (3, 2)):
        with pytest.raises(ValueError, match="noise about as large as the spacing"):
            Route.from_points(noisy_bend(spacing, noise, seed))


@pytest.mark.parametrize(("size", "outcome"), [(1, Outcome.GOAL), (3, Outcome.GOAL), (9, Outcome.OFF_ROUTE)])
def test_a_zigzag_may_be_driven_straight_only_if_it_is_finer_than_the_limit(size, outcome):
    zigzag = size * np.array([(i, i % 2) for i in range(41)], float)
    assert Run(zigzag, along(zigzag, 0.5)).outcome == Outcome.GOAL
    assert (
        Run(zigzag, along([*zigzag[:1], (size / 2, size / 2), (39.5 * size, size / 2), zigzag[-1]], 0.5)).outcome
        == outcome
    )


@pytest.mark.parametrize("start", [0, 5, 20])
@pytest.mark.parametrize("far_end", [[(100, 0)], [(100, 0), (130, 20), (130, -20), (100, 0)]], ids=["line", "loop"])
def test_a_route_that_comes_back_along_its_beginning_ends_at_its_last_point(start, far_end):
    points = [(0, 0), *far_end, (0, 0)]
    run = Run(points, along([(start, 0), *points[1:]], 1))
    assert (run.outcome, len(run.paid)) == (Outcome.GOAL, np.ceil(length(points) - start - 1))
    assert (Route.from_points(points).closed, Route.from_points(points, laps=2).closed) == (False, True)
