from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from helpers import commonroad_xml
from shapely import affinity

import routegym
from routegym.scenarios import load
from routegym.wrappers import Outcome

XML = commonroad_xml()


def saved(tmp_path, content, name="a.xml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def test_a_planning_problem_gets_a_log_along_its_route(tmp_path):
    (scenario,) = load(saved(tmp_path, XML))
    np.testing.assert_allclose(scenario.log[[0, -1], :2] + scenario.origin, [(10, 1.75), (70, 1.75)], atol=2.01)
    assert len(scenario.log) < scenario.time_limit
    others = scenario.others(5)
    np.testing.assert_allclose([*(others.xy + scenario.origin), *others.size], [(25, 5.25), (4, 1.8)], atol=1e-5)


def test_recorded_vehicles_become_scenarios_without_meeting_themselves(tmp_path):
    scenarios = load(saved(tmp_path, commonroad_xml(cars=3)), ego="recorded")
    assert [(s.name, len(s.others(0).xy)) for s in scenarios] == [("a/10", 2), ("a/11", 2), ("a/12", 2)]


def test_a_goal_that_is_only_a_time_means_follow_the_lane(tmp_path):
    text = XML[: XML.index("<goalState>")] + "<goalState>" + XML[XML.index("<time><intervalStart>") :]
    np.testing.assert_allclose(np.diff(load(saved(tmp_path, text))[0].span), 80, atol=2)  # 8 s at 10 m/s


def test_a_file_with_no_task_falls_back_to_its_vehicles(tmp_path):
    assert [s.name for s in load(saved(tmp_path, XML[: XML.index("<planningP")] + "</commonRoad>"))] == ["a/10"]


@pytest.mark.slow
def test_a_concave_obstacle_blocks_only_its_outline(tmp_path):
    corners = [(0, -1), (100, -1), (100, 30), (99, 30), (99, -0.5), (0, -0.5)]
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in corners)
    start = "<position><point><x>0</x><y>0</y></point></position><time><exact>0</exact></time>"
    wall = f"<shape><polygon>{points}</polygon></shape><initialState>{start}</initialState>"
    wall = f"<staticObstacle>{wall}</staticObstacle>"
    scenarios = load(saved(tmp_path, XML.replace("<planningP", wall + "<planningP")))
    assert len(scenarios[0].others(0).xy) == 7
    assert routegym.evaluate("log", scenarios).success_rate == 1


@pytest.mark.parametrize(
    "content",
    [
        XML.replace("\n", "\r\n"),
        XML.encode("utf-8-sig"),
        XML.replace("UTF-8", "UTF-16").encode("utf-16"),
        XML.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        XML.replace("<x>", "<x>\n  ").replace("<type>", "<!-- note --><type> "),
        XML.replace("<commonRoad ", '<!DOCTYPE commonRoad><commonRoad xmlns="urn:example" '),
    ],
    ids=["crlf", "bom", "utf-16", "latin-1", "spaced", "namespace"],
)
@pytest.mark.parametrize("ego", ["default", "recorded"])
def test_a_resaved_file_gives_the_same_scenario(tmp_path, content, ego):
    (clean,), (other,) = load(saved(tmp_path, XML), ego), load(saved(tmp_path, content, "B.XML"), ego)
    np.testing.assert_array_equal(other.log, clean.log)
    np.testing.assert_array_equal(other.scene.traffic, clean.scene.traffic)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (XML[:900], "cut off"),
        ("", "not well-formed"),
        ("<svg/>", "not a CommonRoad"),
        ('<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><commonRoad>&y;</commonRoad>', "entities"),
        (XML.replace("150.0", "1,5"), "not a finite number: '1,5'"),
        (XML.replace("150.0", "nan"), "not a finite number"),
        (XML.replace("leftBound", "other"), "has no <leftBound>"),
        (XML.replace('"0.1"', '"0"'), "timeStepSize"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_and_spares_the_rest_of_its_folder(tmp_path, content, cause):
    with pytest.raises(ValueError, match=f"bad.xml: .*{cause}"):
        load(saved(tmp_path, content, "bad.xml"))
    saved(tmp_path, XML)
    scenarios = load(tmp_path)
    assert (len(scenarios), [source for source, _ in scenarios.skipped]) == (1, [str(tmp_path / "bad.xml")])


@pytest.mark.parametrize(("old", "new"), [("150.0", "1e12"), ("<exact>30<", "<exact>1e12<"), ("<x>50.0<", "<x>1e30<")])
def test_input_past_a_limit_is_refused(tmp_path, old, new):
    scenarios = load(saved(tmp_path, XML.replace(old, new)))
    assert (len(scenarios), "limit" in scenarios.skipped[0].reason) == (0, True)


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="no scenario file"):
        load(tmp_path)
    with pytest.raises(ValueError, match="ego"):
        load(tmp_path, ego="all")
    with saved(tmp_path, "").open("wb") as file:
        file.truncate(100_000_001)
    with pytest.raises(ValueError, match="limit of 100 MB"):
        load(tmp_path / "a.xml")


@pytest.mark.slow
def test_nearly_all_recorded_drives_reach_their_goal(recorded):
    episodes = routegym.evaluate("log", recorded).episodes
    reached = sum(e.outcome == Outcome.GOAL and e.route_progress == 1 for e in episodes)
    assert reached >= max(510, 0.95 * len(episodes))


@pytest.mark.slow
def test_every_real_file_gives_an_episode_or_a_reason(commonroad):
    scenarios = load(commonroad)
    names = [s.name for s in scenarios] + [source for source, _ in scenarios.skipped]
    assert {name.split("/")[0] for name in names} == {file.stem for file in commonroad.glob("*.xml")}
    assert len(scenarios) >= 50
    outcomes = [episode.outcome for episode in routegym.evaluate("log", scenarios).episodes]
    assert outcomes.count(Outcome.GOAL) >= 48
    assert set(outcomes) <= {Outcome.GOAL, Outcome.COLLISION}


@pytest.mark.slow
def test_a_real_task_ends_in_its_files_goal_region_and_has_its_files_time(commonroad):
    checked = 0
    for file in sorted(commonroad.glob("*.xml")):
        root = ElementTree.parse(file).getroot()
        problems = {f"task-{problem.get('id')}": problem for problem in root.findall("planningProblem")}
        for scenario in load(file) if problems else ():
            problem = problems[scenario.name.split("/")[1]]
            end = max((float(time.text) for time in problem.findall("goalState/time/*")), default=0)
            steps = end - float(problem.findtext("initialState/time/exact"))
            assert scenario.time_limit >= steps * float(root.get("timeStepSize")) * 10 - 1e-6
            if regions := [region(root, shape) for shape in problem.findall("goalState/position/*")]:
                assert shapely.distance(regions, shapely.Point(scenario.log[-1, :2] + scenario.origin)).min() < 0.4
                checked += 1
    assert checked > 25


def region(root, shape):
    def points(element):
        return [(float(point.findtext("x")), float(point.findtext("y"))) for point in element if point.findtext("x")]

    if shape.tag == "lanelet":
        lanelet = root.find(f"lanelet[@id='{shape.get('ref')}']")
        return shapely.Polygon(points(lanelet.find("leftBound")) + points(lanelet.find("rightBound"))[::-1])
    if shape.tag == "polygon":
        return shapely.Polygon(points(shape))
    (centre,) = points(shape)
    if shape.tag == "circle":
        return shapely.Point(centre).buffer(float(shape.findtext("radius")))
    length, width, yaw = (float(shape.findtext(name)) for name in ("length", "width", "orientation"))
    upright = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(upright, yaw, use_radians=True), *centre)


def test_a_split_keeps_each_map_on_one_side(recorded):
    train, test = recorded.split(0.25, seed=1)
    maps = [{"_".join(s.name.split("_")[:2]) for s in side} for side in (train, test)]
    assert not maps[0] & maps[1]
    assert len(train) + len(test) == len(recorded)
    assert len(test) / len(recorded) == pytest.approx(0.25, abs=0.06)
