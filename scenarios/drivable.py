"""Whether the simulated car can drive a scenario's log."""

import numpy as np
from scipy.ndimage import median_filter

from routegym.geometry import arc_lengths, interpolate, norm, to_frame, turns
from routegym.scenarios import road, timing
from routegym.scenarios.scenario import GRIP_M_S2, MAX_ACCELERATION_M_S2, MAX_CURVATURE, MAX_SPEED_M_S, STEP_S, Scenario

# Recorded positions jitter, and a driver may stray a little, so motion is measured over some time and distance.
_WINDOW_STEPS = 10
_WINDOW_M = 3.0
_REVERSING_M = 1.0  # the car has no reverse gear, and can only wait while a log backs up by this much
_JUMP_M = 1.0  # by which one step may differ from those around it
_SLIP, _SLIDE_M = 0.3, 0.5  # sideways in a window: for each metre forwards, as in a tight turn, and besides
_BLOCK_STEPS = 50  # tested against the road and the traffic at once, which bounds the memory


def is_drivable(scenario: Scenario) -> bool:
    """Whether the log stays within the car's limits and on the road, and touches nobody."""
    log = scenario.log.astype(np.float64)
    if not _within_speed_and_grip(log) or not _within_steering(log) or _jumps(log) or _slides(log):
        return False
    poses = np.column_stack([log[:, :3], scenario.log_z if len(scenario.log_z) else np.zeros(len(log))])
    traffic = timing.Traffic.without(scenario.scene, scenario.first_step, scenario.sdc_user)
    for steps in np.array_split(np.arange(len(log)), 1 + len(log) // _BLOCK_STEPS):
        if traffic.meets(steps, poses[steps], scenario.size):
            return False
        if not road.all_on_road(scenario.scene, poses[steps], scenario.size[1]):
            return False
    return True


def _within_speed_and_grip(log: np.ndarray) -> bool:
    window = min(_WINDOW_STEPS, (len(log) - 1) // 2) or 1
    velocity = (log[window:, :2] - log[:-window, :2]) / (window * STEP_S)
    speed = norm(velocity)
    along = abs(speed[window:] - speed[:-window]) / (window * STEP_S)
    in_all = norm(velocity[window:] - velocity[:-window]) / (window * STEP_S)
    return bool(
        (speed <= MAX_SPEED_M_S).all() and (along <= MAX_ACCELERATION_M_S2).all() and (in_all <= GRIP_M_S2).all()
    )


def _jumps(log: np.ndarray) -> bool:
    """Whether a single step is far out, which a window would smooth over. A short one, as at a goal, is no jump."""
    step = np.diff(log[:, :2], axis=0)
    usual = median_filter(step, size=(5, 1), mode="mirror")
    return bool(((norm(step - usual) > _JUMP_M) & (norm(step) > norm(usual))).any())


def _slides(log: np.ndarray) -> bool:
    """Whether the car moves in another direction than it points in."""
    window, travel = min(_WINDOW_STEPS, len(log) - 1), _travel(log)
    forwards, sideways = abs(travel[window:] - travel[: len(log) - window]).T
    return bool((sideways > _SLIP * forwards + _SLIDE_M).any())


def _travel(log: np.ndarray) -> np.ndarray:
    """(steps, 2): how far the car has gone forwards and to its left, by each step."""
    dx, dy = np.diff(log[:, :2], axis=0, prepend=log[:1, :2]).T
    return np.column_stack(to_frame(dx, dy, np.cos(log[:, 2]), np.sin(log[:, 2]))).cumsum(axis=0)


def _within_steering(log: np.ndarray) -> bool:
    driven = _travel(log)[:, 0]
    reached = np.maximum.accumulate(driven)
    if (reached - driven).max() > _REVERSING_M:
        return False
    line = log[np.unique(reached, return_index=True)[1], :2]
    arc = arc_lengths(line)
    even = interpolate(np.arange(0, arc[-1], _WINDOW_M), arc, line)
    return bool((turns(even) <= MAX_CURVATURE * _WINDOW_M).all())
