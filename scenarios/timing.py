"""When to be where on a line, so as to meet none of a scene's traffic and to run no red light."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import boxes_overlap, norm, to_frame
from routegym.scenarios.motion import Drive
from routegym.scenarios.scenario import CAR_SIZE_M, LENGTH, LEVEL_M, STEP, STEP_S, USER, VX, VY, YAW, Scene, X, Y
from routegym.scenarios.task_rules import RedLight

_STANDING_M_S = 0.3
_CELL_M = 0.5  # along the line
_HOLD_STEPS = 5  # for which the search holds an acceleration
_ACCELERATIONS_M_S2 = np.array([-6.0, -4, -2.5, -1, 0, 1, 2.5, 4])
_WAITING_COST, _HARSHNESS_COST = 10.0, 12.0  # beside the square of how much slower than usual a state is
_MAX_STATES = 1500
_SPEEDING = 1.5  # times the usual speed, to get clear of someone
_LEEWAY_M_S = 0.5  # as the search has only a few accelerations
_RED_S = 120.0  # the longest wait at a light
_PATIENCE_S = 30.0  # beyond twice the usual time and the end of the recording


class Traffic(NamedTuple):
    """A scene's road users, as a car meets them that starts at `first_step`."""

    scene: Scene
    first_step: int
    ignored: np.ndarray  # road users
    steps: np.ndarray  # the scene's first row at each step, and its end

    @classmethod
    def without(cls, scene: Scene, first_step: int, *ignored: int) -> "Traffic":
        """All but the `ignored` road users."""
        steps = scene.traffic[:, STEP].searchsorted(np.arange(scene.steps + 1))
        return cls(scene, first_step, np.array(ignored), steps)

    @classmethod
    def around(cls, scene: Scene, first_step: int, start: np.ndarray) -> "Traffic":
        """For a car at `start` (x, y, yaw and height). Whoever overlaps it there is left out."""
        traffic = cls.without(scene, first_step)
        rows, z, _ = traffic.at(np.zeros(1, int))
        return traffic._replace(ignored=rows[_overlap(start[None], rows, z, CAR_SIZE_M), USER])

    def at(self, timesteps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of traffic at these steps of the episode, their heights, and the place of each one's step."""
        wanted = self.first_step + timesteps
        shown = np.minimum(wanted, len(self.steps) - 2)
        counts = self.steps[shown + 1] - self.steps[shown]
        which = np.repeat(np.arange(len(shown)), counts)
        index = np.arange(len(which)) + (self.steps[shown] - np.cumsum(counts) + counts)[which]
        rows = self.scene.traffic[index]
        rows[:, X : Y + 1] += rows[:, VX : VY + 1] * ((wanted - shown) * STEP_S)[which, None]
        z = self.scene.traffic_z[index] if len(self.scene.traffic_z) else np.zeros(len(rows))
        kept = ~np.isin(rows[:, USER], self.ignored)
        return rows[kept], z[kept], which[kept]

    def meets(self, timesteps: np.ndarray, poses: np.ndarray, size: tuple[float, float]) -> bool:
        """Whether a box that has these poses (x, y, yaw and height) at these steps overlaps anyone."""
        rows, z, which = self.at(timesteps)
        return bool(_overlap(poses[which], rows, z, size).any())

    def blocks(self, poses: np.ndarray, size: tuple[float, float]) -> np.ndarray:
        """Whether a box at each pose (x, y, yaw and height) overlaps someone who ends the recording standing."""
        rows, z, _ = self.at(np.array([max(len(self.steps) - 2 - self.first_step, 0)]))
        standing = norm(rows[:, VX : VY + 1]) < _STANDING_M_S
        _, pose = _overlaps(poses, cKDTree(poses[:, :2]), rows[standing], z[standing], size)
        return np.isin(np.arange(len(poses)), pose)


class _Layer(NamedTuple):
    """The states of the search at one time, and how each came from one of the layer before."""

    parent: np.ndarray  # (states,)
    arc: np.ndarray  # (states, `_HOLD_STEPS`)
    speed: np.ndarray


def _overlap(poses: np.ndarray, rows: np.ndarray, z: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    """Whether a box at each pose overlaps the road user in the same row."""
    x, y = to_frame(rows[:, X] - poses[:, 0], rows[:, Y] - poses[:, 1], np.cos(poses[:, 2]), np.sin(poses[:, 2]))
    turn = rows[:, YAW] - poses[:, 2]
    overlap = boxes_overlap(x, y, np.cos(turn), np.sin(turn), size, tuple(rows[:, LENGTH:].T))
    return overlap & (abs(z - poses[:, 3]) < LEVEL_M)


def _overlaps(
    poses: np.ndarray, tree: cKDTree, rows: np.ndarray, z: np.ndarray, size: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each road user and each pose at which a box overlaps it."""
    near = tree.query_ball_point(rows[:, X : Y + 1], (norm(rows[:, LENGTH:]) + math.hypot(*size)) / 2)
    row = np.repeat(np.arange(len(rows)), [len(found) for found in near]).astype(int)
    pose = np.concat([[], *near]).astype(int)
    overlap = _overlap(poses[pose], rows[row], z[row], size)
    return row[overlap], pose[overlap]


def unhindered(drive: Drive) -> tuple[np.ndarray, np.ndarray]:
    """The arc length and the speed at each step of a drive."""
    return drive.arc_at(np.minimum(np.arange(int(drive.duration / STEP_S) + 2) * STEP_S, drive.duration))


def among(
    traffic: Traffic, drive: Drive, size: tuple[float, float], lights: Sequence[RedLight]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The arc length and the speed at each step of a drive much like `drive`, in which a box of `size` meets nobody."""
    arc, speed = unhindered(drive)
    if any(light.forbids(np.arange(1, len(arc)), arc[:-1], arc[1:]).any() for light in lights):
        return _search(traffic, drive, size, lights)
    blocks = np.array_split(np.arange(1, len(arc)), 1 + len(arc) // 200)
    for steps in blocks:
        if traffic.meets(steps, drive.places(arc[steps]), size):
            return _search(traffic, drive, size, lights)
    return arc, speed


def _search(
    traffic: Traffic, drive: Drive, size: tuple[float, float], lights: Sequence[RedLight]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Dynamic programming over time, on states of arc length and speed. It pays for time and for harsh driving."""
    cells = np.arange(0, drive.length + _CELL_M, _CELL_M)
    poses = drive.places(cells)
    tree, grown = cKDTree(poses[:, :2]), (size[0] + _CELL_M, size[1])
    usual = drive.speed_at(cells)
    lawful = drive.limit_at(cells, np.inf)
    top = np.maximum(drive.limit_at(cells, _SPEEDING), usual) + _LEEWAY_M_S
    top = np.where(usual > lawful + 1e-6, top, np.minimum(top, lawful + 1e-6))  # it may start above the limit
    recorded_steps = len(traffic.steps) - 1 - traffic.first_step
    horizon = max(recorded_steps, 0) + int((2 * drive.duration + _PATIENCE_S + _RED_S * len(lights)) / STEP_S)
    held = np.arange(1, _HOLD_STEPS + 1)
    walls = traffic.blocks(poses, size)

    arc, speed, cost = np.zeros(1), usual[:1], np.zeros(1)
    best, found = np.inf, None
    layers: list[_Layer] = []
    for step in range(0, horizon, _HOLD_STEPS):
        rows, z, which = traffic.at(step + held)
        row, pose = _overlaps(poses, tree, rows, z, grown)
        taken = np.zeros((_HOLD_STEPS, len(cells)), bool)
        taken[which[row], pose] = True

        parent = np.repeat(np.arange(len(arc)), len(_ACCELERATIONS_M_S2))
        acceleration = np.tile(_ACCELERATIONS_M_S2, len(arc))
        speeds = np.maximum(speed[parent, None] + acceleration[:, None] * held * STEP_S, 0)
        means = (np.column_stack([speed[parent], speeds[:, :-1]]) + speeds) / 2
        arcs = arc[parent, None] + np.cumsum(means * STEP_S, axis=1)
        cell = np.minimum(np.round(arcs / _CELL_M).astype(int), len(cells) - 1)
        under_way = arcs - means * STEP_S < drive.length
        free = ~((taken[held - 1, cell] | (speeds > top[cell])) & under_way).any(axis=1)
        for light in lights:
            free &= ~(light.forbids(step + held, arcs - means * STEP_S, arcs) & under_way).any(axis=1)
        slower, harsher = speeds[:, -1] - usual[cell[:, -1]], speeds[:, -1] - speed[parent]
        costs = cost[parent] + _WAITING_COST + slower**2 + _HARSHNESS_COST * harsher**2

        kept = _cheapest_of_each_kind(np.flatnonzero(free & (costs < best)), arcs[:, -1], speeds[:, -1], costs)
        kept = kept[np.argsort(arcs[kept, -1] >= drive.length, kind="stable")]  # those that have arrived come last
        layers.append(_Layer(parent[kept], arcs[kept].astype(np.float32), speeds[kept].astype(np.float32)))
        going = int((arcs[kept, -1] < drive.length).sum())
        if going < len(kept):
            winner = going + int(costs[kept[going:]].argmin())
            best, found = costs[kept[winner]], _way_back(layers, winner, drive)
        arc, speed, cost = arcs[kept[:going], -1], speeds[kept[:going], -1], costs[kept[:going]]
        if not going or (step > recorded_steps and walls[cell[kept[:going], -1].max() :].any()):
            break
    return found


def _cheapest_of_each_kind(states: np.ndarray, arc: np.ndarray, speed: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Of the states that are alike, the cheapest. The more there are, the less alike they need to be."""
    states, coarseness = states[cost[states].argsort(kind="stable")], 0.5
    while True:
        kind = np.ceil(arc[states] / coarseness) * 1000 + np.ceil(speed[states] / coarseness)
        first = np.unique(kind, return_index=True)[1]
        if len(first) <= _MAX_STATES:
            return states[first]
        coarseness *= 1.5


def _way_back(layers: list[_Layer], state: int, drive: Drive) -> tuple[np.ndarray, np.ndarray]:
    arcs, speeds = [], []
    for parent, arc, speed in reversed(layers):
        arcs.append(arc[state])
        speeds.append(speed[state])
        state = parent[state]
    arc, speed = np.concat([[0], *arcs[::-1]]), np.concat([drive.speed_at(np.zeros(1)), *speeds[::-1]])
    steps = int((arc >= np.float32(drive.length)).argmax()) + 1
    return np.minimum(arc[:steps], drive.length), speed[:steps]
