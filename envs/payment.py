"""The fourth part of a step: finding the SDC on its route, and paying it by `routegym.reward`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from routegym import reward
from routegym.envs.car import Car
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import select
from routegym.envs.senses import Senses
from routegym.envs.state import EnvState, Offences
from routegym.projection import MAX_DISTANCE_M
from routegym.reward import RewardConfig, RewardTerms
from routegym.reward.payment import Events, Progress, env_outcome
from routegym.reward.tracking import Location, Move, locate


class Payment(NamedTuple):
    """Each field is (envs, ...)."""

    terms: RewardTerms
    outcome: jax.Array
    progress: Progress
    location: Location  # where the observation follows the route, which does not depend on the reward's settings
    offences: Offences | None

    @property
    def route_progress(self) -> jax.Array:
        return self.progress.frontier - self.progress.skipped


def pay(config: RewardConfig | None, world: Lookup, state: EnvState, car: Car, senses: Senses) -> Payment:
    """Pay for the SDC's move from `state`. With no `config`, nothing is paid, and the route ends no episode."""
    # These cars cannot jump, and whether an episode has ended is for `car.moved` to say.
    memory = reward.init(world, (state.pose.x, state.pose.y), config)
    memory = memory._replace(progress=state.progress, pace=None, outcome=0)
    move = Move.between(state.pose.x, state.pose.y, car.pose.x, car.pose.y)
    collided = senses.contacts.collided

    if config is None:
        progress = state.progress
        terms = RewardTerms(*[jnp.zeros_like(car.pose.x)] * len(RewardTerms._fields))
        outcome = env_outcome(Events(collided, senses.off_road, terminated=False, truncated=senses.late, reward=0.0))
    else:
        following, result = reward.step(
            world,
            memory,
            (car.pose.x, car.pose.y),
            collided=collided,
            off_road=senses.off_road,
            truncated=senses.late,
            in_goal=senses.in_goal,
            config=config,
        )
        progress, terms, outcome = following.progress, result.reward_terms, result.outcome

    if config is not None and config.terminate_off_route and config.max_distance == MAX_DISTANCE_M:
        location = result.location
    else:
        location = locate(world, memory.span, state.cursor, move, MAX_DISTANCE_M)
    return Payment(
        terms=RewardTerms(*(jnp.where(car.moved, term, 0) for term in terms)),
        outcome=jnp.where(car.moved, outcome.astype(jnp.int32), state.outcome),
        progress=select(car.moved, progress, state.progress),
        location=location,
        offences=state.offences,
    )
