"""Scenarios from a recording that was made in code."""

import numpy as np

from routegym import checks
from routegym.scenarios.builder import Ego, check_ego, scenarios_of
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording, Task, Track
from routegym.scenarios.scenario import Kind, Scenario, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet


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
