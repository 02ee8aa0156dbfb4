"""What the simulator remembers of its episodes, and what a step returns."""

import collections
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.dynamics import Pose
from routegym.reward import RewardTerms
from routegym.reward.payment import Progress
from routegym.scenarios.delays import Delays

TRAIL_POINTS, TRAIL_STEPS = 3, 10  # so a lane is just entered for two to three seconds


class Trail(NamedTuple):
    """Where the SDC was at each of its last whole seconds; each field is (envs, 3)."""

    x: Array
    y: Array

    @classmethod
    def at(cls, pose: Pose) -> "Trail":
        return cls(jnp.tile(pose.x[:, None], TRAIL_POINTS), jnp.tile(pose.y[:, None], TRAIL_POINTS))

    def extended(self, pose: Pose, timestep: Array) -> "Trail":
        due = timestep[:, None] % (TRAIL_POINTS * TRAIL_STEPS) == jnp.arange(TRAIL_POINTS) * TRAIL_STEPS
        return Trail(jnp.where(due, pose.x[:, None], self.x), jnp.where(due, pose.y[:, None], self.y))


class Offences(NamedTuple):
    """What an episode has gained by driving over the limit, or beside the lanes."""

    unpaid: jax.Array  # (...): the share of the route whose pay was withheld
    steps_saved: jax.Array  # (...)


class EnvState(NamedTuple):
    """Episodes in progress, with any batch shape. Positions are relative to the scenario's origin."""

    scenario: jax.Array  # (...) int32: its place in the simulator
    timestep: jax.Array  # (...) int32
    outcome: jax.Array  # (...) int32: an `Outcome`
    pose: Pose
    in_goal: jax.Array  # (...) bool: see `SimulatorState`
    z: jax.Array  # (...): the height of the road under the SDC
    cursor: jax.Array  # (..., paths): where the observation follows each on-route path
    path: jax.Array  # (...) int32: the closest of them
    touching: jax.Array  # (..., 8) int32: the road users whose contact with the SDC has been judged
    trail: Trail | None  # only under replay
    progress: Progress
    offences: Offences | None  # `None` unless `rules=True`
    delays: Delays | None  # only if the traffic reacts


class TimeStep(NamedTuple):
    """What a step returns; each field has the state's batch shape first."""

    observation: Any  # an array, or a dict of them if `observe` gives one
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    outcome: jax.Array
    route_progress: jax.Array
    off_route_distance: jax.Array
    reward_terms: Any  # a named tuple: the fields of `RewardTerms`, and then the names in `terms`
    contact: jax.Array  # whether the SDC touches a road user, whoever is to blame


@functools.cache
def terms_type(added: tuple[str, ...]) -> Any:
    """The type of `TimeStep.reward_terms`."""
    return collections.namedtuple("RewardTerms", RewardTerms._fields + added) if added else RewardTerms
