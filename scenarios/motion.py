"""Plausible driving along a line, for generated traffic and for tasks that come with no recorded drive."""

import copy

import numpy as np
from scipy.ndimage import minimum_filter1d

from routegym.geometry import arc_lengths, directions, interpolate

_CORNERING_M_S2 = 3.0
_SPEEDING_UP_M_S2 = 2.0
_BRAKING_M_S2 = 2.5
_BEND_M = 6.0  # over which curvature is measured
_LIMIT_MARGIN_M = 6  # a lower limit is kept this far before and after its lane, so that all of the car is within it


class Drive:
    """A drive along a line, as fast as bends and speed limits allow. Time and arc length count from its start.

    Args:
        line: (n, 2 or 3).
        cruise: The speed on a straight road: one, or one for each point.
        start_speed: The speed at which it starts, if that is not free to choose.
        limits: The speed limit at each point, or infinity.
        reach: How far ahead the limits are kept too, for the cars of a platoon that drive there.
    """

    def __init__(
        self,
        line: np.ndarray,
        cruise: float | np.ndarray,
        start_speed: float | None = None,
        limits: float | np.ndarray = np.inf,
        reach: float = 0.0,
    ):
        along = arc_lengths(line)
        arc = np.linspace(0, along[-1], int(along[-1]) + 3)
        line = interpolate(arc, along, line)
        heading = directions(line)
        yaw = np.arctan2(heading[:, 1], heading[:, 0])
        if yaw.max() - yaw.min() > np.pi:
            yaw[1:] -= 2 * np.pi * np.rint((yaw[1:] - yaw[:-1]) / (2 * np.pi)).cumsum()  # a quicker `np.unwrap`
        z = line[:, 2] if line.shape[1] > 2 else np.zeros(len(line))
        self._line, self._arc = np.array([line[:, 0], line[:, 1], yaw, z]).T, arc
        self.length = float(arc[-1])

        turn = np.interp(arc + _BEND_M / 2, arc, yaw) - np.interp(arc - _BEND_M / 2, arc, yaw)
        bend_speeds = np.sqrt(_CORNERING_M_S2 / (abs(turn) / _BEND_M + 1e-6))
        self._usual = np.minimum(bend_speeds, _least_nearby(cruise, along, arc, reach))
        self._limits = _least_nearby(limits, along, arc, reach)
        self._top = np.minimum(self._usual, self._limits)
        self._start_speed = start_speed
        self._waits: dict[int, float] = {}  # seconds, by the index of the point at which it stands
        self._plan()

    def _plan(self) -> None:
        """Find the speed and the time at each point, from the top speeds and the waits."""
        arc = self._arc
        brake, gain = 2 * _BRAKING_M_S2 * arc, 2 * _SPEEDING_UP_M_S2 * arc
        squared = np.minimum.accumulate((self._top**2 + brake)[::-1])[::-1] - brake
        if self._start_speed is not None:
            squared = np.maximum(squared, self._start_speed**2 - 2 * brake)
            squared[0] = self._start_speed**2
        speed = np.sqrt(np.maximum(np.minimum.accumulate(squared - gain) + gain, 0))
        time = np.zeros(len(arc))
        (2 * arc[1] / (speed[1:] + speed[:-1])).cumsum(out=time[1:])
        for index, wait in self._waits.items():
            time[index + 1 :] += wait
        self._arrivals, self._speeds = time, speed
        self._knots = np.array([time, arc, speed])
        for index, wait in sorted(self._waits.items(), reverse=True):
            self._knots = np.concat([self._knots[:, : index + 1], self._knots[:, index:]], axis=1)
            self._knots[0, index + 1] += wait
        self.duration = float(time[-1])

    def slowed(self, arc: float, speed: float, wait: float = 0.0) -> "Drive":
        """This drive, slowing to `speed` at an arc length. If that speed is 0, it stands there for `wait` seconds."""
        return self._capped(self._index(arc), speed, wait)

    def held(self, arc: float, until: float) -> "Drive":
        """This drive, braking to stand at an arc length, and driving on at the time `until` from wherever it is."""
        index = self._index(arc)
        stopped = self._capped(index, 0.0)
        if (wait := until - stopped._arrivals[index]) >= 0:
            return self._capped(index, 0.0, wait)
        rolling = int(stopped._arrivals.searchsorted(until))
        return self._capped(rolling, stopped._speeds[rolling])

    def _index(self, arc: float) -> int:
        """The point at or before an arc length; or the stop next to it, as a car cannot go from stop to stop."""
        index = min(max(int(arc / self._arc[1]), 2), len(self._arc) - 2)
        return next((other for other in self._waits if abs(other - index) == 1), index)

    def _capped(self, index: int, speed: float, wait: float = 0.0) -> "Drive":
        drive = copy.copy(self)
        drive._top = self._top.copy()
        drive._top[index] = min(self._top[index], speed)
        if speed == 0:
            drive._waits = self._waits | {index: max(wait, self._waits.get(index, 0.0))}
        drive._plan()
        return drive

    def time_at(self, arc: float) -> float:
        """When the drive reaches an arc length."""
        return float(np.interp(arc, self._knots[1], self._knots[0]))

    def arc_at(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The arc length and the speed at each time."""
        times, arcs, speeds = self._knots
        knot = np.maximum(times.searchsorted(time, "right") - 1, 0)
        speed = np.interp(time, times, speeds)
        return arcs[knot] + (speeds[knot] + speed) / 2 * (time - times[knot]), speed

    def speed_at(self, arc: np.ndarray) -> np.ndarray:
        """The speed at each arc length."""
        return np.interp(arc, self._arc, self._speeds)

    def limit_at(self, arc: np.ndarray, haste: float) -> np.ndarray:
        """The speed at each arc length for a lawful driver who cruises and corners `haste` times as fast."""
        return np.interp(arc, self._arc, np.minimum(haste * self._usual, self._limits))

    def places(self, arc: np.ndarray) -> np.ndarray:
        """Rows of x, y, yaw and height at each arc length."""
        return interpolate(arc, self._arc, self._line)

    def pose_at(self, arc: np.ndarray) -> list[np.ndarray]:
        """The x, the y and the yaw at each arc length."""
        return [np.interp(arc, self._arc, column) for column in self._line.T[:3]]


def _least_nearby(speeds: float | np.ndarray, along: np.ndarray, arc: np.ndarray, reach: float) -> float | np.ndarray:
    """At each of `arc`, the least of the `speeds` at `along` from a little behind to a little beyond `reach`."""
    if not isinstance(speeds, np.ndarray):
        return speeds
    if speeds.min() == speeds.max():
        return speeds[0]
    after = along[1:-1].searchsorted(arc) + 1
    own = np.minimum(speeds[after - 1], speeds[after])
    size = 2 * _LIMIT_MARGIN_M + int(reach) + 1
    return minimum_filter1d(own, size, mode="nearest", origin=_LIMIT_MARGIN_M - size // 2)
