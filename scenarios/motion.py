"""Plausible driving along a line, for generated traffic and for tasks that come with no recorded drive."""

import numpy as np

from routegym.geometry import arc_lengths, directions, interpolate

_CORNERING_M_S2 = 3.0
_SPEEDING_UP_M_S2 = 2.0
_BRAKING_M_S2 = 2.5


class Drive:
    """A drive along `line` (n, 2 or 3) at `cruise`, slowing for bends.

    It starts at `start_speed` if that is given. `slow` is an arc length, the speed to slow to there, and the
    seconds to wait if that speed is 0.
    """

    def __init__(
        self,
        line: np.ndarray,
        cruise: float,
        start_speed: float | None = None,
        slow: tuple[float, float, float] | None = None,
    ):
        along = arc_lengths(line)
        arc = np.linspace(0, along[-1], int(along[-1]) + 3)
        line = interpolate(arc, along, line)
        heading = directions(line)
        yaw = np.unwrap(np.arctan2(heading[:, 1], heading[:, 0]))
        curvature = abs(np.interp(arc + 3, arc, yaw) - np.interp(arc - 3, arc, yaw)) / 6
        squared = np.minimum(cruise**2, _CORNERING_M_S2 / (curvature + 1e-6))
        self._bend_speeds, self._cruise = np.sqrt(_CORNERING_M_S2 / (curvature + 1e-6)), cruise
        if slow is not None:
            slowest = min(max(int(arc.searchsorted(slow[0])), 2), len(arc) - 2)
            squared[slowest] = min(squared[slowest], slow[1] ** 2)
        brake, gain = 2 * _BRAKING_M_S2 * arc, 2 * _SPEEDING_UP_M_S2 * arc
        squared = np.minimum.accumulate((squared + brake)[::-1])[::-1] - brake
        if start_speed is not None:
            squared = np.maximum(squared, start_speed**2 - 2 * brake)
            squared[0] = start_speed**2
        speed = np.sqrt(np.maximum(np.minimum.accumulate(squared - gain) + gain, 0))
        time = np.concat([[0], np.cumsum(2 * np.diff(arc) / (speed[1:] + speed[:-1]))])
        z = line[:, 2] if line.shape[1] > 2 else np.zeros(len(line))
        self._line, self._arc = np.column_stack([line[:, :2], yaw, z]), arc
        self._knots = np.stack([time, arc, speed])
        if slow is not None and slow[1] == 0:
            self._knots = np.insert(self._knots, slowest, self._knots[:, slowest], axis=1)
            self._knots[0, slowest + 1 :] += slow[2]
        self.length, self.duration = float(arc[-1]), float(self._knots[0, -1])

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
        return np.interp(arc, self._knots[1], self._knots[2])

    def limit_at(self, arc: np.ndarray, haste: float) -> np.ndarray:
        """The speed at each arc length for a driver who cruises and corners `haste` times as fast."""
        return haste * np.minimum(np.interp(arc, self._arc, self._bend_speeds), self._cruise)

    def places(self, arc: np.ndarray) -> np.ndarray:
        """Rows of x, y, yaw and height at each arc length."""
        return interpolate(arc, self._arc, self._line)

    def poses(self, time: np.ndarray, ahead: float = 0.0) -> np.ndarray:
        """Rows of x, y, yaw and speed at each time, `ahead` metres farther along the line."""
        arc, speed = self.arc_at(time)
        return np.column_stack([interpolate(arc + ahead, self._arc, self._line[:, :3]), speed])
