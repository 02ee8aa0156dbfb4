"""The Waymo reader, on records encoded by the official message classes. `.ci/run` shows how to install them."""

import struct

import numpy as np
import pytest
from driving import is_off_road
from helpers import along

import routegym
from routegym.scenarios import load

official = pytest.importorskip("waymo_open_dataset.protos.scenario_pb2")
NAME, SHIFT = "training.tfrecord-00000-of-01000", np.array([7000.0, -12000.0])


def masked_crc(data):
    """CRC-32C bit by bit, masked as TFRecord files store it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(data):
    size = struct.pack("<Q", len(data))
    return size + masked_crc(size) + data + masked_crc(data)


def record(name):
    """A road cut by a lane of one point and a short one, a lane beside part of it, a fork and a bike lane."""
    scenario = official.Scenario(scenario_id=name, sdc_track_index=2)
    scenario.timestamps_seconds.extend(np.arange(91) * 0.10002)
    lanes = {
        1: ([(0, 0), (50, 0)], [2], 2),
        2: ([(50, 0)], [3], 2),
        3: ([(50, 0), (50.4, 0)], [4, 2**40], 2),
        4: ([(50.4, 0), (160, 0)], [777], 2),
        2**40: ([(50.4, 0), (60, -2), (70, -12), (75, -50)], [], 2),
        5: ([(60, 3.6), (160, 3.6)], [], 2),
        6: ([(60, 6.4), (160, 6.4)], [], 3),
    }
    for key, (points, exits, kind) in lanes.items():
        lane = scenario.map_features.add(id=key).lane
        lane.type = kind
        lane.exit_lanes.extend(exits)
        for x, y in (along(points, 0.5) if points[1:] else points) + SHIFT:
            lane.polyline.add(x=x, y=y, z=3)
    neighbours = scenario.map_features[3].lane.left_neighbors
    neighbours.add(
        feature_id=5, self_start_index=19, self_end_index=219, neighbor_start_index=0, neighbor_end_index=200
    )
    edge = scenario.map_features.add(id=8).road_edge
    for x in (0, 50):
        edge.polyline.add(x=x + SHIFT[0], y=SHIFT[1] - 2.2)
    scenario.map_features.add(id=9).stop_sign.lane.append(1)
    step = np.arange(91)
    drives = {20: (step, 0 * step, step < 0), 21: (65 + step, 0 * step + 3.6, step % 7 > 1)}
    drives[22] = (10 + 1.2 * step, np.clip((step - 55) * 0.15, 0, 3.6), abs(step - 30) > 3)
    for key, (xs, ys, valid) in drives.items():
        track = scenario.tracks.add(id=key, object_type=1)
        for x, y, seen in zip(xs + SHIFT[0], ys + SHIFT[1], valid, strict=True):
            values = {"center_x": x, "center_y": y, "length": 4.75, "width": 2, "heading": 0, "velocity_x": 12}
            track.states.add(valid=bool(seen), **(values if seen else {"center_x": -1, "center_y": -1}))
    return scenario.SerializeToString()


@pytest.fixture(scope="module")
def records():
    return [framed(record(f"scene{i}")) for i in range(4)]


def record_with_a_light(states):
    """A file's bytes, with a limit of 25 mph, and a light at x = 51 that shows these states in turn."""
    message = official.Scenario.FromString(record("one"))
    message.map_features[0].lane.speed_limit_mph = 25
    for state in states:
        signal = message.dynamic_map_states.add().lane_states.add(lane=4, state=state)
        signal.stop_point.x, signal.stop_point.y = SHIFT + np.array([51, 0])
    return framed(message.SerializeToString())


def test_records_become_scenarios_that_their_logs_complete(tmp_path, records):
    (tmp_path / NAME).write_bytes(b"".join(records))
    scenarios = load(tmp_path)
    assert [s.name for s in scenarios] == [f"scene{i}/22" for i in range(4)]
    first = scenarios[0]
    assert first.size == (4.75, 2)
    np.testing.assert_allclose(first.log[:, 0] + first.origin[0] - SHIFT[0], 10 + 1.2 * np.arange(91), atol=0.05)
    assert sorted(round(line[-1, 1] + first.origin[1] - SHIFT[1], 1) for line in first.on_route) == [0, 3.6]
    assert min(line[:, 1].min() for line in first.off_route) + first.origin[1] - SHIFT[1] < -12
    result = routegym.evaluate("log", load(tmp_path, "recorded"))
    assert (len(result.episodes), result.success_rate) == (8, 1)


@pytest.mark.slow
def test_road_edges_bound_the_road_and_a_bridge_is_another_level(tmp_path):
    scenario = official.Scenario(scenario_id="a", sdc_track_index=0, timestamps_seconds=np.arange(91) / 10)
    lines = {
        "lane": [[(0, 0, 20), (160, 0, 20)], [(60, -50, 27), (60, 50, 27)]],
        "road_edge": [[(0, -9, 20), (160, -9, 20)], [(160, 2, 20), (0, 2, 20)], [(62, -50, 27), (62, 50, 27)]],
    }
    for kind, polylines in lines.items():
        for (*a, z), (*b, _) in polylines:
            feature = getattr(scenario.map_features.add(id=len(scenario.map_features)), kind)
            for x, y in along([a, b], 0.5):
                feature.polyline.add(x=x, y=y, z=z)
    for z, place in ((20, lambda t: (10 + t, 0, 0)), (27, lambda t: (60, t - 50, np.pi / 2))):
        track = scenario.tracks.add(id=z, object_type=1)
        for x, y, yaw in map(place, range(91)):
            sizes = {"length": 4.5, "width": 1.9, "height": 1.6}
            track.states.add(valid=True, center_x=x, center_y=y, center_z=z + 0.8, heading=yaw, **sizes)
    (tmp_path / NAME).write_bytes(framed(scenario.SerializeToString()))
    (made,) = load(tmp_path)
    (episode,) = routegym.evaluate("log", [made]).episodes
    assert (episode.outcome.name, episode.contact) == ("GOAL", False)
    poses = np.array([(110, y, 0) for y in (-12, -9, -8, -5, 1, 2)]) - (*made.origin, 0)
    assert is_off_road(made, poses).tolist() == [True, True, False, False, False, True]


def test_a_bad_record_spares_the_others(tmp_path, records):
    corrupt = records[1][:500] + b"?" + records[1][501:]
    (tmp_path / NAME).write_bytes(records[0] + corrupt + records[2] + records[3][:-9])
    scenarios = load(tmp_path / NAME)
    assert [s.name for s in scenarios] == ["scene0/22", "scene2/22"]
    assert [(source[-2:], reason[:21]) for source, reason in scenarios.skipped] == [
        ("#1", "the record is corrupt"),
        ("#3", "the record is cut off"),
    ]


def test_a_file_with_no_scenario_is_named(tmp_path, records):
    feature = b"\x0a\x08state/id\x12\x08\x12\x06\x0a\x04\x00\x00\x80\x3f"  # "state/id": float_list [1.0]
    example = b"\x0a" + bytes([len(feature) + 2]) + b"\x0a" + bytes([len(feature)]) + feature
    huge = struct.pack("<Q", 2**63 + 5)
    files = {"tf.Example": framed(example), "not a TFRecord": b"plain text, and more", "cut off": records[0][:99]}
    for cause, content in (files | {"empty": b"", "limit": huge + masked_crc(huge)}).items():
        (tmp_path / NAME).write_bytes(content)
        with pytest.raises(ValueError, match=f"{NAME}: .*{cause}"):
            load(tmp_path / NAME)
