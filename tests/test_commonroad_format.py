"""The rarer parts of the CommonRoad format."""

import numpy as np
import pytest
from driving import is_off_road, outcomes
from helpers import commonroad_xml

from routegym.scenarios import load
from routegym.wrappers import Outcome

XML = commonroad_xml()  # lanes east at y = 1.75 and 5.25, a car from (20, 5.25), a task from (10, 1.75) to x = 70
BOX = "<rectangle><length>4.0</length><width>1.8</width></rectangle>"
TRACTOR = (
    "<truckShape><truckDims><length>6</length><width>2.5</width><wheelbase>4</wheelbase>"
    "<distFromRearToRearAxle>1</distFromRearToRearAxle><cabinLength>2</cabinLength>"
    "<distFromRearAxleToHitch>0.5</distFromRearAxleToHitch></truckDims><originXShift>-2</originXShift></truckShape>"
)
TRAILER = "<length>12</length><width>2.4</width><wheelbase>8</wheelbase><distFromFrontToHitch>1</distFromFrontToHitch>"


@pytest.fixture
def read(tmp_path):
    def read(text, ego="default"):
        (tmp_path / "a.xml").write_text(text, "utf-8")
        return load(tmp_path / "a.xml", ego)

    return read


def added(*elements):
    return XML.replace("<planningP", "".join(elements) + "<planningP")


def points(*rows):
    return "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in rows)


def lanelet(number, xs, left, right, more=""):
    left, right = (points(*((x, y) for x in xs)) for y in (left, right))
    return f'<lanelet id="{number}"><leftBound>{left}</leftBound><rightBound>{right}</rightBound>{more}</lanelet>'


def boxes(scenario, step=0):
    others = scenario.others(step)
    return np.column_stack([others.xy + scenario.origin, others.yaw, others.size])


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (BOX.replace("</rect", "<originXShift>-1.4</originXShift></rect"), (21.4, 5.25, 0, 4, 1.8)),
        (f"<shapeGroup><shape>{BOX}</shape></shapeGroup>", (20, 5.25, 0, 4, 1.8)),
        ("<circle><radius>0.5</radius></circle>", (20, 5.25, 0, 1, 1)),
        (TRACTOR, (22, 5.25, 0, 6, 2.5)),
    ],
)
def test_a_shape_is_placed_by_its_own_origin(read, shape, expected):
    np.testing.assert_allclose(boxes(read(XML.replace(BOX, shape))[0]), [expected], atol=1e-5)


def test_a_semi_trailer_swings_about_its_hitch(read):
    parts = f"{TRACTOR}<trailerDims>{TRAILER}</trailerDims>"
    text = XML.replace(BOX, f"<semiTrailerTruckShape>{parts}</semiTrailerTruckShape>")
    (scenario,) = read(text.replace("</state>", "<hitchAngle><exact>-0.3</exact></hitchAngle></state>"))
    trailer = (25.5 - 5 * np.cos(0.3), 5.25 + 5 * np.sin(0.3), -0.3, 12, 2.4)
    np.testing.assert_allclose(boxes(scenario, 5), [(27, 5.25, 0, 6, 2.5), trailer], atol=1e-4)


def test_a_building_and_an_obstacle_that_is_placed_by_a_lanelet_are_there(read):
    building = f"<shape><polygon>{points((30, 10), (40, 10), (40, 14), (30, 14))}</polygon></shape>"
    somewhere = '<position><lanelet ref="2"/></position><time><exact>0</exact></time>'
    text = added(
        f'<environmentObstacle id="7"><type>building</type>{building}</environmentObstacle>',
        f'<staticObstacle id="8"><shape>{BOX}</shape><initialState>{somewhere}</initialState></staticObstacle>',
    )
    np.testing.assert_allclose(boxes(read(text)[0])[1:, [0, 1, 3, 4]], [(35, 12, 10, 4), (75, 5.25, 4, 1.8)], atol=1e-5)
    with pytest.raises(ValueError, match="names lanelet 99"):
        read(text.replace('<lanelet ref="2"', '<lanelet ref="99"'))


@pytest.mark.parametrize(
    ("use", "on_route"),
    [
        *((f"<laneletType>{kind}</laneletType>", False) for kind in ("shoulder", "border", "parking", "restricted")),
        ("<laneletType>urban</laneletType><laneletType>busLane</laneletType>", False),
        ("<userOneWay>train</userOneWay>", False),
        ("<userBidirectional>bicycle</userBidirectional>", False),
        ("<userOneWay>train</userOneWay><userOneWay>car</userOneWay>", True),
    ],
)
def test_only_a_lane_for_cars_is_route(read, use, on_route):
    (scenario,) = read(added(lanelet(3, (0, 150), 0, -3.5, use)))
    assert len(scenario.on_route) == 2 + on_route


@pytest.mark.slow
def test_two_way_lanelets_can_be_driven_against_the_order_of_their_points(read):
    both = "<userBidirectional>vehicle</userBidirectional>"
    road = lanelet(1, (150, 40), 0, 3.5, f'<successor ref="2"/>{both}') + lanelet(2, (40, 0), 0, 3.5, both)
    text = XML[: XML.index("<lanelet")] + road + XML[XML.index("<planningP") :]
    assert outcomes(*read(text)) == [Outcome.GOAL]
    assert "against" in read(text.replace(both, "")).skipped[0].reason


@pytest.mark.parametrize(
    "text",
    [
        added(lanelet(3, (0, 150), 0, -2, "<laneletType>sidewalk</laneletType>")),
        XML.replace("</rightBound>", "<lineMarking>curb</lineMarking></rightBound>", 1),
    ],
    ids=["pavement", "marking"],
)
@pytest.mark.slow
def test_a_car_centred_on_a_kerb_is_off_the_road_except_where_a_lane_crosses_it(read, text):
    driveway = (
        f"<leftBound>{points((102, 2), (102, -9))}</leftBound><rightBound>{points((98, 2), (98, -9))}</rightBound>"
    )
    (scenario,) = read(text.replace("<planningP", f'<lanelet id="4">{driveway}</lanelet><planningP'))
    poses = np.array([(50, 0, 0), (50, 0.9, 0), (100, 0, -np.pi / 2)]) - (*scenario.origin, 0)
    assert is_off_road(scenario, poses).tolist() == [True, False, False]


def test_a_track_is_there_between_its_states_however_far_apart(read):
    (scenario,) = read(XML.replace("<exact>30<", "<exact>130<"))
    assert {len(scenario.others(step).xy) for step in range(130)} == {1}


def test_a_protobuf_file_is_met_with_how_to_convert_it(tmp_path):
    (tmp_path / "ZAM_A-1.pb").write_bytes(b"\x0a\x00")
    with pytest.raises(ValueError, match=r"ZAM_A-1.pb: .*commonroad-io.*FileFormat.XML"):
        load(tmp_path / "ZAM_A-1.pb")
