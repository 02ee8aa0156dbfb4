"""Seeded scenarios: a random layout, a logged drive through it, and traffic that gets in the way."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import cKDTree

from routegym import checks
from routegym.geometry import boxes_overlap, norm, to_frame
from routegym.scenarios.builder import scenarios_of, time_limit
from routegym.scenarios.layouts import LAYOUTS, Layout
from routegym.scenarios.loading import progress_bar
from routegym.scenarios.motion import Drive
from routegym.scenarios.recording import Recording, Track
from routegym.scenarios.scenario import CAR_SIZE_M, STEP_S, Scenario
from routegym.scenarios.sets import ScenarioSet

_CLEARANCE_M = np.array([3.0, 0.6])  # added to each car's length and width when traffic is checked for crashes
_LEADER_SHARE = 0.7
_CANDIDATES = 12  # cars tried for each scenario; those that would hit an earlier one are left out


def generate(count: int, seed: int = 0) -> ScenarioSet:
    """`count` scenarios that cycle through the kinds of layout. Each depends on `seed` and its index alone."""
    indices = range(checks.whole_number("count", count, minimum=1))
    seed = checks.whole_number("seed", seed)
    return ScenarioSet(_scenario(seed, i) for i in progress_bar(indices, desc="generating", unit="scenario"))


def _scenario(seed: int, index: int) -> Scenario:
    rng = np.random.default_rng([seed, index])
    kind = list(LAYOUTS)[index % len(LAYOUTS)]
    layout = LAYOUTS[kind](rng)
    name = f"{kind}-{seed}-{index}"
    sdc, *others = _tracks(rng, layout)
    tracks = [sdc._replace(name=layout.manoeuvre or "sdc"), *others]
    (scenario,) = scenarios_of(Recording(name, name, layout.lanes, tracks, [0]), "default")
    assert isinstance(scenario, Scenario), scenario
    return scenario


def _tracks(rng: np.random.Generator, layout: Layout) -> Iterator[Track]:
    """The SDC's logged drive, and then the cars that neither it nor each other touch."""
    led = rng.random() < _LEADER_SHARE
    slow = (rng.uniform(50, 90), rng.choice([0, 0.35 * layout.speed]), rng.uniform(1, 3)) if led else None
    drive = Drive(layout.route, layout.speed, slow=slow)
    begin, end = drive.time_at(rng.uniform(10, 20)), drive.time_at(drive.length - rng.uniform(20, 30))
    steps = int((end - begin) / STEP_S)
    times = np.arange(time_limit(steps) + 1) * STEP_S
    cars = [(drive.poses(begin + times), np.arange(len(times)) < steps)]
    if led:  # the log is the drive of the car ahead, a little later
        later, gap = begin + times + rng.uniform(0.7, 1.4), rng.uniform(9, 13)
        cars.append((drive.poses(later, gap), drive.arc_at(later)[0] + gap < drive.length))
    log = cKDTree(cars[0][0][:steps, :2])
    for stream in rng.permutation(len(layout.streams))[:6]:
        other = Drive(layout.streams[stream], layout.speed * rng.uniform(0.6, 1.1))
        at, when = _meeting(rng, other, log)
        for _ in range(_CANDIDATES // min(len(layout.streams), 6)):
            clock = times - when + at + rng.uniform(-5, 5)
            cars.append((other.poses(clock), (clock >= 0) & (clock <= other.duration)))

    poses, present = map(np.array, zip(*cars, strict=True))
    sizes = np.column_stack([rng.uniform(4, 5.2, len(cars)), rng.uniform(1.7, 2, len(cars))])
    sizes[0] = CAR_SIZE_M
    clash, kept = _clashes(poses, present, sizes + _CLEARANCE_M), np.zeros(len(cars), bool)
    for car, (pose, seen) in enumerate(zip(poses, present, strict=True)):
        if seen.any() and not clash[car, kept].any():
            kept[car] = True
            xy, yaw, speed = pose[seen, :2], pose[seen, 2], pose[seen, 3:]
            velocity = speed * np.column_stack([np.cos(yaw), np.sin(yaw)])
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
