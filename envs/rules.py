"""The rules of the road: what binds the SDC after a step, and what breaking it costs under `rules=True`."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from routegym.arrays import pick
from routegym.envs.car import Car
from routegym.envs.engine import rulebook
from routegym.envs.engine.lookup import Lookup
from routegym.envs.payment import Payment
from routegym.envs.state import EnvState, Offences
from routegym.envs.yielding import STANDING_M_S
from routegym.reward import Outcome, RewardConfig, RewardTerms
from routegym.reward.tracking import Location
from routegym.scenarios.scenario import CREEP_M, STEP_S, Signal
from routegym.wrappers.observation import room

MAX_EXCESS_SPEED_M_S = 2.23  # 5 mph: this far over the limit, progress earns nothing, nor does speed in the score
_LONGEST_CROSSING_S = 1.0  # a car that takes longer over `CREEP_M` could have stopped there


@dataclasses.dataclass(frozen=True)
class Rules:
    """The rules where the SDC has moved to from `state`. Each is (envs,), and is traced only if it is asked for.

    A stop line is an arc length of the closest on-route path, so it reaches across the whole road.
    """

    world: Lookup
    state: EnvState
    car: Car
    location: Location

    @functools.cached_property
    def speed_limit(self) -> jax.Array:
        return rulebook.speed_limit(self.world, self.location.lane, self.location.arc)

    @functools.cached_property
    def stop_line_distance(self) -> jax.Array:
        if not self.world.layout.stop_lines:
            return jnp.full_like(self.location.arc, jnp.inf)
        return jnp.where(self._to_lines < -CREEP_M, jnp.inf, self._to_lines).min(axis=1)

    @functools.cached_property
    def light(self) -> jax.Array:
        if not self.world.layout.stop_lines:
            return jnp.zeros_like(self.car.timestep)
        return rulebook.signal(self.world, self.location.lane, _passed(self._to_lines), self.car.timestep)

    @functools.cached_property
    def ran_red_light(self) -> jax.Array:
        if not self.world.layout.stop_lines:
            return jnp.zeros_like(self.car.moved)
        return self.wait_skipped(later_by=0) > 0

    def wait_skipped(self, later_by: jax.Array | int) -> jax.Array:
        """The steps of red light that this move would have run through, had it come some steps later."""
        state, car, path = self.state, self.car, self.location.lane
        # Lines are counted, and all paths have as many, so a change of path cannot slip between staggered ones.
        line = _passed(self._distances(state.path, pick(state.cursor, state.path)))
        crosses = car.moved & (_passed(self._to_lines) > line)
        # The bumper reached the line a little earlier, when the light may still have been yellow.
        beyond = -pick(self._to_lines, jnp.minimum(line, self.world.layout.stop_lines - 1))
        ago = jnp.clip(beyond / jnp.maximum(car.speed, 1e-3), 0, _LONGEST_CROSSING_S)
        now = car.timestep + later_by
        reached = jnp.maximum(now - jnp.ceil(ago / STEP_S).astype(jnp.int32), 0)
        was_red = rulebook.signal(self.world, path, line, reached) == Signal.RED
        return jnp.where(crosses & was_red, rulebook.steps_of_red(self.world, path, line, now), 0)

    @functools.cached_property
    def _to_lines(self) -> jax.Array:
        return self._distances(self.location.lane, self.location.arc)

    def _distances(self, path: jax.Array, arc: jax.Array) -> jax.Array:
        """(envs, lines): from the front bumper of a car at `arc` to each of a path's lines."""
        return rulebook.stop_arcs(self.world, path) - (arc + self.car.body.length / 2)[:, None]


def _passed(distances: jax.Array) -> jax.Array:
    return (distances < -CREEP_M).sum(axis=1, dtype=jnp.int32)


def enforce(config: RewardConfig | None, rules: Rules, payment: Payment) -> Payment:
    """The payment under `rules=True`. No rule pays anything, so none can make standing still worth more."""
    if rules.world.layout.stop_lines:
        payment = _ended_at_a_red_light(config, rules, payment)
    if config is not None:
        payment = _less_for_offences(rules, payment)
    return payment


def _ended_at_a_red_light(config: RewardConfig | None, rules: Rules, payment: Payment) -> Payment:
    """Like any other failure, it earns the penalty and nothing else."""
    outcome, terms, progress = payment.outcome, payment.terms, payment.progress
    failed = (outcome == Outcome.COLLISION) | (outcome == Outcome.OFF_ROAD) | (outcome == Outcome.OFF_ROUTE)
    ends = rules.ran_red_light & ~failed
    terms = RewardTerms(*(jnp.where(ends, 0, term) for term in terms))
    if config is not None:
        terms = terms._replace(failure=terms.failure - config.failure_penalty * ends)
    progress = progress._replace(
        frontier=jnp.where(ends, rules.state.progress.frontier, progress.frontier),
        skipped=jnp.where(ends, rules.state.progress.skipped, progress.skipped),
    )
    return payment._replace(outcome=jnp.where(ends, Outcome.RED_LIGHT, outcome), terms=terms, progress=progress)


def _less_for_offences(rules: Rules, payment: Payment) -> Payment:
    """Ground covered over the limit or beside the lanes is paid less, for good, and so is the goal that it leads to."""
    state, car, terms = rules.state, rules.car, payment.terms
    assert state.offences is not None
    excess = jnp.where(car.moved, jnp.maximum(abs(car.speed) - rules.speed_limit, 0), 0)
    steps_saved = _steps_saved(rules, state.offences.steps_saved, excess)
    # Without this, a little speeding would pay wherever a limit or a light leaves the goal out of a lawful car's reach.
    in_time = car.timestep + jnp.floor(steps_saved) <= rules.world.places.time_limit
    # On a shoulder, a car would get past all the traffic without looking.
    in_lanes = jnp.minimum(*room(rules.location)) >= 0
    withheld = jnp.where(in_time & in_lanes, jnp.minimum(excess / MAX_EXCESS_SPEED_M_S, 1), 1)
    gained = payment.route_progress - (state.progress.frontier - state.progress.skipped)
    unpaid = state.offences.unpaid + withheld * gained
    goal = terms.goal * jnp.maximum(1 - unpaid, 0) * in_time
    terms = terms._replace(progress=terms.progress * (1 - withheld), goal=goal)
    return payment._replace(terms=terms, offences=Offences(unpaid=unpaid, steps_saved=steps_saved))


def _steps_saved(rules: Rules, before: jax.Array, excess: jax.Array) -> jax.Array:
    """How far the SDC is ahead of a car that makes the same drive within the limit, and waits at its red lights."""
    stands = rules.car.moved & (abs(rules.car.speed) < STANDING_M_S)
    saved = jnp.maximum(before + excess / rules.speed_limit - stands, 0)
    if not rules.world.layout.stop_lines:
        return saved
    return saved + rules.wait_skipped(later_by=saved.astype(jnp.int32))
