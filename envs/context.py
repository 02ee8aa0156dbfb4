"""What a user's own observation or reward term is given."""

import dataclasses
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from routegym import checks
from routegym.envs.dynamics import Pose

MAX_NEAREST = 1024


class NearbyUsers(NamedTuple):
    """Road users in the car's frame. Each field is (envs, k, ...), and 0 where not `valid`."""

    xy: jax.Array  # (envs, k, 2): the centre
    yaw: jax.Array  # relative to the car's, from -pi to pi
    heading: jax.Array  # (envs, k, 2): that yaw's cos and sin
    velocity: jax.Array  # (envs, k, 2): over the ground, not relative to the car
    size: jax.Array  # (envs, k, 2): length and width
    kind: jax.Array  # int32: a `Kind`
    id: jax.Array  # int32: the same throughout an episode
    valid: jax.Array  # bool


class NearbyEdges(NamedTuple):
    """Straight pieces of the road's edge in the car's frame. Each field is (envs, k, ...), and 0 where not `valid`."""

    xy: jax.Array  # (envs, k, 2): the piece's point that is closest to the car's centre
    start: jax.Array  # (envs, k, 2): the road is on the left of the way from here
    end: jax.Array  # (envs, k, 2)
    valid: jax.Array  # bool


class Surroundings(Protocol):
    """Answers a context's questions."""

    def road_users(self, k: int, ordered: bool) -> NearbyUsers: ...

    def road_edges(self, k: int, ordered: bool) -> NearbyEdges: ...

    def route_ahead(self, distances: jax.Array) -> jax.Array: ...


class RoadRules(Protocol):
    """Answers its questions on the rules of the road."""

    @property
    def speed_limit(self) -> jax.Array: ...

    @property
    def stop_line_distance(self) -> jax.Array: ...

    @property
    def light(self) -> jax.Array: ...

    @property
    def ran_red_light(self) -> jax.Array: ...


@dataclasses.dataclass(frozen=True)
class StepContext:
    """A batch of envs just after a step, with the envs on the first axis. In the car's frame, x is ahead and y is left.

    At a reset, `previous_pose` is `pose` and `action` is 0. What a function does not use is not computed.
    """

    pose: Pose  # each field is (envs,); relative to the scenario's origin
    previous_pose: Pose
    action: jax.Array  # (envs, 2), from -1 to 1
    size: jax.Array  # (envs, 2): the car's length and width
    timestep: jax.Array  # (envs,) int32
    route_progress: jax.Array  # (envs,); 0 in `Drive-v0`
    distance_to_goal: jax.Array  # (envs,): along the closest on-route path
    room: jax.Array  # (envs, 2): to the left and to the right edge of the on-route lanes
    contact: jax.Array  # (envs,) bool
    outcome: jax.Array  # (envs,) int32: an `Outcome`
    _surroundings: Surroundings
    _rules: RoadRules

    @property
    def speed_limit(self) -> jax.Array:
        """(envs,): in m/s, on the closest on-route path; inf where it is unknown."""
        return self._rules.speed_limit

    @property
    def stop_line_distance(self) -> jax.Array:
        """(envs,): along the route from the front bumper to the next light's stop line; inf if there is none.

        A line is the next until the bumper is 2 m over it, so this goes down to -2.
        """
        return self._rules.stop_line_distance

    @property
    def light(self) -> jax.Array:
        """(envs,) int32: that line's `Signal`. It is `UNKNOWN` if there is none, or if it does not bind the car."""
        return self._rules.light

    @property
    def ran_red_light(self) -> jax.Array:
        """(envs,) bool: whether the car has passed a stop line at red on this step."""
        return self._rules.ran_red_light

    def road_users(self, k: int, ordered: bool = True) -> NearbyUsers:
        """The `k` road users whose boxes are nearest to the car's centre, within 80 m.

        They come nearest first or, which is faster, in any order if `ordered` is false.
        """
        return self._surroundings.road_users(_checked(k), ordered)

    def road_edges(self, k: int, ordered: bool = True) -> NearbyEdges:
        """The `k` pieces of the road's edge that are nearest to the car's centre, within 50 m, ordered likewise."""
        return self._surroundings.road_edges(_checked(k), ordered)

    def route_ahead(self, distances: ArrayLike | jax.Array) -> jax.Array:
        """The points (envs, n, 2) of the closest on-route path at `distances` (n,) or (envs, n) ahead along it."""
        array = jnp.asarray(distances, jnp.float32)
        if array.ndim not in (1, 2):
            raise ValueError(f"distances must have shape (n,) or (envs, n), not {array.shape}")
        return self._surroundings.route_ahead(array)


def _checked(k: int) -> int:
    if checks.whole_number("k", k, minimum=1) > MAX_NEAREST:
        raise ValueError(f"k is over the limit of {MAX_NEAREST:,}")
    return int(k)
