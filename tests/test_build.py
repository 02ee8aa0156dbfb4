"""Scenarios made in code."""

import numpy as np
import pytest
from helpers import commonroad_xml

import routegym
from routegym.scenarios import Kind, Lane, Recording, Task, Track, build, load, write_pack

ROAD = [Lane([(0, 0), (100, 0)], successors=[1]), Lane([(100, 0), (200, 0)])]
DRIVE = Track("mine", [0, 10], [(10, 0), (150, 0)])
WALKER = Track("walker", [0, 10], [(50, 9), (60, 9)], size=(0.5, 0.5), kind=Kind.PEDESTRIAN)


@pytest.mark.slow
def test_plain_lists_make_scenarios_that_keep_their_kinds_in_a_pack(tmp_path):
    task = Task("errand", 0, (30, 0, 0, 5), 40, goal_areas=[[(170, -1), (174, -1), (172, 1)]])
    recording = Recording("street", lanes=ROAD, tracks=[DRIVE, WALKER])
    write_pack([build(recording), build(recording._replace(tracks=[WALKER], tasks=[task]))], tmp_path / "a.pack")
    driven, planned = load(tmp_path / "a.pack")
    assert (driven.name, planned.name, planned.time_limit) == ("street/mine", "street/errand", 400)
    np.testing.assert_allclose(driven.log[50] + (*driven.origin, 0, 0), (80, 0, 0, 14), atol=1e-4)
    others = driven.others(20)
    assert (others.kind.tolist(), others.id.tolist(), others.velocity.tolist()) == ([Kind.PEDESTRIAN], [1], [[1, 0]])
    assert routegym.evaluate("expert", [driven, planned]).success_rate == 1


@pytest.mark.parametrize(
    ("written", "kind"),
    [("truck", Kind.VEHICLE), ("pedestrian", Kind.PEDESTRIAN), ("bicycle", Kind.CYCLIST), ("unknown", Kind.UNKNOWN)],
)
def test_a_file_gives_the_kinds_of_its_road_users(tmp_path, written, kind):
    (tmp_path / "a.xml").write_text(commonroad_xml().replace("<type>car", f"<type>{written}"), "utf-8")
    assert load(tmp_path / "a.xml")[0].others(0).kind.tolist() == [kind]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lanes": []}, "street: the map has no lanes"),
        ({"lanes": [[(0, 0), (9, 0)]]}, r"lanes\[0\] must be a Lane"),
        ({"lanes": [Lane([(0, 0), (9, np.nan)])]}, r"lanes\[0\].centre is not finite"),
        ({"lanes": [Lane([(0, 0), (9, 0)], -1)]}, "half_width"),
        ({"lanes": [Lane([(0, 0), (9, 0)], successors=[3])]}, r"lanes\[0\].successors must be an index below 1"),
        ({"tracks": [DRIVE._replace(times=[0])]}, r"tracks\[0\].times must have shape \(2,\)"),
        ({"tracks": [DRIVE._replace(times=None)]}, "needs times"),
        ({"tracks": [DRIVE._replace(yaw=[0, 0, 0])]}, r"tracks\[0\].yaw"),
        ({"tracks": [DRIVE._replace(xy=[(10, 30), (150, 30)])]}, "street/mine: off the map"),
        ({"tasks": [4]}, r"tasks\[0\] must be an index"),
        ({"tasks": [Task("a", 0, (1, 2), 9)]}, r"tasks\[0\].pose"),
    ],
)
def test_a_malformed_part_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(Recording("street", lanes=ROAD, tracks=[DRIVE])._replace(**change))
