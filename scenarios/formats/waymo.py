"""The reader of Waymo Open Motion Dataset Scenario records, on protobuf alone."""

import functools
import itertools
import operator
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from routegym import checks
from routegym.geometry import arc_lengths, interpolate
from routegym.scenarios.lanes import MAX_LANES_M, MPH_M_S, Lane
from routegym.scenarios.recording import MAX_BYTES, Light, Recording, Track
from routegym.scenarios.scenario import STEP_S, Kind, Skipped, Unusable

_VEHICLE, _BIKE_LANE = 1, 3
_COLOURS = {1: "red", 2: "yellow", 3: "green", 4: "red", 5: "yellow", 6: "green"}  # arrows, then round lights
_RED_ARROW = 1  # the roads are in the USA, where only this forbids a right turn on red
_KINDS = {_VEHICLE: Kind.VEHICLE, 2: Kind.PEDESTRIAN, 3: Kind.CYCLIST}
# Lanes have no widths, so each reaches to the nearest road edge, within these limits.
_HALF_WIDTH_M = (1.6, 2.6)
_HALF_WIDTH_WITHOUT_EDGES_M = 2.0
_NOT_A_SCENARIO = (
    "not a Waymo Scenario record (tf.Example files are not supported: use the dataset's 'scenario' folder)"
)

# The fields that we read, as number, name and type. A type in brackets repeats.
_MESSAGES = {
    "Point": "1 x double, 2 y double, 3 z double",
    "State": "2 x double, 3 y double, 4 z double, 5 length float, 6 width float, 7 height float, 8 heading float,"
    "9 vx float, 10 vy float, 11 valid bool",
    "Track": "1 id int32, 2 type int32, 3 states [State]",
    "Lane": "1 limit_mph double, 2 type int32, 8 polyline [Point], 10 exits [int64]",
    "Edge": "2 polyline [Point]",
    "Feature": "1 id int64, 3 lane Lane, 5 edge Edge",
    "Signal": "1 lane int64, 2 state int32, 3 stop Point",
    "Signals": "1 lanes [Signal]",
    "Scenario": "1 times [double], 2 tracks [Track], 5 id bytes, 6 sdc int32, 7 signals [Signals],8 features [Feature]",
}


@functools.cache
def _scenario_class() -> Any:
    descriptors = checks.extra("google.protobuf.descriptor_pb2", "waymo")
    file, kinds = (
        descriptors.FileDescriptorProto(name="routegym.proto", package="routegym"),
        descriptors.FieldDescriptorProto,
    )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, written in map(str.split, fields.split(",")):
            kind, label = written.strip("[]"), kinds.LABEL_REPEATED if "[" in written else kinds.LABEL_OPTIONAL
            of_type = (
                {"type": "TYPE_MESSAGE", "type_name": f".routegym.{kind}"}
                if kind in _MESSAGES
                else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=field, number=int(number), label=label, **of_type)
    return checks.extra("google.protobuf.message_factory", "waymo").GetMessages([file])["routegym.Scenario"]


def read(path: Path) -> Iterator[Recording | Skipped]:
    """Each record in turn. A bad record is skipped, but a file with no good one is unusable."""
    faults: list[Skipped] = []
    found = False
    for number, record in enumerate(_records(path)):
        try:
            if isinstance(record, str):
                raise Unusable(record)
            recording = _recording(record)
        except Unusable as error:
            faults.append(Skipped(f"{path}#{number}", str(error)))
            if not found and str(error) == _NOT_A_SCENARIO:
                break
        else:
            found = True
            yield recording
    if not found:
        raise Unusable(faults[0].reason if faults else "the file is empty")
    yield from faults


def _records(path: Path) -> Iterator[bytes | str]:
    """Each record of a TFRecord file, or what is wrong with it."""
    crc32c = checks.extra("google_crc32c", "waymo").value

    def sound(data: bytes, stored: bytes) -> bool:
        crc = crc32c(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF) == stored

    with path.open("rb") as file:
        while header := file.read(12):
            if len(header) == 12 and not sound(header[:8], header[8:]):
                yield "not a TFRecord file, or corrupt from this record on: a length's checksum does not match"
                return
            if (size := int.from_bytes(header[:8], "little")) > MAX_BYTES and len(header) == 12:
                yield f"the record is over the limit of {MAX_BYTES // 10**6} MB, so the file is read no further"
                return
            data, stored = file.read(min(size, MAX_BYTES)), file.read(4)
            if len(stored) < 4:
                yield "the record is cut off"
            else:
                yield data if sound(data, stored) else "the record is corrupt: its checksum does not match"


def _columns(messages: Any, *names: str) -> np.ndarray:
    values = itertools.chain.from_iterable(map(operator.attrgetter(*names), messages))
    return np.fromiter(values, float, len(messages) * len(names)).reshape(-1, len(names))


def _recording(record: bytes) -> Recording:
    try:
        scenario = _scenario_class().FromString(record)
    except checks.extra("google.protobuf.message", "waymo").DecodeError:
        raise Unusable(_NOT_A_SCENARIO) from None
    if not scenario.tracks or not scenario.times:
        raise Unusable(_NOT_A_SCENARIO)
    times, tasks = np.array(scenario.times) - scenario.times[0], []
    tracks: list[Track] = []
    for index, track in enumerate(scenario.tracks):
        states = [state for state in track.states[: len(times)] if state.valid]
        if states:
            tasks += [len(tracks)] * (index == scenario.sdc and scenario.HasField("sdc"))
            seen = np.flatnonzero([state.valid for state in track.states[: len(times)]])
            tracks.append(_track(track, times[seen], states))
    name = scenario.id.decode(errors="replace")
    edges = [_columns(feature.edge.polyline, "x", "y", "z") for feature in scenario.features if feature.edge.polyline]
    found = [feature for feature in scenario.features if feature.lane.polyline]
    by_id = {feature.id: i for i, feature in enumerate(found)}
    lanes = _lanes(found, by_id, edges)
    lights = _lights(scenario.signals, times, by_id, lanes)
    return Recording(name, name, lanes, tracks, tasks, edges=edges, lights=lights)


def _track(track: Any, times: np.ndarray, states: list[Any]) -> Track:
    x, y, z, yaw, vx, vy, length, width, height = _columns(
        states, "x", "y", "z", "heading", "vx", "vy", "length", "width", "height"
    ).T
    return Track(
        name=str(track.id),
        times=times,
        xy=np.column_stack([x, y]),
        yaw=yaw,
        velocity=np.column_stack([vx, vy]),
        size=(np.median(length), np.median(width)),
        is_vehicle=track.type == _VEHICLE,
        kind=_KINDS.get(track.type, Kind.UNKNOWN),
        z=z - height / 2 if z.any() else None,
    )


def _lights(signals: Any, times: np.ndarray, index: dict[int, int], lanes: list[Lane]) -> list[Light]:
    """The lights as they were seen. Their cycles never come round: after the recording they are unknown."""
    colours: dict[int, list[str]] = defaultdict(lambda: ["unknown"] * len(times))
    stops, red_arrows = {}, set()
    for step, seen in enumerate(signals[: len(times)]):
        for signal in seen.lanes:
            if (lane := index.get(signal.lane)) is not None:
                colours[lane][step] = _COLOURS.get(signal.state, "unknown")
                if signal.state == _RED_ARROW:
                    red_arrows.add(lane)
                if signal.HasField("stop"):
                    stops[lane] = signal.stop
    durations = np.diff(times, append=times[-1] + STEP_S).tolist()
    lights = []
    for lane, states in colours.items():
        runs = itertools.groupby(zip(durations, states, strict=True), key=operator.itemgetter(1))
        cycle = [(sum(duration for duration, _ in run), colour) for colour, run in runs]
        stop = np.array([stops[lane].x, stops[lane].y]) if lane in stops else lanes[lane].centre[0]
        lights.append(Light(lane, stop, [*cycle, (np.inf, "unknown")], right_on_red=lane not in red_arrows))
    return lights


def _lanes(found: list[Any], index: dict[int, int], edges: list[np.ndarray]) -> list[Lane]:
    lines = [_columns(feature.lane.polyline, "x", "y", "z") for feature in found]
    if not all(np.isfinite(line).all() for line in lines + edges):
        raise Unusable("the map has a coordinate that is not finite")
    widths: list[Any] = [_HALF_WIDTH_WITHOUT_EDGES_M] * len(lines)
    arcs = [arc_lengths(edge) for edge in edges]
    if lines and edges and sum(arc[-1] for arc in arcs) < MAX_LANES_M:
        dense = [
            interpolate(np.linspace(0, arc[-1], int(arc[-1]) + 2), arc, e) for arc, e in zip(arcs, edges, strict=True)
        ]
        tree = cKDTree(np.concat(dense)[:, :2])
        room, _ = tree.query(np.concat(lines)[:, :2], distance_upper_bound=_HALF_WIDTH_M[1])
        widths = np.split(room.clip(*_HALF_WIDTH_M), np.cumsum([len(line) for line in lines])[:-1])
    return [
        Lane(
            centre=line[:, :2],
            half_width=width,
            successors=[index[i] for i in feature.lane.exits if i in index],
            routable=feature.lane.type != _BIKE_LANE,
            z=line[:, 2],
            speed_limit=feature.lane.limit_mph * MPH_M_S if feature.lane.limit_mph > 0 else np.nan,
        )
        for feature, line, width in zip(found, lines, widths, strict=True)
    ]
