"""The observation vector: how the simulator writes it, and how a driver reads it back."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from routegym.arrays import Array
from routegym.envs.engine.bank import NEIGHBOURS
from routegym.envs.traffic import Neighbours
from routegym.wrappers.observation import BOUND, DISTANCE_SCALE_M, POINT_SCALE_M, ROOM_SCALE_M, ROUTE_FEATURES

_OWN_SCALE = np.array([20, 1, 15, 3], np.float32)  # speed, yaw rate, length, width
_USER_SCALE = np.array([40, 40, 20, 20, 1, 1, 15, 3], np.float32)  # x, y, vx, vy, cos, sin, length, width
OWN_FEATURES = len(_OWN_SCALE) + ROUTE_FEATURES
OBSERVATION_SIZE = OWN_FEATURES + NEIGHBOURS * len(_USER_SCALE)


def observe(own: list[Array], route: list[Array], near: Neighbours) -> Array:
    """The observations (envs, `OBSERVATION_SIZE`)."""
    o = near.traffic
    seen = o._replace(vx=o.vx - own[0][:, None])[: len(_USER_SCALE)]
    users = [jnp.where(near.present, field / scale, 0) for field, scale in zip(seen, _USER_SCALE, strict=True)]
    blocks = [jnp.stack(own, axis=-1) / _OWN_SCALE, *route, *users]
    return jnp.concat([jnp.clip(block, -BOUND, BOUND) for block in blocks], axis=-1)


class View(NamedTuple):
    """An observation in metres and seconds, in the car's frame: x is ahead and y is to the left."""

    speed: Array  # (...)
    yaw_rate: Array
    length: Array
    width: Array
    route: Array  # (..., 8, 2): points of the closest on-route path, 0 to 70 m ahead
    room: Array  # (..., 2): to the left and right edges of the on-route lanes
    distance_left: Array  # (...)
    users: Array  # (..., 8, 8): x, y, relative vx and vy, cos, sin, length, width; all 0 for nobody

    @classmethod
    def of(cls, observation: Array) -> "View":
        """Read a NumPy or JAX observation (..., `OBSERVATION_SIZE`)."""
        shape, own = observation.shape[:-1], observation[..., :4] * _OWN_SCALE
        route = observation[..., 4 : OWN_FEATURES - 3].reshape(*shape, 2, -1) * POINT_SCALE_M
        return cls(
            speed=own[..., 0],
            yaw_rate=own[..., 1],
            length=own[..., 2],
            width=own[..., 3],
            route=route.swapaxes(-1, -2),
            room=observation[..., OWN_FEATURES - 3 : OWN_FEATURES - 1] * ROOM_SCALE_M,
            distance_left=observation[..., OWN_FEATURES - 1] * DISTANCE_SCALE_M,
            users=observation[..., OWN_FEATURES:].reshape(*shape, -1, NEIGHBOURS).swapaxes(-1, -2) * _USER_SCALE,
        )
