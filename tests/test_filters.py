"""Choosing scenarios by duration, by turning and by whether the car can drive the log."""

import dataclasses
import weakref

import numpy as np
import pytest

import routegym
from routegym.scenarios import Lane, Recording, ScenarioSet, Track, build, filters, load, write_pack

STRAIGHT = np.array([(-50.0, 0), (500, 0)])


def scenario(name, xy, lane=STRAIGHT, others=(), yaw=np.nan):
    """A car that is at one of `xy` at each step."""
    own = Track(name, np.arange(len(xy)) / 10, xy, yaw)
    return build(Recording("hand", lanes=[Lane(lane)], tracks=[own, *others], tasks=[0]))[0]


def straight(name, *phases, y=0.0, **more):
    """Along x, in phases of seconds, the speed at their start and that at their end."""
    speeds = np.concat([np.linspace(first, last, round(10 * seconds)) for seconds, first, last in phases])
    x = np.append(0, speeds.cumsum() / 10)
    return scenario(name, np.column_stack([x, y + 0 * x]), yaw=0.0, **more)


def winding(name, radius, speed, *turns, heading=0.0):
    """20 m straight on, arcs through these angles to the left, and 20 m straight on."""
    step = speed / 10
    run = np.zeros(round(20 / step))
    arcs = [np.full(count := round(abs(turn) * radius / step), turn / count) for turn in turns]
    yaw = heading + np.concat([run, *arcs, run]).cumsum()
    xy = step * np.column_stack([np.cos(yaw), np.sin(yaw)]).cumsum(axis=0)
    return scenario(name, xy, lane=xy)


def names(scenarios):
    return [each.name.removeprefix("hand/") for each in scenarios]


@pytest.fixture(scope="module")
def shapes():
    return ScenarioSet(
        [
            straight("2.3 s", (2.3, 10, 10)),
            straight("20 s", (20, 10, 10)),
            winding("left", 20, 5, np.pi / 2),  # 71 m in 14 s
            winding("right through west", 20, 5, -np.pi / 2, heading=-3),
            winding("S", 20, 5, 0.5, -1, 0.5),  # 80 m in 16 s
            winding("U", 20, 5, np.pi),  # 103 m in 20.5 s
        ]
    )


@pytest.fixture(scope="module")
def possible():
    standing = Track("parked", None, [(50, 2.1)], 0.0)  # 0.2 m clear
    early = Track("crossing", [0, 4], [(50, -10), (50, 30)])
    return [
        straight("fast", (5, 38, 38)),
        straight("firm stop", (2, 20, 20), (4, 20, 0), (3, 0, 0), (4, 0, 10)),  # 5 m/s²
        winding("tight", 6, 3, np.pi),
        winding("quick bend", 30, 14, 2),  # 6.5 m/s²
        straight("close pass", (10, 10, 10), others=[standing]),
        straight("after another", (10, 10, 10), others=[early]),
    ]


@pytest.fixture(scope="module")
def impossible():
    verge = -5 * np.sin(np.linspace(0, np.pi, 101)) ** 4
    return [
        straight("too fast", (8, 48, 48)),
        straight("too firm a stop", (2, 30, 30), (3, 30, 0), (1, 0, 0), (4, 0, 10)),  # 10 m/s²
        winding("too tight", 2.5, 2, np.pi),
        winding("too quick a bend", 30, 22, 2),  # 16 m/s²
        straight("backs up", (4, 8, 0), (2, 0, -3), (2, -3, 0), (4, 0, 8)),
        straight("scrapes", (10, 10, 10), others=[Track("parked", None, [(50, 1.7)], 0.0)]),
        straight("meets another", (10, 10, 10), others=[Track("crossing", [0, 8], [(50, -50), (50, 30)])]),
        straight("on the verge", (10, 10, 10), y=verge),
    ]


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        ({"max_seconds": 2.3}, ["2.3 s"]),
        ({"min_seconds": 20}, ["20 s", "U"]),
        ({"min_seconds": 2.4, "max_seconds": 15}, ["left", "right through west"]),
        ({"max_turn": 0.01}, ["2.3 s", "20 s"]),
        ({"min_turn": 0.95, "max_turn": 1.05}, ["S"]),
        ({"min_turn": 1.5, "max_turn": 1.6}, ["left", "right through west"]),
        ({"min_turn": 1.5, "min_seconds": 15, "max_seconds": np.inf}, ["U"]),
        ({"min_seconds": 60}, []),
    ],
)
def test_a_filter_keeps_what_meets_every_condition(shapes, conditions, kept):
    assert names(shapes.filter(**conditions)) == kept


def test_no_condition_keeps_everything_and_an_empty_set_stays_empty(shapes):
    assert names(shapes.filter()) == names(shapes)
    assert len(shapes[:0].filter(drivable=True)) == 0


def test_a_log_is_drivable_within_the_cars_limits_on_the_road_and_clear_of_others(possible, impossible):
    scenarios = ScenarioSet(impossible + possible)
    assert names(scenarios.filter(drivable=True)) == names(possible)
    assert names(scenarios.filter(drivable=False)) == names(impossible)


@pytest.mark.parametrize("step", [1, 50, 100])
@pytest.mark.parametrize("jump", [(4, 0), (2, 0), (0, 1.6)])
def test_a_log_that_jumps_is_not_drivable(step, jump):
    xy = np.arange(101)[:, None] * (1.0, 0) + (0, -0.8)
    xy[step:] += jump
    assert len(ScenarioSet([scenario("jumps", xy, yaw=0.0)]).filter(drivable=True)) == 0


@pytest.mark.parametrize(("speed", "yaw", "kept"), [(10, 1.2, 0), (10, -0.5, 0), (1, 1.2, 0), (10, 0.1, 1)])
def test_a_drivable_log_points_the_way_that_it_moves(speed, yaw, kept):
    xy = np.arange(101)[:, None] * (speed / 10, 0)
    assert len(ScenarioSet([scenario("slides", xy, yaw=yaw)]).filter(drivable=True)) == kept


def test_jitter_does_not_make_a_log_undrivable(possible):
    stop = possible[1]
    noise = np.random.default_rng(0).normal(0, [0.03, 0.03, 0, 0], stop.log.shape).astype(np.float32)
    assert len(ScenarioSet([dataclasses.replace(stop, log=stop.log + noise)]).filter(drivable=True)) == 1


@pytest.mark.slow
def test_the_simulated_car_keeps_to_drivable_logs_and_to_no_others(possible, impossible):
    episodes = routegym.evaluate("expert", possible + impossible, traffic="replay").episodes
    kept_to = [e.outcome.name == "GOAL" and not e.contact and e.mean_log_distance < 0.5 for e in episodes]
    assert kept_to == [True] * len(possible) + [False] * len(impossible), [
        (e.scenario, e.mean_log_distance) for e in episodes
    ]


def test_every_generated_log_is_drivable(generated):
    assert len(generated.filter(drivable=False)) == 0


def test_a_pack_is_filtered_one_scenario_at_a_time_and_stays_on_disk(generated, tmp_path, monkeypatch):
    write_pack([generated], tmp_path / "a.pack")
    expected = [each.name for each in generated if len(each.log) > 180]
    alive, most = weakref.WeakSet(), []

    def watched(each):
        alive.add(each)
        most.append(len(alive))
        return True

    monkeypatch.setattr(filters, "is_drivable", watched)
    kept = load(tmp_path / "a.pack").filter(min_seconds=18, drivable=True)
    assert max(most) <= 2 < len(expected) < len(generated)
    assert not kept.in_memory
    assert [each.name for each in kept] == expected


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"min_seconds": -1}, "min_seconds"),
        ({"max_turn": np.nan}, "max_turn"),
        ({"max_seconds": "long"}, "max_seconds must be a number of at least 0, or infinity"),
        ({"min_seconds": np.inf}, "min_seconds must be a finite number"),
        ({"min_seconds": 9, "max_seconds": 3}, r"min_seconds \(9\) must not be above max_seconds \(3\)"),
        ({"min_turn": 45}, "min_turn is in radians"),
        ({"drivable": "yes"}, "drivable must be True, False or None"),
    ],
)
def test_a_bad_condition_is_named(shapes, conditions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        shapes.filter(**conditions)
