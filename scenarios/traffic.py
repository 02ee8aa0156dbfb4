"""Made-up traffic: a logged drive, and cars that get in its way."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import boxes_overlap, norm, to_frame
from routegym.scenarios.builder import time_limit
from routegym.scenarios.motion import Drive
from routegym.scenarios.recording import Track
from routegym.scenarios.scenario import CAR_SIZE_M, STEP_S

_CLEARANCE_M = np.array([3.0, 0.6])  # added to each car's length and width when traffic is checked for crashes
_CANDIDATES = 12  # cars tried for each scenario; those that would hit an earlier one are left out


def tracks_on(
    rng: np.random.Generator, route: np.ndarray, streams: Sequence[np.ndarray], speed: float, leader_share: float
) -> Iterator[Track]:
    """The SDC's logged drive along `route`, and cars on it and on `streams` that touch neither it nor each other.

    The lines are (n, 2), `speed` is what traffic cruises at, and `leader_share` is the chance of a car ahead that slows.
    """
    led = rng.random() < leader_share
    slow = (rng.uniform(50, 90), rng.choice([0, 0.35 * speed]), rng.uniform(1, 3)) if led else None
    drive = Drive(route, speed, slow=slow)
    begin, end = drive.time_at(rng.uniform(10, 20)), drive.time_at(drive.length - rng.uniform(20, 30))
    steps = int((end - begin) / STEP_S)
    times = np.arange(time_limit(steps) + 1) * STEP_S
    cars = [(drive.poses(begin + times), np.arange(len(times)) < steps)]
    if led:  # the log is the drive of the car ahead, a little later
        later, gap = begin + times + rng.uniform(0.7, 1.4), rng.uniform(9, 13)
        cars.append((drive.poses(later, gap), drive.arc_at(later)[0] + gap < drive.length))
    log = cKDTree(cars[0][0][:steps, :2])
    for stream in rng.permutation(len(streams))[:6]:
        other = Drive(streams[stream], speed * rng.uniform(0.6, 1.1))
        at, when = _meeting(rng, other, log)
        for _ in range(_CANDIDATES // min(len(streams), 6)):
            clock = times - when + at + rng.uniform(-5, 5)
            cars.append((other.poses(clock), (clock >= 0) & (clock <= other.duration)))

    poses, present = map(np.array, zip(*cars, strict=True))
    sizes = np.column_stack([rng.uniform(4, 5.2, len(cars)), rng.uniform(1.7, 2, len(cars))])
    sizes[0] = CAR_SIZE_M
    clash, kept = _clashes(poses, present, sizes + _CLEARANCE_M), np.zeros(len(cars), bool)
    for car, (pose, seen) in enumerate(zip(poses, present, strict=True)):
        if seen.any() and not clash[car, kept].any():
            kept[car] = True
            xy, yaw, speeds = pose[seen, :2], pose[seen, 2], pose[seen, 3:]
            velocity = speeds * np.column_stack([np.cos(yaw), np.sin(yaw)])
            yield Track(str(car), times[seen], xy, yaw, velocity, tuple(sizes[car]), True)


def _meeting(rng: np.random.Generator, other: Drive, log: cKDTree) -> tuple[float, float]:
    """The time of another drive and the time of the log at which the two are at about the same place.

    That is where the other first comes into the log's way or, if it never does, anywhere that it is close.
    """
    times = np.arange(0, other.duration, 0.25)
    distance, step = log.query(other.poses(times)[:, :2])
    crossing = np.flatnonzero(distance < 2.5)
    at = crossing[0] if len(crossing) else rng.choice(np.flatnonzero(distance < distance.min() + 2))
    return times[at], step[at] * STEP_S


def _clashes(poses: np.ndarray, present: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each car and each one before it, whether they ever overlap."""
    a, b = np.tril_indices(len(poses), -1)
    gap = poses[b, :, :2] - poses[a, :, :2]
    pair, step = np.nonzero((abs(gap[..., 0]) + abs(gap[..., 1]) < 2 * norm(sizes).max()) & present[a] & present[b])
    a, b = a[pair], b[pair]
    yaw, turn = poses[a, step, 2], poses[b, step, 2] - poses[a, step, 2]
    x, y = to_frame(gap[pair, step, 0], gap[pair, step, 1], np.cos(yaw), np.sin(yaw))
    hit = boxes_overlap(x, y, np.cos(turn), np.sin(turn), tuple(sizes[a].T), tuple(sizes[b].T))
    clash = np.zeros((len(poses), len(poses)), bool)
    clash[a[hit], b[hit]] = True
    return clash
