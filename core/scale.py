"""How far the default distances shrink on a route that is too small or too tight for a full-sized car's."""

import numpy as np

from routegym.geometry import arc_lengths, norm, simplify, turns
from routegym.projection import MAX_DISTANCE_M


def scale_of(line: np.ndarray, closed: bool) -> float:
    """The share of `MAX_DISTANCE_M` within which no drive along a line (n, 2 or more) saves a fifth of it."""
    line = line[:, :2]
    limit = _limit(line, closed)
    if limit < MAX_DISTANCE_M:
        limit = max(limit, _limit(_without_noise(line), closed))
    if closed:
        # On a loop that is thinner than the limit, either way round would count as the right one.
        centred = line - line.mean(axis=0)
        thickness = np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0])
        if thickness > limit / 10:
            limit = min(limit, thickness / 2)
    return float(min(limit / MAX_DISTANCE_M, 1.0))


def _limit(line: np.ndarray, closed: bool) -> float:
    turn = turns(np.concat([line, line[1:2]]) if closed else line)
    # A metre to the inside saves a bend's angle, and more at a corner, up to what a step can reach.
    saved = np.maximum(turn, 2 * np.tan(np.minimum(turn, 2) / 2)).sum()
    return arc_lengths(line)[-1] / (4 + 6 * saved)


def _without_noise(line: np.ndarray) -> np.ndarray:
    """A line simplified so that noise does not count as turning."""
    arc = arc_lengths(line)
    tolerance = min(MAX_DISTANCE_M / 5, arc[-1] / 200)
    seeds = np.diff(arc // (200 * tolerance), prepend=-1) > 0
    seeds[-1] = True
    coarse = line[simplify(line, seeds, tolerance)]
    if arc_lengths(coarse)[-1] > 0.97 * arc[-1] or len(line) < 5:
        return coarse
    # What was lost may be small bends. Those are smooth from point to point, and noise is not.
    roughness = np.median(norm(np.diff(line, 4, axis=0))) / 2
    return line[simplify(line, seeds, float(np.clip(roughness, tolerance / 50, tolerance)))]
