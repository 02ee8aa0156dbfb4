"""The compiled step for a batch of packed episodes, shared out between the CPU's cores.

It runs on the CPU, where NumPy's arrays are, and leaves any GPU to the learner.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from routegym import checks
from routegym.arrays import Array
from routegym.envs.engine import compiled, cpu
from routegym.envs.engine.bank import Bank
from routegym.envs.engine.calls import to_device
from routegym.envs.engine.packing import Packed, Packing
from routegym.envs.engine.threads import share_out
from routegym.envs.parts import Entry
from routegym.envs.simulator import Simulator
from routegym.envs.state import EnvState, terms_type

_MIN_SHARE = 96  # envs that are worth a thread's hand-over
_BLOCK = 32  # envs whose temporaries stay in a core's nearest caches
_CALL_BYTES = 2**23  # of observations from one call, which are held twice until they are copied out


class Column(NamedTuple):
    """What is packed for each env. The fields up to `state.in_goal` are rows."""

    action: Array
    reward: Array
    terms: Array  # (envs, terms)
    route_progress: Array
    off_route_distance: Array
    contact: Array
    state: EnvState


def each(function: Callable[..., Any], observation: Any, *others: Any) -> Any:
    """`function` of an observation's array or of each in its dict, and of the same array of `others`."""
    if isinstance(observation, dict):
        return {key: function(array, *(other[key] for other in others)) for key, array in observation.items()}
    return function(observation, *others)


def blank(xp: Any, entries: Entry | dict[str, Entry], count: int) -> Any:
    """Room for so many observations."""
    return each(lambda entry: xp.empty((count, *entry.shape), entry.dtype), entries)


def packing_of(simulator: Simulator) -> Packing[Column]:
    def example(simulator: Simulator) -> Column:
        state, number = simulator._first_state(jnp.zeros(1, jnp.int32)), jnp.zeros(1, jnp.float32)
        terms = jnp.zeros((1, len(terms_type(tuple(simulator.parts.terms))._fields)), jnp.float32)
        return Column(jnp.zeros((1, 2), jnp.float32), number, terms, number, number, number, state)

    column = jax.eval_shape(example, simulator)
    return Packing(column, last_row=column.state.in_goal)


class Stepper:
    """Steps `count` envs of a simulator whose arrays are in NumPy.

    `Packed.rest` goes in and comes out as a list with an array for each share of the envs, which is never copied.
    """

    def __init__(self, simulator: Simulator, count: int):
        self.simulator, self._count = simulator, count
        self._cores = max(min(checks.cores(), count // _MIN_SHARE), 1)
        observed = sum(array.nbytes for array in jax.tree.leaves(blank(np, simulator.parts.observation, count)))
        share = math.ceil(count / (self._cores * math.ceil(observed / self._cores / _CALL_BYTES)))
        block = _BLOCK if share > _MIN_SHARE else math.ceil(share / math.ceil(share / _BLOCK))
        self._size = size = block * math.ceil(share / block)
        self._shares = [slice(first, min(first + size, count)) for first in range(0, count, size)]
        arrays, static = simulator.tree_flatten()
        arrays = to_device(arrays, cpu.device)
        step = compiled.shared(_compiled, static, block, size, arrays=arrays)
        self._call = functools.partial(step, *jax.tree.leaves(arrays))

    def split(self, rest: np.ndarray) -> list[Array]:
        """`Packed.rest` as a list."""
        return [self._lengthened(rest[envs], axis=0) for envs in self._shares]

    def step(self, rows: np.ndarray, rest: list[Array]) -> tuple[np.ndarray, list[Array], Any]:
        """The new rows and rest, and the observations."""
        if self._size == self._count:
            rows, whole, observation = self._call(rows, rest[0])
            return np.array(rows), [whole], each(np.array, observation)
        new_rows, new_rest = np.empty_like(rows), list(rest)
        observations = blank(np, self.simulator.parts.observation, self._count)

        def step_share(share: int) -> None:
            envs = self._shares[share]
            count = envs.stop - envs.start
            own_rows, new_rest[share], observation = self._call(self._lengthened(rows[:, envs], axis=1), rest[share])
            new_rows[:, envs] = np.asarray(own_rows)[:, :count]
            each(lambda whole, part: np.copyto(whole[envs], np.asarray(part)[:count]), observations, observation)

        share_out(step_share, len(self._shares), self._cores)
        return new_rows, new_rest, observations

    def _lengthened(self, part: np.ndarray, axis: int) -> np.ndarray:
        """A share's envs, with the last one repeated to fill a call."""
        if part.shape[axis] == self._size:
            return np.ascontiguousarray(part)
        return part.take(np.arange(self._size), axis, mode="clip")


def _step(simulator: Simulator, packed: Packed) -> tuple[Packed, Any]:
    """`autoreset_step`, in which an episode that has ended starts the scenario that its state names."""
    packing = packing_of(simulator)
    given = packing.unpack(packed)
    state, step = simulator._autoreset_step(given.state, given.action, given.state.scenario)
    column = Column(
        action=given.action,
        reward=step.reward,
        terms=jnp.column_stack(step.reward_terms),
        route_progress=step.route_progress,
        off_route_distance=step.off_route_distance,
        contact=step.contact,
        state=state,
    )
    return packing.pack(column), step.observation


def _in_blocks(simulator: Simulator, packed: Packed, block: int) -> tuple[Packed, Any]:
    """`_step`, on so many envs at a time."""
    count = len(packed.rest)

    def one_block(number: Array, results: tuple[Packed, Any]) -> tuple[Packed, Any]:
        first, (whole, observations) = number * block, results
        rows = lax.dynamic_slice_in_dim(packed.rows, first, block, axis=1)
        rest = lax.dynamic_slice_in_dim(packed.rest, first, block, axis=0)
        new, observation = cpu.loop_body(functools.partial(_step))(simulator, Packed(rows, rest))
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        whole = Packed(put(whole.rows, new.rows, axis=1), put(whole.rest, new.rest))
        return whole, each(put, observations, observation)

    blanks = jax.tree.map(jnp.empty_like, packed), blank(jnp, simulator.parts.observation, count)
    return lax.fori_loop(0, count // block, one_block, blanks)


def _compiled(static: Any, block: int, count: int) -> Any:
    """A step of `count` envs, whose arguments and results are flat, as that is the fastest to call."""
    _, _, parts = static

    def step(*arrays: Array) -> tuple[Array, Array, Any]:
        *bank, drawn, rows, rest = arrays
        simulator, packed = Simulator.tree_unflatten(static, (Bank(*bank), drawn)), Packed(rows, rest)
        whole = count == block or not parts.fit_one_kernel
        packed, observation = _step(simulator, packed) if whole else _in_blocks(simulator, packed, block)
        return packed.rows, packed.rest, observation

    return cpu.jit(step, parts.fit_one_kernel)
