"""The simulator as pure JAX functions."""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from routegym import reward
from routegym.arrays import pick
from routegym.envs import expert
from routegym.envs.car import Car, move_car
from routegym.envs.context import StepContext
from routegym.envs.crowd import Traffic
from routegym.envs.engine import calls
from routegym.envs.engine.bank import NEIGHBOURS, Bank, Layout
from routegym.envs.engine.filling import build_part, check_goals
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import select
from routegym.envs.inputs import checked_indices, scenario_set, traced_actions
from routegym.envs.parts import Parts
from routegym.envs.payment import Payment, pay
from routegym.envs.reactions import no_delays
from routegym.envs.rules import Rules, enforce
from routegym.envs.senses import Senses, Sight, sense
from routegym.envs.settings import Scenarios, SimulatorSettings, check_names, config_of, parts_of
from routegym.envs.snapshot import snapshot
from routegym.envs.state import EnvState, Offences, TimeStep, Trail, terms_type
from routegym.envs.traffic import move_traffic
from routegym.reward import Outcome, RewardConfig, endings
from routegym.scenarios import ScenarioSet
from routegym.state import SimulatorState
from routegym.wrappers.observation import room


@jax.tree_util.register_pytree_node_class
class Simulator:
    """Scenarios on a device, and pure functions that drive them under the route reward.

    It is a pytree: pass it to a jitted function as an argument, so that the scenarios are not compiled in.
    Every method takes any batch shape, and works under `jit`, `vmap` and `scan`.

    Args:
        scenarios: A scenario set or a path, all held in memory; by default, generated ones. `Pool` serves
            sets that are too large for that.
        settings: `traffic`, `rules`, `observe`, `terms`, `dynamics`, and the fields of `RewardConfig`.
    """

    bank: Bank
    drawn: jax.Array  # (2,) int32: the first scenario that new episodes are drawn from, and how many there are
    layout: Layout
    config: RewardConfig | None  # None pays nothing, and ends no episode for the route
    parts: Parts

    def __init__(self, scenarios: Scenarios = None, **settings: Unpack[SimulatorSettings]):
        check_names(settings, SimulatorSettings)
        config, parts = config_of(settings), parts_of(settings)
        self.__dict__ = calls.to_device(self.holding(scenario_set(scenarios), config, parts)).__dict__

    def sample(self, key: jax.Array, shape: int | tuple[int, ...] = ()) -> jax.Array:
        """Random scenarios, for `reset`."""
        first, count = self.drawn
        return first + calls.random_integers(key, (shape,) if isinstance(shape, int) else shape) % count

    def reset(self, scenario: ArrayLike | jax.Array) -> tuple[EnvState, Any]:
        """The first state and observation of the scenarios with these indices."""
        index = checked_indices(scenario, len(self.bank.places))
        state, step = self._call(Simulator._reset, self, index.shape, index)
        return state, step.observation

    def step(self, state: EnvState, action: ArrayLike | jax.Array) -> tuple[EnvState, TimeStep]:
        """Drive for 0.1 s. An episode that has ended stays as it is, and earns nothing."""
        shape = state.timestep.shape
        return self._call(Simulator._step, self, shape, state, traced_actions(action, shape))

    def autoreset_step(
        self, state: EnvState, action: ArrayLike | jax.Array, scenario: ArrayLike | jax.Array
    ) -> tuple[EnvState, TimeStep]:
        """`step`, in Gymnasium's `NEXT_STEP` mode: where an episode has ended, that env starts `scenario`.

        Its step ignores the action, and returns the first observation, reward 0 and both flags false.
        """
        shape = state.timestep.shape
        index = jnp.broadcast_to(checked_indices(scenario, len(self.bank.places)), shape)
        return self._call(Simulator._autoreset_step, self, shape, state, traced_actions(action, shape), index)

    def simulator_state(self, state: EnvState) -> SimulatorState:
        """The whole state, for the metrics. Logs, paths and road users are padded to the largest in the set."""
        return self._call(Simulator._simulator_state, self, state.timestep.shape, state)

    def expert_action(self, state: EnvState) -> jax.Array:
        """The action (..., 2) with which the bicycle follows the log, from wherever the car is."""
        return self._call(Simulator._expert_action, self, state.timestep.shape, state)

    # The methods below take a flat batch: each array has the envs on its first axis.

    def _advance(self, state: EnvState, action: jax.Array, moves: jax.Array) -> tuple[EnvState, TimeStep]:
        """One step. The envs for which `moves` is false only look."""
        world = self._world(state.scenario)
        car = move_car(self.parts, world, state, action, moves)
        traffic = move_traffic(world, state.delays, car)
        senses = sense(world, state, car, traffic, self.parts.users)
        payment = pay(self.config, world, state, car, senses)
        rules = Rules(world, state, car, payment.location)
        payment = enforce(self.config, rules, payment) if self.parts.rules else payment
        context = _context(world, state, car, traffic, senses, payment, rules)
        return _next_state(state, car, traffic, senses, payment), _time_step(self.parts, context, car, payment)

    def _reset(self, scenario: jax.Array) -> tuple[EnvState, TimeStep]:
        no_action = jnp.zeros((len(scenario), 2), jnp.float32)
        return self._advance(self._first_state(scenario), no_action, moves=jnp.zeros_like(scenario, bool))

    def _step(self, state: EnvState, action: jax.Array) -> tuple[EnvState, TimeStep]:
        return self._advance(state, action, moves=state.outcome == Outcome.RUNNING)

    def _autoreset_step(self, state: EnvState, action: jax.Array, scenario: jax.Array) -> tuple[EnvState, TimeStep]:
        running = state.outcome == Outcome.RUNNING
        return self._advance(select(running, state, self._first_state(scenario)), action, moves=running)

    def _first_state(self, scenario: jax.Array) -> EnvState:
        world, zero = self._world(scenario), jnp.zeros_like(scenario)
        pose = world.first_pose()
        progress = reward.init(world, (pose.x, pose.y), self.config).progress
        return EnvState(
            scenario=scenario,
            timestep=zero,
            outcome=zero,
            pose=pose,
            in_goal=zero > 0,
            z=world.values.z,
            cursor=progress.cursor,
            path=zero,
            touching=jnp.full((len(scenario), NEIGHBOURS), -1, jnp.int32) + zero[:, None],
            trail=None if self.layout.reacts else Trail.at(pose),
            progress=progress,
            offences=Offences(jnp.zeros_like(pose.x), jnp.zeros_like(pose.x)) if self.parts.rules else None,
            delays=no_delays(len(scenario)) if self.layout.reacts else None,
        )

    def _simulator_state(self, state: EnvState) -> SimulatorState:
        return snapshot(self._world(state.scenario), state)

    def _expert_action(self, state: EnvState) -> jax.Array:
        return expert.action(self._world(state.scenario), state.pose, state.timestep)

    def _world(self, scenario: jax.Array) -> Lookup:
        return Lookup.of(self.bank, self.layout, scenario)

    # The rest makes it a pytree.

    @classmethod
    def holding(cls, scenarios: ScenarioSet, config: RewardConfig | None, parts: Parts) -> "Simulator":
        """A simulator with its arrays in NumPy."""
        layout, listed = Layout.of(scenarios, config, parts.max_step, parts.edges, parts.reacts), list(scenarios)
        check_goals(listed, config)
        drawn = np.array([0, len(listed)], np.int32)
        return cls.tree_unflatten((layout, config, parts), (build_part(listed, layout).bank, drawn))

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.bank, self.drawn), (self.layout, self.config, self.parts)

    @classmethod
    def tree_unflatten(cls, static: Any, arrays: Any) -> "Simulator":
        simulator = object.__new__(cls)
        simulator.layout, simulator.config, simulator.parts = static
        simulator.bank, simulator.drawn = arrays
        return simulator

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_call"}

    @functools.cached_property
    def _call(self) -> Callable[..., Any]:
        return calls.on_any_batch(self)


def _context(
    world: Lookup, state: EnvState, car: Car, traffic: Traffic, senses: Senses, payment: Payment, rules: Rules
) -> StepContext:
    location = payment.location
    return StepContext(
        pose=car.pose,
        previous_pose=state.pose,
        action=car.action,
        size=jnp.column_stack([car.body.length, car.body.width]),
        timestep=car.timestep,
        route_progress=payment.route_progress,
        distance_to_goal=pick(world.values.goal, location.lane) - location.arc,
        room=jnp.column_stack(room(location)),
        contact=senses.contacts.contact,
        outcome=payment.outcome,
        _surroundings=Sight(world, traffic, senses, location),
        _rules=rules,
    )


def _next_state(state: EnvState, car: Car, traffic: Traffic, senses: Senses, payment: Payment) -> EnvState:
    return EnvState(
        scenario=state.scenario,
        timestep=car.timestep,
        outcome=payment.outcome,
        pose=car.pose,
        in_goal=senses.in_goal,
        z=senses.body.z,
        cursor=payment.location.cursor,
        path=payment.location.lane.astype(jnp.int32),
        touching=senses.contacts.judged,
        trail=state.trail and state.trail.extended(car.pose, car.timestep),
        progress=payment.progress,
        offences=payment.offences,
        delays=traffic.delays,
    )


def _time_step(parts: Parts, context: StepContext, car: Car, payment: Payment) -> TimeStep:
    added = [jnp.where(car.moved, term(context), 0).astype(jnp.float32) for term in parts.terms.values()]
    terms = terms_type(tuple(parts.terms))(*payment.terms, *added)
    terminated, truncated = endings(payment.outcome)
    return TimeStep(
        observation=parts.observed(context),
        reward=functools.reduce(jnp.add, terms),
        terminated=terminated,
        truncated=truncated,
        outcome=payment.outcome,
        route_progress=context.route_progress,
        off_route_distance=payment.progress.off_route,
        reward_terms=terms,
        contact=context.contact,
    )
