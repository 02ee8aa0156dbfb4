"""The simulator as pure JAX functions."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from routegym import reward
from routegym.arrays import Array
from routegym.envs import compiled
from routegym.envs.bank import NEIGHBOURS, Bank, Layout, build_part, check_goals
from routegym.envs.contact import Trail, judge
from routegym.envs.inputs import checked_actions, scenario_set
from routegym.envs.lookup import Lookup
from routegym.envs.observation import observe
from routegym.envs.ragged import in_32_bits, select, settled
from routegym.envs.traffic import neighbours
from routegym.envs.vehicle import MAX_SPEED_M_S, Pose, drive
from routegym.projection import MAX_DISTANCE_M
from routegym.reward import RewardConfig, RewardTerms, endings
from routegym.reward.payment import Events, Progress, env_outcome
from routegym.reward.tracking import Move, locate
from routegym.scenarios import ScenarioSet
from routegym.scenarios.scenario import STEP_S
from routegym.wrappers.observation import route_features

MAX_STEP_M = MAX_SPEED_M_S * STEP_S


class EnvState(NamedTuple):
    """Episodes in progress, with any batch shape. Positions are relative to the scenario's origin."""

    scenario: Array  # (...) int32: its place in the simulator
    timestep: Array  # (...) int32
    outcome: Array  # (...) int32: an `Outcome`
    pose: Pose
    cursor: Array  # (..., paths): where the observation follows each on-route path
    touching: Array  # (..., 8) int32: the road users whose contact with the SDC has been judged
    trail: Trail
    z: Array  # (...): the height of the road under the SDC
    in_goal: Array  # (...) bool: see `SimulatorState`
    progress: Progress


class TimeStep(NamedTuple):
    """What a step returns; each field has the state's batch shape first."""

    observation: Array
    reward: Array
    terminated: Array
    truncated: Array
    outcome: Array
    route_progress: Array
    off_route_distance: Array
    reward_terms: RewardTerms
    contact: Array  # whether the SDC touches a road user, whoever is to blame


@jax.tree_util.register_pytree_node_class
class Simulator:
    """Scenarios on a device, and pure functions that drive them under the route reward.

    It is a pytree: pass it to a jitted function as an argument, so that the scenarios are not compiled in.
    Every method takes any batch shape, and works under `jit`, `vmap` and `scan`.

    Args:
        scenarios: A scenario set or a path, all held in memory; by default, generated ones. `Pool` serves
            sets that are too large for that.
        settings: The fields of `RewardConfig`.
    """

    bank: Bank
    drawn: Array  # (2,) int32: the first scenario that new episodes are drawn from, and how many there are
    layout: Layout
    config: RewardConfig | None  # None pays nothing, and ends no episode for the route

    def __init__(self, scenarios: ScenarioSet | str | os.PathLike[str] | None = None, **settings: Any):
        config = RewardConfig.from_settings(settings)
        self.__dict__ = to_device(self.holding(scenario_set(scenarios), config)).__dict__

    @classmethod
    def holding(cls, scenarios: ScenarioSet, config: RewardConfig | None, max_step: float = MAX_STEP_M) -> "Simulator":
        """A simulator with its arrays in NumPy, for cars that move at most `max_step` metres a step."""
        config = config and config.full_sized()
        layout = Layout.of(scenarios, config, max_step)
        check_goals(listed := list(scenarios), config)
        bank = build_part(listed, layout).bank
        return cls.tree_unflatten((layout, config), (bank, np.array([0, len(scenarios)], np.int32)))

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.bank, self.drawn), (self.layout, self.config)

    @classmethod
    def tree_unflatten(cls, static: Any, arrays: Any) -> "Simulator":
        simulator = object.__new__(cls)
        (simulator.layout, simulator.config), (simulator.bank, simulator.drawn) = static, arrays
        return simulator

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_jitted"}

    @functools.cached_property
    def _jitted(self) -> Callable[..., Any]:
        return compiled.shared(_jitted_flat, arrays=self)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random scenarios, for `reset`."""
        shape = (shape,) if isinstance(shape, int) else shape
        # MurmurHash3's finaliser, since `jax.random.randint` on the CPU would cost a sixth of a step.
        mixed = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        for word in jax.random.key_data(key):
            mixed += word
            mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
            mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
            mixed ^= mixed >> 16
        return self.drawn[0] + (mixed >> 1).astype(jnp.int32) % self.drawn[1]

    def reset(self, scenario: Array) -> tuple[EnvState, Array]:
        """The first state and observation of the scenarios with these indices."""
        index = self._indices(scenario)
        state, step = self._jitted(Simulator._reset, self, index.shape, index)
        return state, step.observation

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, TimeStep]:
        """Drive for 0.1 s. An episode that has ended stays as it is, and earns nothing."""
        return self._jitted(Simulator._step, self, state.timestep.shape, state, _checked(state, action))

    def autoreset_step(self, state: EnvState, action: Array, scenario: Array) -> tuple[EnvState, TimeStep]:
        """`step`, in Gymnasium's `NEXT_STEP` mode: where an episode has ended, that env starts `scenario`.

        Its step ignores the action, and returns the first observation, reward 0 and both flags false.
        """
        shape = state.timestep.shape
        index = jnp.broadcast_to(self._indices(scenario), shape)
        return self._jitted(Simulator._autoreset, self, shape, state, _checked(state, action), index)

    def _indices(self, scenario: Array) -> Array:
        index = scenario if isinstance(scenario, jax.Array) else np.asarray(scenario)
        count = len(self.bank.places)
        if not jnp.issubdtype(index.dtype, jnp.signedinteger):
            raise TypeError(f"scenario must be indices, such as simulator.sample(key, n), not {index.dtype}")
        if (
            not isinstance(index, jax.core.Tracer)
            and not 0 <= (known := np.asarray(index)).min() <= known.max() < count
        ):
            raise IndexError(f"scenario indices must be from 0 to {count - 1}")
        return jnp.clip(index, 0, count - 1).astype(jnp.int32)

    def first_state(self, scenario: Array) -> EnvState:
        """The state at the start of each of a flat batch of scenarios."""
        lookup, zero = Lookup.of(self.bank, self.layout, scenario), jnp.zeros_like(scenario)
        touching = zero[:, None] + jnp.full(NEIGHBOURS, -1, jnp.int32)
        pose = Pose(*lookup.values[:4])
        progress = reward.init(lookup, (pose.x, pose.y), self.config).progress
        return EnvState(
            scenario=scenario,
            timestep=zero,
            outcome=zero,
            pose=pose,
            cursor=progress.cursor,
            touching=touching,
            trail=Trail.at(pose),
            z=lookup.values.z,
            in_goal=zero > 0,
            progress=progress,
        )

    def restarted(self, state: EnvState, scenario: Array) -> tuple[Array, EnvState]:
        """Which episodes of a flat batch are running, and the batch with the others at the start of `scenario`."""
        running = state.outcome == 0
        return running, select(running, state, self.first_state(scenario))

    def _reset(self, scenario: Array) -> tuple[EnvState, TimeStep]:
        state = self.first_state(scenario)
        return self.advance(state, state.pose, jnp.zeros_like(scenario, bool))

    def _step(self, state: EnvState, action: Array) -> tuple[EnvState, TimeStep]:
        return self._driven(state, action, state.outcome == 0)

    def _autoreset(self, state: EnvState, action: Array, scenario: Array) -> tuple[EnvState, TimeStep]:
        running, state = self.restarted(state, scenario)
        return self._driven(state, action, running)

    def _driven(self, state: EnvState, action: Array, moves: Array) -> tuple[EnvState, TimeStep]:
        # A compiled function cannot raise, so there a car that is given no finite action has left the road.
        out_of_control = ~jnp.isfinite(action).all(axis=-1)
        action = jnp.where(out_of_control[:, None], 0, action)
        return self.advance(state, drive(state.pose, action), moves, out_of_control)

    def advance(
        self, state: EnvState, pose: Pose, moves: Array, out_of_control: Array = False
    ) -> tuple[EnvState, TimeStep]:
        """Take a flat batch of SDCs to `pose` where `moves`, and see what comes of it. The rest only look."""
        lookup, config = Lookup.of(self.bank, self.layout, state.scenario), self.config
        pose, timestep = select(moves, pose, state.pose), state.timestep + moves
        car = settled(pose.x), settled(pose.y), settled(jnp.cos(pose.yaw)), settled(jnp.sin(pose.yaw))
        pose = pose._replace(x=car[0], y=car[1])
        off_road, z = lookup.ground(*car, state.z)
        near = neighbours(lookup, timestep, *car, z)
        contacts = judge(lookup, near, state.touching, state.trail, (state.pose.speed, pose.speed), timestep)

        in_goal = jnp.where(moves, lookup.in_goal(state.pose[:2], pose[:2], moves), state.in_goal)
        off_road, late = off_road | out_of_control, timestep >= lookup.places.time_limit

        # These cars cannot jump, and whether an episode has ended is for `moves` to say.
        memory = reward.init(lookup, (state.pose.x, state.pose.y), config)
        memory = memory._replace(progress=state.progress, pace=None, outcome=0)
        if config is None:
            progress, terms = state.progress, RewardTerms(*[0 * pose.x] * 5)
            outcome = env_outcome(Events(contacts.collided, off_road, False, late, 0.0))
        else:
            following, result = reward.step(
                lookup,
                memory,
                (pose.x, pose.y),
                collided=contacts.collided,
                off_road=off_road,
                truncated=late,
                in_goal=in_goal,
                config=config,
            )
            progress, terms, outcome = following.progress, result.reward_terms, result.outcome
        if config is not None and config.terminate_off_route and config.max_distance == MAX_DISTANCE_M:
            location = result.location
        else:  # the observation follows the route in the same way, whatever the reward's settings
            move = Move.between(memory.x, memory.y, pose.x, pose.y)
            location = locate(lookup, memory.span, state.cursor, move, MAX_DISTANCE_M)
        progress, outcome = select(moves, (progress, outcome.astype(jnp.int32)), (state.progress, state.outcome))
        terms = RewardTerms(*(jnp.where(moves, term, 0) for term in terms))

        turn = pose.yaw - state.pose.yaw
        own = [pose.speed, turn / STEP_S, lookup.values.length, lookup.values.width]
        observation = observe(own, route_features(lookup, lookup.values.goal, location, car), near)
        info = progress.frontier - progress.skipped, progress.off_route, terms
        step = TimeStep(observation, sum(terms), *endings(outcome), outcome, *info, contacts.contact)
        state = state._replace(
            timestep=timestep,
            outcome=outcome,
            pose=pose,
            cursor=location.cursor,
            touching=contacts.judged,
            trail=state.trail.extended(pose, timestep),
            z=z,
            in_goal=in_goal,
            progress=progress,
        )
        return state, step


_started_in: list[int] = []


def to_device(arrays: Any, device: Callable[[], Any] = lambda: None) -> Any:
    """`jax.device_put`, with an error in place of the hang that JAX has in a forked copy of a process."""
    if not _started_in:
        _started_in.append(os.getpid())
    if _started_in[0] != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a fork of a process that has already used it: "
            "pass context='spawn' to AsyncVectorEnv, or use gymnasium.make_vec's native vector env"
        )
    return jax.device_put(arrays, device())


def _checked(state: EnvState, action: Array) -> Array:
    action = jnp.asarray(action, jnp.float32)
    stand_in = np.broadcast_to(0.0, action.shape) if isinstance(action, jax.core.Tracer) else action
    checked_actions(stand_in, (*state.timestep.shape, 2))
    return action


def _jitted_flat() -> Callable[..., Any]:
    return jax.jit(functools.partial(_flat), static_argnums=(0, 2))  # a new function, whose code JAX can let go


def _flat(method: Callable[..., Any], simulator: Simulator, shape: tuple[int, ...], *arguments: Any) -> Any:
    """Call a method that takes a flat batch on arguments of any batch shape."""
    flat = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(shape) :]), in_32_bits(arguments))
    return jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), in_32_bits(method(simulator, *flat)))
