import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import shapely
from driving import is_off_road

import routegym
from routegym.scenarios import load
from routegym.wrappers import Outcome


@pytest.fixture
def folder(tmp_path):
    """A scene laid out as in the download: the recording car, a parked car, and one that is off the map."""
    place = tmp_path / "val" / "abc"
    place.mkdir(parents=True)
    rows = [
        {"scenario_id": "abc", "track_id": name, "object_type": "vehicle", "timestep": step, "heading": 0.0}
        | {"position_x": 1010 + speed * step / 10, "position_y": y, "velocity_x": speed, "velocity_y": 0.0}
        for name, y, speed in (("AV", 0.0, 10.0), ("7", -5.0, 0.0), ("8", 40.0, 10.0))
        for step in range(50)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), place / "scenario_abc.parquet")
    left, right = ([{"x": x, "y": y, "z": 0} for x in xs] for y, xs in ((2, (1000, 1100)), (-2, (1000, 1010, 1100))))
    lane = {
        "id": 1,
        "lane_type": "VEHICLE",
        "left_lane_boundary": left,
        "right_lane_boundary": right,
        "successors": [99],
    }
    (place / "log_map_archive_abc.json").write_text(json.dumps({"lane_segments": {"1": lane}}))
    return place


def test_nested_folders_give_the_recording_car_or_a_reason_for_each_vehicle(folder):
    (scenario,) = load(folder.parent.parent)
    assert (scenario.name, np.diff(scenario.span).item()) == ("abc/AV", pytest.approx(49))
    np.testing.assert_allclose(scenario.on_route[0][:, 1] + scenario.origin[1], 0, atol=1e-6)
    reasons = [(source, reason.split(":")[0]) for source, reason in load(folder, "recorded").skipped]
    assert reasons == [("abc/7", "parked"), ("abc/8", "off the map")]


def test_the_recording_car_is_placed_by_its_centre_and_not_its_rear_axle(folder):
    (scenario,) = load(folder)
    np.testing.assert_allclose(scenario.log[0, :2] + scenario.origin, (1011.4, 0), atol=1e-4)
    np.testing.assert_allclose(scenario.others(0).xy + scenario.origin, [(1010, -5), (1010, 40)], atol=1e-4)


def test_a_parked_recording_car_leaves_the_other_vehicles_to_drive(folder):
    file = folder / "scenario_abc.parquet"
    rows = pyarrow.parquet.read_table(file).to_pylist()
    swapped = [row | {"track_id": {"AV": "7", "7": "AV"}.get(row["track_id"], "8")} for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(swapped), file)
    scenarios = load(folder)
    assert [s.name for s in scenarios] == ["abc/7"]
    assert [source for source, _ in scenarios.skipped] == ["abc/AV", "abc/8"]


@pytest.mark.slow
def test_the_road_of_a_real_scene_is_its_drivable_area(av2):
    rng = np.random.default_rng(0)
    for file in sorted(av2.glob("*/*.json")):
        areas = json.loads(file.read_text())["drivable_areas"].values()
        road = shapely.union_all([shapely.Polygon([(p["x"], p["y"]) for p in a["area_boundary"]]) for a in areas])
        scenario = load(file.parent)[0]
        xy = rng.uniform(*np.reshape(road.bounds, (2, 2)), (6000, 2))
        depth = shapely.distance(road.boundary, shapely.points(xy)) * np.where(shapely.contains_xy(road, *xy.T), 1, -1)
        kerb = shapely.get_coordinates(road.boundary.interpolate(rng.random(300), normalized=True))
        inside, outside = xy[depth > 1.15], xy[depth < -1.3][:1500]  # between, it depends on the car's heading
        assert len(inside) > 200
        for points, expected in ((inside, False), (kerb, True), (outside, True)):
            poses = np.column_stack([points - scenario.origin, rng.uniform(-3, 3, len(points))])
            assert set(is_off_road(scenario, poses).tolist()) == {expected}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_resaved_map_gives_the_same_scenario(folder, encoding):
    (clean,), file = load(folder), folder / "log_map_archive_abc.json"
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2, sort_keys=True), encoding, newline="\r\n")
    np.testing.assert_array_equal(load(folder)[0].on_route, clean.on_route)


@pytest.mark.parametrize(
    ("pattern", "change", "cause"),
    [
        ("*.json", lambda file: file.unlink(), "map is missing"),
        ("*.json", lambda file: file.write_bytes(file.read_bytes()[:99]), "map is damaged or cut off"),
        ("*.json", lambda file: file.write_text("{}"), "not an Argoverse 2 map"),
        ("*.json", lambda file: file.write_text("[" * 10**5), "map is damaged"),
        ("*.parquet", lambda file: file.write_bytes(file.read_bytes()[:999]), "cut-off"),
        ("*.parquet", lambda file: pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), file), "no column"),
    ],
)
def test_a_bad_scene_is_named(folder, pattern, change, cause):
    change(next(folder.glob(pattern)))
    with pytest.raises(ValueError, match=f"scenario_abc.parquet: .*{cause}"):
        load(folder / "scenario_abc.parquet")


@pytest.mark.slow
def test_real_drives_reach_their_goal(av2):
    scenarios = load(av2, "recorded")
    reached = {e.scenario: e.outcome == Outcome.GOAL for e in routegym.evaluate("log", scenarios).episodes}
    assert [goal for name, goal in reached.items() if name.endswith("/AV")] == [True] * 3
    unexplained = [reason for _, reason in scenarios.skipped if not reason.startswith(("parked", "off the map"))]
    assert sum(reached.values()) - 3 >= 0.9 * (len(reached) - 3 + len(unexplained)) > 10
