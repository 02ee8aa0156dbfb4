"""Choosing scenarios by their logs."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from routegym import checks
from routegym.scenarios.drivable import is_drivable
from routegym.scenarios.progress import progress_bar
from routegym.scenarios.scenario import STEP_S, Scenario

_MOST_TURN_RAD = 4 * math.pi  # a bound above this was surely meant in degrees


class Bounds(NamedTuple):
    """The least and the most of something, both included."""

    low: float
    high: float

    @classmethod
    def of(cls, name: str, low: float | None, high: float | None) -> "Bounds":
        """From the arguments `min_<name>` and `max_<name>`, either of which may be left out."""
        bounds = cls(
            0.0 if low is None else checks.non_negative(f"min_{name}", low),
            math.inf if high is None or high == math.inf else _upper(f"max_{name}", high),
        )
        if bounds.low > bounds.high:
            raise ValueError(f"min_{name} ({low}) must not be above max_{name} ({high})")
        return bounds

    def hold(self, value: float) -> bool:
        return self.low <= value <= self.high


def _upper(name: str, value: float) -> float:
    try:
        return checks.non_negative(name, value)
    except ValueError:
        raise ValueError(f"{name} must be a number of at least 0, or infinity, not {value!r}") from None


def matching(scenarios: Iterable[Scenario], seconds: Bounds, turn: Bounds, drivable: bool | None) -> np.ndarray:
    """A mask of the scenarios that `ScenarioSet.filter` keeps. They are looked at one at a time."""
    for name, bound in zip(("min_turn", "max_turn"), turn, strict=True):
        if _MOST_TURN_RAD < bound < math.inf:
            raise ValueError(f"{name} is in radians, and {bound:g} is over two full circles: use math.radians")
    if not isinstance(drivable, bool | np.bool_ | None):
        raise ValueError(f"drivable must be True, False or None, not {drivable!r}")

    def matches(scenario: Scenario) -> bool:
        if not seconds.hold(_seconds(scenario)) or not turn.hold(_turn(scenario)):
            return False
        return drivable is None or is_drivable(scenario) == drivable

    return np.fromiter(map(matches, progress_bar(scenarios, desc="filtering", unit="scenario")), bool)


def _seconds(scenario: Scenario) -> float:
    return round((len(scenario.log) - 1) * STEP_S, 6)  # or 3 steps would be over 0.3 s


def _turn(scenario: Scenario) -> float:
    """The angle between the log's leftmost and rightmost headings."""
    return float(np.ptp(np.unwrap(scenario.log[:, 2])))
