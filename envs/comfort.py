"""Whether a ride is comfortable, by the bounds of nuPlan's closed-loop score."""

import numpy as np

from routegym.geometry import to_frame
from routegym.scenarios.scenario import STEP_S

MAX_BRAKING_M_S2 = 4.05
MAX_FORWARD_M_S2 = 2.40
MAX_SIDEWAYS_M_S2 = 4.89
MAX_FORWARD_JERK_M_S3 = 4.13
MAX_JERK_M_S3 = 8.37
MAX_YAW_RATE_RAD_S = 0.95
MAX_YAW_ACCELERATION_RAD_S2 = 1.93

_MEAN_STEPS = 5  # accelerations and the yaw rate are means over half a second
_SLOPE_STEPS = 15  # their rates of change are slopes over 1.5 s, as one more derivative needs more smoothing


class Comfort:
    """Follows the rides of a batch of envs, a step at a time, in constant memory."""

    def __init__(self, count: int):
        self._vx, self._vy, self._yaw = np.zeros((3, count))
        # At each of the latest steps, oldest first: acceleration along, acceleration across, and yaw rate.
        self._latest = np.zeros((_SLOPE_STEPS, 3, count))
        self._so_far = np.ones(count, bool)

    def add(self, timestep: np.ndarray, vx: np.ndarray, vy: np.ndarray, yaw: np.ndarray) -> None:
        """Take each car's velocity on the map and its heading. A `timestep` of 0 begins a new ride."""
        turn = (yaw - self._yaw + np.pi) % (2 * np.pi) - np.pi
        midway = yaw - turn / 2
        along, across = to_frame(vx - self._vx, vy - self._vy, np.cos(midway), np.sin(midway))
        self._vx, self._vy, self._yaw = vx, vy, yaw
        self._latest[:-1] = self._latest[1:]
        self._latest[-1] = np.array([along, across, turn]) / STEP_S

        self._so_far |= timestep == 0
        self._so_far &= (timestep < _MEAN_STEPS) | _gentle(self._latest[-_MEAN_STEPS:])
        self._so_far &= (timestep < _SLOPE_STEPS) | _steady(self._latest)

    def of(self, env: int, steps: int) -> bool:
        """Whether a ride that has just ended was comfortable. One shorter than a window is smoothed as a whole."""
        if steps >= _SLOPE_STEPS:
            return bool(self._so_far[env])
        ride = self._latest[_SLOPE_STEPS - max(steps, 1) :, :, env, None]
        gentle = self._so_far[env] if steps >= _MEAN_STEPS else _gentle(ride).item()
        return bool(gentle and (steps < 2 or _steady(ride).item()))


def _gentle(window: np.ndarray) -> np.ndarray:
    """Whether the means of (steps, 3, envs) are within bounds."""
    along, across, yaw_rate = window.mean(axis=0)
    along_is_gentle = (along >= -MAX_BRAKING_M_S2) & (along <= MAX_FORWARD_M_S2)
    return along_is_gentle & (abs(across) <= MAX_SIDEWAYS_M_S2) & (abs(yaw_rate) <= MAX_YAW_RATE_RAD_S)


def _steady(window: np.ndarray) -> np.ndarray:
    """Whether the least-squares slopes of (steps, 3, envs) are within bounds."""
    time = (np.arange(len(window)) - (len(window) - 1) / 2) * STEP_S
    along, across, yaw_acceleration = np.einsum("t,tse->se", time / (time @ time), window)
    jerk_is_low = (abs(along) <= MAX_FORWARD_JERK_M_S3) & (along**2 + across**2 <= MAX_JERK_M_S3**2)
    return jerk_is_low & (abs(yaw_acceleration) <= MAX_YAW_ACCELERATION_RAD_S2)
