"""The whole `SimulatorState` of a flat batch of episodes, on JAX."""

import jax
import jax.numpy as jnp

from routegym.envs.crowd import Crowd, Traffic
from routegym.envs.engine.bank import RoadUser
from routegym.envs.engine.lookup import Lookup
from routegym.envs.state import EnvState
from routegym.reward import Outcome
from routegym.scenarios.delays import NOBODY
from routegym.state import Paths, RoadUsers, SimulatorState


def snapshot(world: Lookup, state: EnvState) -> SimulatorState:
    """Logs, paths and road users are padded to the largest in the simulator's set."""
    log, origin = world.log(), jnp.column_stack([world.values.origin_x, world.values.origin_y])
    return SimulatorState(
        xy=jnp.column_stack([state.pose.x, state.pose.y]),
        valid=jnp.ones_like(state.in_goal),
        log_xy=jnp.stack([log.x, log.y], axis=-1),
        log_valid=jnp.arange(log.x.shape[1]) < log.steps[:, None],
        sdc_paths=_paths(world, origin),
        origin=origin,
        timestep=state.timestep,
        collided=state.outcome == Outcome.COLLISION,
        off_road=state.outcome == Outcome.OFF_ROAD,
        yaw=state.pose.yaw,
        speed=state.pose.speed,
        others=_others(world, Traffic.at(world, state.timestep, state.delays)),
        in_goal=state.in_goal,
    )


def _paths(world: Lookup, origin: jax.Array) -> Paths:
    """The on-route paths, and then one that holds all the off-route paths, with an invalid point after each."""
    on_route, off_route = world.on_route_lines(), world.off_route_line()
    x, y, arc = (jnp.concat([on, off[:, None]], axis=1) for on, off in zip(on_route, off_route, strict=True))
    valid = arc >= 0
    kinds = jnp.broadcast_to(jnp.arange(x.shape[1]) < world.layout.paths, x.shape[:2])
    return Paths(x * valid, y * valid, valid, arc * valid, kinds, origin)


def _others(world: Lookup, traffic: Traffic) -> RoadUsers:
    if traffic.delays is None:
        records, index = world.road_users(traffic.step), jnp.arange(world.layout.crowd)
        present = index < records.runs.length[:, None]
        users = traffic.moved_on(RoadUser(*records.at(index * present)))
        valid = present & (users.user != traffic.sdc_user[:, None])
    else:
        crowd = Crowd.of(world, traffic)
        users = crowd.as_seen(crowd.in_places(traffic.delays.pace, 1))
        valid = users.user != NOBODY

    def pair(first: jax.Array, second: jax.Array) -> jax.Array:
        return jnp.where(valid[..., None], jnp.stack([first, second], axis=-1), 0)

    return RoadUsers(
        xy=pair(users.x, users.y),
        yaw=jnp.where(valid, users.yaw, 0),
        size=pair(users.length, users.width),
        valid=valid,
        velocity=pair(users.vx, users.vy),
        kind=jnp.where(valid, users.kind, 0).astype(jnp.int32),
        id=jnp.where(valid, users.user, 0).astype(jnp.int32),
    )
