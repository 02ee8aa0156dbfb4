"""Landmarks: numbers that two scenes have in common where they have a road in common.

A landmark is where, and in which direction, a lane's centre line crosses a fixed grid in map coordinates. That does
not depend on how a map was cropped, or on how its lanes were cut into pieces. Saved policies hold landmarks, so
what is computed here must stay as it is.
"""

from typing import NamedTuple

import numpy as np

from routegym.scenarios.scenario import Scene

SAME_ROAD = 8  # landmarks in common: about 40 m of one lane. Unrelated maps that overlap share a few by chance.

_AXIS_M = 20.0  # to either side of an axis: the width of a road that is drawn along it
_AXIS_SIN = 0.05  # 3 degrees
_GRID_M = 10.0
_GRID_OFFSET_M = 3.37  # made-up roads lie on round numbers, where rounding errors would decide the cell
_POSITION_BIN_M = 0.5
_DIRECTION_BINS = 60  # in half a turn
_BIN_OFFSETS = (0.23, 0.73)  # in bins; values on either side of an edge of one binning are together in the other
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # a large odd number, to hash several integers into one


class Landmarks(NamedTuple):
    """A scene's distinct landmarks. Made-up maps begin along the x or y axis, so lanes there coincide by chance."""

    on_axes: np.ndarray
    elsewhere: np.ndarray

    @property
    def enough_on_axes(self) -> float:
        """How many of `on_axes` another scene must have, to be of the same place for that alone: half of the road."""
        return max(SAME_ROAD, (len(self.on_axes) + len(self.elsewhere)) / 2)


def landmarks(scene: Scene) -> Landmarks:
    """The landmarks of a scene's road."""
    start = scene.road[:, 0:2] + scene.origin - _GRID_OFFSET_M
    end = scene.road[:, 3:5] + scene.origin - _GRID_OFFSET_M
    step = end - start

    # Each piece crosses some grid lines along x (axis 0) and some along y (axis 1).
    first_line = np.ceil(np.minimum(start, end) / _GRID_M).astype(int).ravel()
    counts = np.ceil(np.maximum(start, end) / _GRID_M).astype(int).ravel() - first_line
    run = np.arange(len(counts)).repeat(counts)
    line = first_line[run] + np.arange(len(run)) - (counts.cumsum() - counts)[run]
    piece, axis = np.divmod(run, 2)

    share = (line * _GRID_M - start[piece, axis]) / step[piece, axis]
    position = start[piece, 1 - axis] + share * step[piece, 1 - axis]
    direction = np.arctan2(step[piece, 1], step[piece, 0])

    offset = np.array(_BIN_OFFSETS)[:, None]
    binning = np.arange(len(offset))[:, None]
    position_bin = np.floor(position / _POSITION_BIN_M + offset)
    direction_bin = np.floor(direction / np.pi * _DIRECTION_BINS + offset) % _DIRECTION_BINS
    hashed = np.zeros(position_bin.shape, np.uint64)
    for part in (binning, axis, line, position_bin, direction_bin):
        hashed = (hashed + part.astype(np.int64).view(np.uint64)) * _MIXER
    marks = hashed.view(np.int64)

    parallel = abs(np.sin(direction - axis * np.pi / 2)) < _AXIS_SIN
    on_axes = parallel & (abs(position + _GRID_OFFSET_M) < _AXIS_M)
    return Landmarks(np.unique(marks[:, on_axes]), np.unique(marks[:, ~on_axes]))
