"""Tracks at the simulator's rate."""

from collections.abc import Sequence

import numpy as np

from routegym.geometry import interpolate, norm
from routegym.scenarios.recording import Track
from routegym.scenarios.scenario import LENGTH, STEP, STEP_S, USER, Unusable, X, Y

Z = 9  # the column that `resample` adds to those of `Scene.traffic`
MAX_STEPS = 36_000  # an hour
MAX_TRAFFIC_ROWS = 5_000_000  # road users times the steps that each is present for
_MAX_GAP_S = 1.5  # a road user that goes unseen for longer, and for over twice its usual interval, is absent
_SPARSE_S = 0.45  # between states farther apart than this, a straight line would cut corners
_ON_STEP = 0.25  # a time this close to a step, in steps, is that step: clocks jitter


def _completed(track: Track, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct times in order, and rows of x, y, yaw, velocity and height, of which only that may be unknown."""
    rows = np.column_stack([track.xy, track.yaw, track.velocity])
    z = np.full(len(rows), np.nan) if track.z is None else track.z
    if (times[1:] <= times[:-1]).any():
        times, first = np.unique(times, return_index=True)
        rows, z = rows[first], z[first]
    if not np.isfinite(rows).all():
        if not np.isfinite(rows[:, :2]).all() or np.isinf(rows).any():
            raise Unusable(f"road user {track.name} has a state that is not finite")
        # A backward difference, because an observed velocity must not give away the next position.
        moved = np.diff(rows[:, :2], axis=0) / np.diff(times)[:, None] if len(times) > 1 else np.zeros((1, 2))
        moved = np.concat([moved[:1], moved])[: len(times)]
        rows[:, 3:] = np.where(np.isnan(rows[:, 3:]), moved, rows[:, 3:])
        yaw = np.where(norm(rows[:, 3:]) > 0.2, np.arctan2(rows[:, 4], rows[:, 3]), np.nan)
        yaw = np.where(np.isnan(rows[:, 2]), yaw, rows[:, 2])
        known = np.flatnonzero(~np.isnan(yaw))
        rows[:, 2] = (
            yaw[known[np.maximum(known.searchsorted(np.arange(len(yaw)), "right") - 1, 0)]] if len(known) else 0
        )
    if (abs(rows[1:, 2] - rows[:-1, 2]) > np.pi).any():
        rows[:, 2] = np.unwrap(rows[:, 2])
    return times, np.column_stack([rows, z])


def _gaps(times: np.ndarray) -> np.ndarray:
    """The indices of the times after which a road user is absent for a while."""
    intervals = times[1:] - times[:-1]
    if intervals.max(initial=0) <= _MAX_GAP_S:
        return np.empty(0, int)
    return np.flatnonzero(intervals > max(_MAX_GAP_S, 2 * np.quantile(intervals, 0.5, method="lower")))


def _bulge(at: np.ndarray, times: np.ndarray, xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """From the chord between two states that are far apart, to the cubic curve that has their headings."""
    before = np.clip(times.searchsorted(at) - 1, 0, len(times) - 2)
    interval, chord = times[before + 1] - times[before], xy[before + 1] - xy[before]
    share, length = np.clip((at - times[before]) / interval, 0, 1)[:, None], norm(chord)[:, None]
    leaves, arrives = (length * np.column_stack([np.cos(yaw[i]), np.sin(yaw[i])]) - chord for i in (before, before + 1))
    forwards = (interval > _SPARSE_S) & (np.maximum(norm(leaves), norm(arrives)) < 1.2 * length[:, 0])
    return forwards[:, None] * share * (1 - share) * ((1 - share) * leaves - share * arrives)


def resample(tracks: Sequence[Track], origin: np.ndarray) -> np.ndarray:
    """The rows of `Scene.traffic`, in float64 and in order of road user, and then a column of heights or NaN."""
    spans = np.array([(0, 0) if t.times is None else (t.times.min(), t.times.max()) for t in tracks]).reshape(-1, 2)
    if not ((spans >= 0) & (spans < MAX_STEPS * STEP_S)).all():
        raise Unusable(f"a time is outside the limit of 0 to {MAX_STEPS * STEP_S:.0f} s")
    first = np.ceil(spans[:, 0] / STEP_S - _ON_STEP).astype(int)
    last = np.floor(spans[:, 1] / STEP_S + _ON_STEP).astype(int)
    last[[track.times is None for track in tracks]] = last.max(initial=0)
    if (last - first + 1).sum() > MAX_TRAFFIC_ROWS:
        raise Unusable(f"the traffic is over the limit of {MAX_TRAFFIC_ROWS:,} states at 10 Hz")
    blocks = [np.empty((0, 10))]
    for user, track in enumerate(tracks):
        if not all(0 <= side < np.inf for side in track.size):
            raise Unusable(f"road user {track.name} has a size that is negative or not finite")
        times, rows = _completed(track, np.zeros(1) if track.times is None else track.times)
        steps = np.arange(first[user], last[user] + 1)
        if track.lapses and len(gaps := _gaps(times)):
            edges = np.column_stack([times[gaps] / STEP_S + _ON_STEP, times[gaps + 1] / STEP_S - _ON_STEP])
            steps = steps[edges.ravel().searchsorted(steps) % 2 == 0]
        block = np.empty((len(steps), 10))
        block[:, STEP], block[:, USER], block[:, LENGTH:Z] = steps, user, track.size
        rows[:, :2] -= origin
        at_steps = rows if np.array_equal(steps * STEP_S, times) else interpolate(steps * STEP_S, times, rows)
        block[:, X:LENGTH], block[:, Z] = at_steps[:, :-1], at_steps[:, -1]
        if len(times) > 1 and (times[1:] - times[:-1]).max() > _SPARSE_S:
            block[:, X : Y + 1] += _bulge(steps * STEP_S, times, rows[:, :2], rows[:, 2])
        blocks.append(block)
    return np.concat(blocks)
