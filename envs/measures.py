"""The measures of an episode, and its driving score. The score's form and bounds follow nuPlan's closed-loop score."""

from typing import NamedTuple

import numpy as np

from routegym.envs.comfort import Comfort
from routegym.envs.engine.batch import Batch
from routegym.envs.readings import Reading
from routegym.envs.rules import MAX_EXCESS_SPEED_M_S
from routegym.reward import Outcome

MIN_PROGRESS = 0.2  # so that standing still scores nothing
SAFE_TIME_TO_COLLISION_S = 0.95
_PROGRESS_WEIGHT, _SAFETY_WEIGHT, _SPEED_WEIGHT, _COMFORT_WEIGHT = 5, 5, 4, 2
BLAMELESS = Outcome.GOAL, Outcome.TIME_LIMIT


class Episode(NamedTuple):
    """How one scenario went."""

    scenario: str
    steps: int
    reward: float  # the episode's return
    route_progress: float
    outcome: Outcome
    contact: bool  # whether the SDC ever touched a road user, whoever was to blame
    red_lights: int  # how many it ran
    speeding: float  # m/s over the limit, as a mean over all steps
    min_time_to_collision: float  # seconds; infinite if it was never on course to touch anyone
    comfortable: bool
    mean_log_distance: float  # metres from where the log was at the same step
    final_log_distance: float
    driving_score: float

    @property
    def failed(self) -> bool:
        """Whether it missed the goal, or reached it with no score, as through a red light."""
        return self.outcome != Outcome.GOAL or self.driving_score == 0


def driving_score(
    *, at_fault: bool, progress: float, min_time_to_collision: float, speeding: float, comfortable: bool
) -> float:
    """A score from 0 to 1. `at_fault` is whether the car collided, left the road or the route, or ran a red light."""
    if at_fault or progress < MIN_PROGRESS:
        return 0.0
    points = (
        _PROGRESS_WEIGHT * min(progress, 1)
        + _SAFETY_WEIGHT * (min_time_to_collision > SAFE_TIME_TO_COLLISION_S)
        + _SPEED_WEIGHT * max(0, 1 - speeding / MAX_EXCESS_SPEED_M_S)
        + _COMFORT_WEIGHT * comfortable
    )
    return points / (_PROGRESS_WEIGHT + _SAFETY_WEIGHT + _SPEED_WEIGHT + _COMFORT_WEIGHT)


class Tally:
    """The measures so far of the episode in each env of a batch."""

    def __init__(self, batch: Batch):
        self._batch, self._comfort = batch, Comfort(batch.count)
        self._reward, self._red_lights, self._excess_speed, self._log_distance = np.zeros((4, batch.count))
        self._touched, self._strayed = np.zeros((2, batch.count), bool)
        self._soonest = np.full(batch.count, np.inf)

    def add(self, reading: Reading) -> None:
        """Take the batch's latest step. A start is not the policy's doing, so only a contact counts there."""
        rows, at = self._batch.rows, self._batch.at
        timestep = rows[at.state.timestep]
        goes_on = timestep > 0
        excess_speed = np.maximum(reading.speed - reading.speed_limit, 0)
        self._reward = np.where(goes_on, self._reward + rows[at.reward], 0)
        self._red_lights = np.where(goes_on, self._red_lights + reading.ran_red_light, 0)
        self._excess_speed = np.where(goes_on, self._excess_speed + excess_speed, 0)
        self._log_distance = np.where(goes_on, self._log_distance + reading.log_distance, 0)
        self._soonest = np.where(goes_on, np.minimum(self._soonest, reading.time_to_collision), np.inf)
        self._strayed = goes_on & (self._strayed | (rows[at.off_route_distance] > 0))
        self._touched = (goes_on & self._touched) | (rows[at.contact] > 0)
        self._comfort.add(timestep, reading.vx, reading.vy, rows[at.state.pose.yaw].astype(np.float64))
        self._reading = reading

    def episode(self, env: int) -> Episode:
        """The episode that has just ended in an env."""
        column, at = self._batch.column(env), self._batch.at
        steps, outcome = int(column[at.state.timestep]), Outcome(int(column[at.state.outcome]))
        progress = column[at.route_progress]
        red_lights = int(self._red_lights[env])
        speeding = self._excess_speed.item(env) / steps
        comfortable = self._comfort.of(env, steps)
        # Settings can let an episode go on after a red light or off the route, and must not change its score.
        at_fault = outcome not in BLAMELESS or red_lights > 0 or self._strayed.item(env)
        score = driving_score(
            at_fault=at_fault,
            progress=progress,
            min_time_to_collision=self._soonest.item(env),
            speeding=speeding,
            comfortable=comfortable,
        )
        return Episode(
            scenario=self._batch.scenario(env).name,
            steps=steps,
            reward=self._reward.item(env),
            route_progress=progress,
            outcome=outcome,
            contact=self._touched.item(env),
            red_lights=red_lights,
            speeding=speeding,
            min_time_to_collision=self._soonest.item(env),
            comfortable=comfortable,
            mean_log_distance=self._log_distance.item(env) / steps,
            final_log_distance=self._reading.log_distance.item(env),
            driving_score=score,
        )
