"""Shares, means and medians of episodes, with 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

_TAIL = 0.025  # on each side of a 95% interval
_Z = 1.959964  # the normal quantile that leaves that tail


class Rate(NamedTuple):
    """A share of the episodes, with its 95% Wilson score interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: int, count: int) -> "Rate":
        middle, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
        low, high = ((middle + sign * spread) / (count + _Z**2) for sign in (-1, 1))
        return cls(hits / count, low if hits else 0.0, high if hits < count else 1.0)


class Estimate(NamedTuple):
    """A measure over all episodes, with its 95% interval. Too few episodes leave `high` infinite."""

    value: float
    low: float
    high: float


def share(flags: Sequence[bool]) -> Estimate:
    """The share that is true, with Wilson's interval."""
    return Estimate(*Rate.of(sum(flags), len(flags)))


def mean(values: Sequence[float]) -> Estimate:
    """The mean of values of at least 0, with Student's interval."""
    count, value = len(values), float(np.mean(values))
    if count < 2:
        return Estimate(value, 0.0, math.inf)
    spread = float(special.stdtrit(count - 1, 1 - _TAIL) * np.std(values, ddof=1)) / math.sqrt(count)
    return Estimate(value, max(value - spread, 0.0), value + spread)


def mean_score(scores: Sequence[float]) -> Estimate:
    """The mean of values from 0 to 1, with Agresti and Coull's interval, which adds about two 0s and two 1s to them.

    Student's would be far too narrow after a few episodes that happen to hold no failure.
    """
    array, added = np.asarray(scores, np.float64), _Z**2 / 2
    count = len(array) + 2 * added
    middle = float(array.sum() + added) / count
    variance = float((array**2).sum() + added) / count - middle**2
    spread = _Z * math.sqrt(variance / count)
    return Estimate(float(array.mean()), max(middle - spread, 0.0), min(middle + spread, 1.0))


def median(values: Sequence[float]) -> Estimate:
    """The median of values from 0 to infinity, between the two of them that the sign test gives."""
    count = len(values)
    ordered = [0.0, *sorted(values), math.inf]
    rank = int((special.bdtr(np.arange(count), count, 0.5) <= _TAIL).sum())
    return Estimate(float(np.median(values)), ordered[rank], ordered[-1 - rank])
