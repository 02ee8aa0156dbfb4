"""Scenarios from a recording that was made in code."""

import math
import numbers
from collections.abc import Sequence

import numpy as np

from routegym import checks
from routegym.geometry import distance_to
from routegym.scenarios.builder import Ego, check_ego, scenarios_of
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import COLOURS, Light, Recording, Task, Track
from routegym.scenarios.scenario import Kind, Scenario, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet

_MAX_TO_STOP_M = 100.0  # from a light's lane to its stop line, which may be on the lane before


def build(recording: Recording, ego: Ego = "default") -> ScenarioSet:
    """The scenarios of a recording's tasks or, if it has none or `ego` is `"recorded"`, of each vehicle that moves.

    Raises:
        ValueError: If a part of the recording is malformed, or it gives no scenario at all. Otherwise, what gives
            none is listed in `skipped`.
    """
    check_ego(ego)
    if not isinstance(recording, Recording):
        raise TypeError(f"recording must be a Recording, not a {type(recording).__name__}")
    lanes = [_lane(f"lanes[{i}]", lane, len(recording.lanes)) for i, lane in enumerate(recording.lanes)]
    tracks = [_track(f"tracks[{i}]", track) for i, track in enumerate(recording.tracks)]
    tasks = [_task(f"tasks[{i}]", task, len(lanes), len(tracks)) for i, task in enumerate(recording.tasks)]
    checked = recording._replace(
        group=recording.group or recording.name,
        lanes=lanes,
        tracks=tracks,
        tasks=tasks,
        edges=[_with_heights(f"edges[{i}]", line) for i, line in enumerate(recording.edges)],
        kerbs=[_with_heights(f"kerbs[{i}]", line) for i, line in enumerate(recording.kerbs)],
        lights=[_light(f"lights[{i}]", light, lanes) for i, light in enumerate(recording.lights)],
    )
    try:
        items = list(scenarios_of(checked, ego))
    except Unusable as error:
        raise ValueError(f"{recording.name}: {error}") from None
    scenarios = [item for item in items if isinstance(item, Scenario)]
    skipped = [item for item in items if isinstance(item, Skipped)]
    if not scenarios:
        raise ValueError("; ".join(f"{source}: {reason}" for source, reason in skipped[:3]))
    return ScenarioSet(scenarios, skipped)


def _lane(name: str, lane: Lane, count: int) -> Lane:
    _check_type(name, lane, Lane)
    centre = checks.points(f"{name}.centre", lane.centre)
    half_width = _each(f"{name}.half_width", lane.half_width, (len(centre),))
    if len(centre) < 2 or not (half_width > 0).all():
        raise ValueError(f"{name} needs at least two points, and a half_width above 0")
    z = _each(f"{name}.z", _heights(lane.centre, lane.z), (len(centre),))
    successors = [_index(f"{name}.successors", other, count) for other in lane.successors]
    if not isinstance(lane.speed_limit, numbers.Real) or lane.speed_limit <= 0:
        raise ValueError(f"{name}.speed_limit must be above 0 m/s, or NaN if unknown, not {lane.speed_limit!r}")
    return lane._replace(centre=centre, half_width=half_width, successors=successors, z=z)


def _track(name: str, track: Track) -> Track:
    _check_type(name, track, Track)
    given = np.atleast_2d(track.xy) if track.times is None else track.xy
    xy = checks.points(f"{name}.xy", given)
    if track.times is None and len(xy) > 1:
        raise ValueError(f"{name} has {len(xy)} positions, so it needs times")
    if track.times is not None and np.shape(track.times) != (len(xy),):
        raise ValueError(f"{name}.times must have shape {(len(xy),)}, as xy has, not {np.shape(track.times)}")
    length, width = _each(f"{name}.size", track.size, (2,))
    z = _heights(given, track.z)
    return track._replace(
        name=str(track.name),
        times=None if track.times is None else _each(f"{name}.times", track.times, (len(xy),)),
        xy=xy,
        yaw=_each(f"{name}.yaw", track.yaw, (len(xy),)),
        velocity=_each(f"{name}.velocity", track.velocity, (len(xy), 2)),
        size=(length, width),
        is_vehicle=track.is_vehicle and Kind(track.kind) == Kind.VEHICLE,
        z=None if z is None else _each(f"{name}.z", z, (len(xy),)),
    )


def _task(name: str, task: Task | int, lanes: int, tracks: int) -> Task | int:
    if not isinstance(task, Task):
        return _index(name, task, tracks)
    if np.shape(task.pose) != (4,):
        raise ValueError(f"{name}.pose must be x, y, yaw and speed, not {task.pose!r}")
    return task._replace(
        pose=_each(f"{name}.pose", task.pose, (4,)),
        goal_areas=[checks.points(f"{name}.goal_areas[{i}]", area) for i, area in enumerate(task.goal_areas)],
        goal_lanes=[_index(f"{name}.goal_lanes", lane, lanes) for lane in task.goal_lanes],
    )


def _light(name: str, light: Light, lanes: list[Lane]) -> Light:
    _check_type(name, light, Light)
    lane = _index(f"{name}.lane", light.lane, len(lanes))
    if np.shape(light.stop) not in ((2,), (3,)):
        raise ValueError(f"{name}.stop must be one point, x and y, not {light.stop!r:.60}")
    stop = checks.points(f"{name}.stop", [light.stop])[0]
    if (distance := distance_to([lanes[lane].centre], stop)) > _MAX_TO_STOP_M:
        raise ValueError(f"{name}.stop is {distance:.0f} m from lanes[{lane}], whose stop line it should be")
    if not isinstance(light.offset, numbers.Real) or not math.isfinite(light.offset):
        raise ValueError(f"{name}.offset must be a finite number of seconds, not {light.offset!r}")
    if not isinstance(light.right_on_red, bool | np.bool_):
        raise ValueError(f"{name}.right_on_red must be True or False, not {light.right_on_red!r}")
    return light._replace(lane=lane, stop=stop, cycle=_cycle(f"{name}.cycle", light.cycle))


def _cycle(name: str, cycle: Sequence[tuple[float, str]]) -> list[tuple[float, str]]:
    try:
        phases = [(float(seconds), colour) for seconds, colour in cycle]
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be pairs of seconds and a colour, not {cycle!r:.60}") from None
    for i, (seconds, colour) in enumerate(phases):
        if not isinstance(colour, str) or colour not in COLOURS:
            raise ValueError(f"{name}[{i}] has the colour {colour!r}; the colours are {', '.join(map(repr, COLOURS))}")
        if not seconds >= 0 or (seconds == np.inf and i < len(phases) - 1):
            raise ValueError(f"{name}[{i}] lasts {seconds} s: it must be at least 0, and only the last may be infinite")
    return phases


def _check_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")


def _index(name: str, value: object, count: int) -> int:
    if (index := checks.whole_number(name, value)) >= count:
        raise ValueError(f"{name} must be an index below {count}, not {index}")
    return index


def _each(name: str, value: object, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(value, float), shape).copy()
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be one value or have shape {shape}, not {value!r:.60}") from None


def _heights(points: object, default: object) -> object:
    """The third column of valid points, if they have one."""
    array = np.asarray(points, float)
    return array[:, 2] if array.shape[1] == 3 else default


def _with_heights(name: str, line: object) -> np.ndarray:
    xy = checks.points(name, line)
    return np.column_stack([xy, _each(name, _heights(line, 0), (len(xy),))])
