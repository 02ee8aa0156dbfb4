"""What a reader makes of a file, or a program of its own data, in map coordinates and at the file's own rate."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from routegym.arrays import Array
from routegym.scenarios.lanes import Lane
from routegym.scenarios.scenario import CAR_SIZE_M, Kind, Signal, Unusable

MAX_BYTES = 100_000_000  # of a file, or of a record in one
COLOURS = {signal.name.lower(): signal for signal in Signal}
_EARLY_S = 0.005  # a change that is due this soon has come: times are rounded, and recorded ones jitter


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise Unusable(f"the file is over the limit of {MAX_BYTES // 10**6} MB")


class Track(NamedTuple):
    """One road user. A track with one state and no `times` stands still for the whole recording."""

    name: str
    times: Array | None  # (n,) seconds from the recording's start
    xy: Array  # (n, 2)
    yaw: Array = np.nan  # (n,); where it is NaN, the direction of motion
    velocity: Array = np.nan  # (n, 2); where it is NaN, from the positions
    size: tuple[float, float] = CAR_SIZE_M  # length and width
    is_vehicle: bool = True  # whether it is a recorded motor vehicle, whose drive can become a scenario
    z: Array | None = None  # (n,): the height of the ground under it; by default, that of the lanes
    lapses: bool = True  # whether it is absent where it goes unseen for unusually long
    kind: Kind = Kind.VEHICLE


class Task(NamedTuple):
    """A start and a goal with no recorded drive. With no goal at all, the task is to follow the lane."""

    name: str
    time: float
    pose: Array  # x, y, yaw and speed
    duration: float  # the time allowed, in seconds
    goal_areas: Sequence[Array] = ()  # polygons (n, 2); the car has to enter one, or one of the lanes
    goal_lanes: Sequence[int] = ()
    z: float | None = None


class Light(NamedTuple):
    """A traffic light, as it binds one lane. An arrow's stop line may lie on the lane before."""

    lane: int
    stop: Array  # (2,): where its stop line crosses the lane's centre
    # Seconds of "green", "yellow", "red" or "unknown" in turn. If the last are infinite, it does not repeat.
    cycle: Sequence[tuple[float, str]] = ()
    offset: float = 0.0  # the time at which a cycle begins
    right_on_red: bool = False  # whether a car may turn right while it is red

    def signals(self, times: Array) -> np.ndarray:
        """Its `Signal` at each of these times, in seconds from the recording's start."""
        ends = np.cumsum([0.0, *(seconds for seconds, _ in self.cycle)])
        since = np.asarray(times, float) - self.offset + _EARLY_S
        if 0 < ends[-1] < np.inf:
            since = since % ends[-1]
        phases = [Signal.UNKNOWN, *(COLOURS[colour] for _, colour in self.cycle), Signal.UNKNOWN]
        return np.array(phases, np.int8)[ends.searchsorted(since, "right")]


class Recording(NamedTuple):
    """A map, its road users, and its own tasks: planning problems, or the index of the recording car's track."""

    name: str
    group: str = ""  # files cut from one recording share this
    lanes: Sequence[Lane] = ()
    tracks: Sequence[Track] = ()
    tasks: Sequence[Task | int] = ()
    place: str = ""  # see `Scene`
    edges: Sequence[np.ndarray] = ()  # lines (n, 3) that bound the road, which is on their left
    kerbs: Sequence[np.ndarray] = ()  # lines (n, 3) that a car must not cross, except where a lane does
    lights: Sequence[Light] = ()
