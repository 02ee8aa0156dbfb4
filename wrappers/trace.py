"""The record of one episode that pictures are drawn from."""

import dataclasses

import numpy as np

from routegym.geometry import arc_lengths, norm
from routegym.reward import Outcome, RewardTerms
from routegym.state import SimulatorState

MAX_ENTRIES = 4096
XY, YAW, PROGRESS, OFF_ROUTE, TERMS = slice(0, 2), 2, 3, 4, slice(5, None)  # the columns of an entry
_STRAIGHT = 0.95  # the share of the distance driven that a line must cover to stand for it


@dataclasses.dataclass(eq=False)
class Trace:
    """An episode so far, in bounded memory. Positions are relative to the first state's origin.

    Each step has an entry until there are `MAX_ENTRIES`. Neighbours are then merged: a merged entry has the pose
    and progress of its last step, the peak of the off-route metric, and the sum of each reward term.
    """

    first_state: SimulatorState
    steps: list[tuple[float, ...]] = dataclasses.field(default_factory=list)
    """For each entry: x, y, yaw (NaN if unknown), route progress, the off-route metric, and the reward terms."""
    outcome: int = Outcome.RUNNING
    term_names: tuple[str, ...] = RewardTerms._fields

    def __post_init__(self) -> None:
        # For the start and each merged entry, which come first in `steps`:
        self._merged_timesteps = np.zeros(1, int)
        self._merged_odometer = np.zeros(1)

    def add(self, step: tuple[float, ...]) -> None:
        """Record one more step."""
        if len(self.steps) >= MAX_ENTRIES:
            self._merge()
        self.steps.append(step)

    def reroute(self, state: SimulatorState) -> None:
        """Take the paths, the goal and the origin of a later state."""
        first = self.first_state
        dx, dy = (first.origin - state.origin).tolist()
        self.steps = [(x + dx, y + dy, *rest) for x, y, *rest in self.steps]
        self.first_state = state._replace(xy=first.map_xy - state.origin, yaw=first.yaw)

    def table(self, entries: int | None = None) -> np.ndarray:
        """A row for the start, and then one for each of the first `entries`, or of all."""
        yaw = np.nan if self.first_state.yaw is None else self.first_state.yaw
        start = *self.first_state.xy, yaw, 0.0, 0.0, *[0.0] * len(self.term_names)
        return np.array([start, *self.steps[:entries]])

    @property
    def timesteps(self) -> np.ndarray:
        """The steps taken at the start, which is 0, and by the end of each entry."""
        merged = self._merged_timesteps
        unmerged = len(self.steps) + 1 - len(merged)
        return np.concat([merged, merged[-1] + 1 + np.arange(unmerged)])

    @property
    def track(self) -> np.ndarray:
        """The position at each of `timesteps`."""
        return np.array([self.first_state.xy, *(step[XY] for step in self.steps)])

    @property
    def gaps(self) -> np.ndarray:
        """The indices of `track` that the car did not reach in a straight line from the position before."""
        track = self.track
        lines, driven = norm(np.diff(track, axis=0)), np.diff(self._odometer(track))
        return 1 + np.flatnonzero(lines < _STRAIGHT * driven - 1e-6)

    def _odometer(self, track: np.ndarray) -> np.ndarray:
        """The distance driven at each of `timesteps`."""
        merged = self._merged_odometer
        return np.concat([merged[:-1], merged[-1] + arc_lengths(track[len(merged) - 1 :])])

    def _merge(self) -> None:
        """Halve the entries. Time, distance and reward get equal shares, so a long wait crowds out no drive."""
        steps = np.array(self.steps)
        timesteps, odometer = self.timesteps[1:], self._odometer(self.track)[1:]
        earnings = abs(steps[:, TERMS]).sum(axis=1).cumsum()
        clock = sum(measure / measure[-1] for measure in (timesteps, odometer, earnings) if 0 < measure[-1] < np.inf)
        tick = np.ceil(clock / np.max(clock) * (MAX_ENTRIES // 2))
        _, first = np.unique(tick, return_index=True)
        last = np.append(first[1:], len(steps)) - 1

        merged = steps[last]
        merged[:, OFF_ROUTE] = np.maximum.reduceat(steps[:, OFF_ROUTE], first)
        merged[:, TERMS] = np.add.reduceat(steps[:, TERMS], first)
        self.steps = list(map(tuple, merged.tolist()))
        self._merged_timesteps = np.append(0, timesteps[last])
        self._merged_odometer = np.append(0, odometer[last])
