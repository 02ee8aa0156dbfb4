"""A split keeps each place on one side."""

import dataclasses
import itertools

import numpy as np
import pytest
from helpers import along, car, lane, scene
from scipy.spatial import cKDTree

from routegym.scenarios import ScenarioSet, load, write_pack
from routegym.scenarios.places import Footprint, footprint, unseen
from routegym.scenarios.shares import nearest_share


def drive(recording, road, place=""):
    """A scenario along the first 30 m of a lane through the points `road`, named after its recording."""
    (scenario,) = scene([lane(*road)], car(along(road, 1)[5:35]))
    renamed = dataclasses.replace(scenario.scene, recording=recording, place=place)
    return dataclasses.replace(scenario, name=recording, scene=renamed)


def east(y):
    return [(0, y), (200, y)]


def winding(start, end, spacing):
    x = np.arange(start, end, spacing)
    return np.column_stack([x, 40 * np.sin(x / 70)]) + np.array([7000.3, -5000.8])


def groups(scenarios):
    """The names that no split parts."""
    splits = itertools.product((0.1, 0.5), range(20))
    tested = [{scenario.name for scenario in scenarios.split(share, seed)[1]} for share, seed in splits]
    together = {}
    for scenario in scenarios:
        together.setdefault(tuple(scenario.name in test for test in tested), set()).add(scenario.name)
    return sorted(map(sorted, together.values()))


@pytest.fixture(params=["in memory", "packed"])
def made(request, tmp_path):
    def make(*scenarios):
        write_pack(scenarios, tmp_path / "a.pack")
        return ScenarioSet(scenarios) if request.param == "in memory" else load(tmp_path / "a.pack")

    return make


def test_a_town_stays_together_by_its_name_or_by_the_names_of_its_maps(made):
    scenarios = made(
        drive("DEU_Flensburg-10", east(0)),
        drive("DEU_Flensburg-97", east(100)),
        drive("renamed", east(200), place="DEU_Flensburg"),
        drive("DEU_Lohmar-10", east(300)),
        drive("a", east(400), place="austin"),
        drive("b", east(500), place="austin"),
    )
    assert groups(scenarios) == [["DEU_Flensburg-10", "DEU_Flensburg-97", "renamed"], ["DEU_Lohmar-10"], ["a", "b"]]


def test_a_road_stays_together_however_it_is_named_cropped_and_sampled(made):
    scenarios = made(
        drive("a", winding(0, 300, 0.5)),
        drive("c", winding(400, 700, 3), place="elsewhere"),
        drive("b", winding(200, 500, 2) + 0.05),  # which joins the other two
        drive("crosses", [(7100, -5100), (7100, -4900)]),
        drive("beside", winding(0, 300, 1) + np.array([0, 20])),
    )
    assert groups(scenarios) == [["a", "b", "c"], ["beside"], ["crosses"]]


@pytest.mark.parametrize("axes", [[0, 1], [1, 0]])
def test_lanes_along_an_axis_join_maps_only_where_they_are_half_of_one(made, axes):
    def road(name, *points):
        return drive(name, np.array(points)[:, axes])

    # The first two have 100 m in common, of 600 m and 400 m.
    left = road("left", (-200, 1.75), (100, 1.75), (100, 301.75))
    right = road("right", (0, 1.75), (200, 1.75), (200, -198.25))
    crop, renamed = road("crop", (-200, 1.75), (-50, 1.75)), road("renamed", (0, 1.75), (200, 1.75), (200, -198.25))
    scenarios = made(crop, left, right, renamed)
    assert groups(scenarios) == [["crop", "left"], ["renamed", "right"]]
    assert [scenario.name for scenario in unseen(scenarios, footprint(ScenarioSet([left])))] == ["right", "renamed"]
    assert len(unseen(ScenarioSet([crop]), footprint(ScenarioSet([left])))) == 0


def test_a_set_of_one_place_cannot_be_split():
    with pytest.raises(ValueError, match="at least 2 places, and this set has 1"):
        ScenarioSet([drive("a", east(0)), drive("b", east(0))]).split()


def test_generated_scenarios_are_each_a_place_and_split_as_in_earlier_releases(generated):
    assert len(groups(generated)) == len(generated)
    _, test = generated.split(0.25, seed=1)
    assert [int(scenario.scene.recording.split("-")[-1]) for scenario in test] == [8, 9, 11, 21, 22, 23, 26]


def test_the_share_is_as_near_as_any_choice_of_places_allows():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sizes, share = rng.integers(1, 60, rng.integers(2, 8)), rng.random()
        choices = (choice for count in range(1, len(sizes)) for choice in itertools.combinations(sizes, count))
        least_miss = min(abs(sum(choice) - share * sizes.sum()) for choice in choices)
        chosen = nearest_share(sizes, share)
        assert 0 < len(set(chosen)) == len(chosen) < len(sizes)
        assert abs(sizes[chosen].sum() - share * sizes.sum()) == least_miss


def test_what_was_trained_on_is_known_without_the_training_set():
    seen = footprint(ScenarioSet([drive("DEU_Flensburg-10", east(0)), drive("a", winding(0, 300, 1), "austin")]))
    scenarios = ScenarioSet(
        [
            drive("DEU_Flensburg-97", east(100)),
            drive("same town", east(200), "austin"),
            drive("same road", winding(100, 400, 2)),
            drive("new", east(300)),
        ]
    )
    assert [scenario.name for scenario in unseen(scenarios, seen)] == ["new"]

    recordings_alone = Footprint(seen.recordings, np.arange(0), np.arange(0))
    with_trained = scenarios + ScenarioSet([drive("a", winding(0, 300, 1), "austin")])
    assert [scenario.name for scenario in unseen(with_trained, recordings_alone)] == ["new"]


def test_no_real_test_episode_drives_along_a_lane_of_the_training_set(recorded):
    def posed(line):
        """Points every half metre, with their directions."""
        points = along(line, 0.5)
        step = np.diff(points, axis=0)
        return np.column_stack([points[:-1], 3 * step / np.linalg.norm(step, axis=1, keepdims=True)])

    drives = {scenario: posed(scenario.log[:, :2] + scenario.origin) for scenario in recorded}
    along_x_axis = {key: (abs(points[:, 1]) < 10) & (abs(points[:, 3]) < 0.3) for key, points in drives.items()}
    repeats = {}
    for road in {scenario.scene for scenario in recorded}:
        pieces = road.road.reshape(-1, 2, 3)[..., :2] + road.origin
        lanes = cKDTree(np.concat([posed(piece) for piece in pieces]))
        on_lanes = {key: lanes.query(points, distance_upper_bound=0.6)[0] < 0.6 for key, points in drives.items()}
        # Unrelated maps lie over each other near the origin: for a few car lengths, or for longer along the x axis.
        repeats[road] = {key for key, on in on_lanes.items() if 0.5 * (on & ~along_x_axis[key]).sum() > 25}
    assert sum(scenario.scene is not road for road in repeats for scenario in repeats[road]) > 100
    for seed in range(20):
        train, test = recorded.split(0.2, seed)
        assert not any(repeats[scenario.scene].intersection(test) for scenario in train)
        assert abs(len(test) - 0.2 * len(recorded)) <= 0.5
