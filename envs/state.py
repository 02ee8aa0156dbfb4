"""What the simulator remembers of its episodes, and what a step returns."""

import collections
import functools
from typing import Any, NamedTuple

import jax

from routegym.envs.collisions import Trail
from routegym.envs.dynamics import Pose
from routegym.reward import RewardTerms
from routegym.reward.payment import Progress


class Speeding(NamedTuple):
    """What an episode has gained by driving over the limit."""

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
    trail: Trail
    progress: Progress
    speeding: Speeding | None  # `None` unless `rules=True`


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
