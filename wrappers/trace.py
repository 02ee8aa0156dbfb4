"""The record of one episode that pictures are drawn from."""

import dataclasses

from routegym.reward import Outcome
from routegym.state import SimulatorState


@dataclasses.dataclass
class Trace:
    """An episode so far. Positions are relative to the first state's origin."""

    first_state: SimulatorState
    steps: list[tuple[float, ...]] = dataclasses.field(default_factory=list)
    """For each step: x, y, yaw (NaN if unknown), route progress, the off-route metric, and the `RewardTerms`."""
    outcome: int = Outcome.RUNNING

    def add(self, step: tuple[float, ...]) -> None:
        """Record one more step."""
        self.steps.append(step)
