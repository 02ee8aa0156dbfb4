"""What a picture shows of an episode."""

from typing import NamedTuple

import numpy as np

from routegym.envs.engine.batch import Batch
from routegym.envs.trajectories import Trajectory
from routegym.geometry import boxes_overlap, to_frame
from routegym.reward import Outcome
from routegym.scenarios import Scenario
from routegym.scenarios.delays import Delays
from routegym.state import RoadUsers

_SLACK_M = 0.05  # added to the car's size, so that rounding hides nobody whom the simulator found it to touch


class Moment(NamedTuple):
    """An episode at one step. Positions are relative to the scenario's origin."""

    timestep: int
    track: np.ndarray  # (n, 2): where the car has been, and last where it is
    yaw: float
    progress: float
    reward: float | None  # so far, if the route is rewarded
    outcome: int
    gaps: tuple[int, ...] = ()  # see `Trace.gaps`
    speed: float = 0.0
    speed_limit: float | None = None  # by default, the scenario's at the car's position
    contact: bool = False
    ran_red_light: bool = False  # at any step so far
    delays: Delays | None = None

    @classmethod
    def in_batch(cls, batch: Batch, env: int, reward: float | None) -> "Moment":
        """An env as it is now, with no track behind the car."""
        column, at, pose = batch.column(env), batch.at, batch.at.state.pose
        return cls(
            timestep=int(column[at.state.timestep]),
            track=np.array([[column[pose.x], column[pose.y]]]),
            yaw=column[pose.yaw],
            progress=column[at.route_progress],
            reward=reward,
            outcome=int(column[at.state.outcome]),
            speed=column[pose.speed],
            contact=column[at.contact] > 0,
            delays=batch.delays(env),
        )

    @classmethod
    def along(cls, scenario: Scenario, trajectory: Trajectory, timestep: int) -> "Moment":
        """A recorded episode after this many steps."""
        so_far = slice(timestep + 1)
        return cls(
            timestep=timestep,
            track=trajectory.xy[so_far] - scenario.origin,
            yaw=trajectory.yaw.item(timestep),
            progress=trajectory.route_progress.item(timestep),
            reward=float(trajectory.reward[so_far].sum()),
            outcome=trajectory.outcome if timestep == len(trajectory.xy) - 1 else Outcome.RUNNING,
            speed=trajectory.speed.item(timestep),
            speed_limit=trajectory.speed_limit.item(timestep),
            contact=trajectory.contact.item(timestep),
            ran_red_light=bool(trajectory.ran_red_light[so_far].any()),
            delays=trajectory.delays_at(timestep),
        )

    @property
    def xy(self) -> np.ndarray:
        return self.track[-1]

    def touched(self, size: tuple[float, float], others: RoadUsers) -> np.ndarray:
        """Which of the road users a car of this size touches."""
        offset = others.xy - self.xy
        x, y = to_frame(offset[:, 0], offset[:, 1], np.cos(self.yaw), np.sin(self.yaw))
        turn, roomy = others.yaw - self.yaw, (size[0] + _SLACK_M, size[1] + _SLACK_M)
        return self.contact & boxes_overlap(x, y, np.cos(turn), np.sin(turn), roomy, tuple(others.size.T))
