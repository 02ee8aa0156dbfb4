"""How far the default distances shrink on a route that is too small or too tight for a full-sized car's."""

from typing import NamedTuple

import numpy as np

from routegym.geometry import arc_lengths, norm, simplify, turns
from routegym.projection import MAX_DISTANCE_M


class Scale(NamedTuple):
    """What a line's shape allows."""

    factor: float  # the share of `MAX_DISTANCE_M` within which no drive along it saves a fifth of it
    real_share: float  # of its length, what is not noise


def scale_of(line: np.ndarray, closed: bool) -> Scale:
    """The scale of a line (n, 2 or more)."""
    line = line[:, :2]
    limit, real_share = _limit(line, closed), 1.0
    if limit < MAX_DISTANCE_M:
        clean, noisy = _without_noise(line)
        limit = max(limit, _limit(clean, closed))
        if noisy:
            real_share = arc_lengths(clean)[-1] / arc_lengths(line)[-1]
    if closed:
        # On a loop that is thinner than the limit, either way round would count as the right one.
        centred = line - line.mean(axis=0)
        thickness = np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0])
        if thickness > limit / 10:
            limit = min(limit, thickness / 2)
    return Scale(float(min(limit / MAX_DISTANCE_M, 1.0)), real_share)


def _limit(line: np.ndarray, closed: bool) -> float:
    turn = turns(np.concat([line, line[1:2]]) if closed else line)
    # A metre to the inside saves a bend's angle, and more at a corner, up to what a step can reach.
    saved = np.maximum(turn, 2 * np.tan(np.minimum(turn, 2) / 2)).sum()
    return arc_lengths(line)[-1] / (4 + 6 * saved)


def _without_noise(line: np.ndarray) -> tuple[np.ndarray, bool]:
    """A line simplified so that noise does not count as turning, and whether it has any to speak of."""
    arc = arc_lengths(line)
    tolerance = min(MAX_DISTANCE_M / 5, arc[-1] / 200)
    seeds = np.diff(arc // (200 * tolerance), prepend=-1) > 0
    seeds[-1] = True
    if len(line) < 16:
        return line[simplify(line, seeds, tolerance)], False
    # Bends, however small, are smooth from point to point. This is about five standard deviations of noise.
    roughness = float(np.median(norm(np.diff(line, 4, axis=0)))) / 2
    if roughness > tolerance:
        widest = min(MAX_DISTANCE_M, np.hypot(*np.ptp(line, axis=0)) / 20)
        return line[simplify(line, seeds, min(roughness, max(tolerance, widest)))], True
    coarse = line[simplify(line, seeds, tolerance)]
    if arc_lengths(coarse)[-1] > 0.97 * arc[-1]:
        return coarse, False
    return line[simplify(line, seeds, max(roughness, tolerance / 50))], True
