"""The nearest few of a run of records, without the sort that XLA is slow at."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from routegym.arrays import BLOCK, Array
from routegym.envs.engine import cpu
from routegym.envs.engine.ragged import Records, Runs, folded, only_for, ranked, select, settled, sweep

_NONE = 2**31 - 1
_FEW = 24  # up to this many, repeated minima beat a sorting network


class Nearest(NamedTuple):
    """Each field is (envs, k)."""

    index: Array  # in the run; 0 where not `present`
    present: Array
    at_zero: Array
    ordered: bool

    def fields(self, records: Records) -> list[Array]:
        """Each field of these records. It means nothing where they are not `present`, or are not of the run."""
        index = jnp.where(self.index < records.runs.length[:, None], self.index, 0)
        if self.ordered:
            return records.at(index)

        def gathered(runs: Runs, index: Array) -> list[Array]:
            return records._replace(runs=runs).at(index)

        # Most runs are short enough to be taken as they lie, which is far faster.
        k = index.shape[1]
        moved = (self.present & (self.index != jnp.arange(k))).any(axis=1)
        return only_for(gathered, records.window(0, k), (records.runs, index), moved)


def nearest(
    records: Records,
    squared_distances: Callable[[Any, list[Array], Array], Array],
    inputs: Any,
    k: int,
    within: float,
    usual: int,
    most: int,
    limit: int,
    ordered: bool,
    besides: Array | None = None,
) -> Nearest:
    """The `k` records of each env's run that are nearest, and `within` a distance.

    Args:
        records: The runs.
        squared_distances: A function of `inputs`, the fields of some records (envs, n), and the first one's index.
            It is infinite to leave one out.
        inputs: Arrays with the envs on their first axis.
        k: How many.
        within: A distance.
        usual: How many records are looked at in one go. Only envs with a longer run pay for the rest.
        most: The longest run.
        limit: A power of two that no run can ever exceed. Distances are compared to 23 bits less its own.
        ordered: Whether the nearest must come first.
        besides: The squared distances (envs, m) of further candidates, which take the last indices below `limit`.
    """
    width, bits = usual if ordered else min(k, most), (limit - 1).bit_length()

    def keys(inputs: Any, runs: Runs, skipped: Array) -> Array:
        index = skipped + jnp.arange(width)
        squared = squared_distances(inputs, records._replace(runs=runs).window(skipped, width), skipped)
        # XLA keeps the result of a square root, and so reads the bank in this same loop without a copy.
        distance = jnp.sqrt(jnp.where(index < runs.length[:, None], squared, jnp.inf))
        return ranked(distance, index & (limit - 1), bits)

    def with_more(best: Array, given: tuple[Any, Runs], round_: Array) -> Array:
        inputs, runs = given
        skipped = (round_ + 1) * width
        merged = _smallest(k, best, keys(inputs, runs, skipped))
        return merged if ordered else select(skipped < runs.length, merged, best)

    first, beyond = keys(inputs, records.runs, 0), ranked(jnp.float32(within), 0, bits)
    extra = [] if besides is None else [ranked(jnp.sqrt(besides), jnp.arange(limit - besides.shape[1], limit), bits)]
    if ordered:
        best = _smallest(k, first, *extra)
    elif extra and width + extra[0].shape[1] > k:
        needed = extra[0].min(axis=1) < beyond
        best = only_for(functools.partial(_smallest, k), _padded(first, k), (first, *extra), needed)
    else:
        best = _padded(_joined([first, *extra]), k)
    if most > width:
        given, rounds = (inputs, records.runs), jnp.maximum(records.runs.length - 1, 0) // width
        with_the_rest = functools.partial(sweep, with_more)
        if k > _FEW and not ordered:
            best = only_for(with_the_rest, best, (best, given, rounds), rounds)
        else:
            best = with_the_rest(best, given, rounds)
    present = best < beyond
    return Nearest(settled(jnp.where(present, best & (limit - 1), 0)), present, best < limit, ordered)


def _padded(keys: Array, k: int) -> Array:
    return jnp.pad(keys, ((0, 0), (0, k - keys.shape[1])), constant_values=_NONE)


def _joined(parts: Sequence[Array]) -> Array:
    return jnp.concat([settled(part) for part in parts], axis=1)


def _smallest(k: int, *parts: Array) -> Array:
    """The `k` least of each row's distinct keys, in order. The rows are given in parts."""
    count = min(k, sum(part.shape[1] for part in parts))
    if count > _FEW:
        return settled(_padded(_sorted(_joined(parts))[:, :count], k))
    columns = [settled(part) for part in parts]
    width = min(BLOCK, *(part.shape[1] for part in parts))

    def next_least(last: Array, _: None) -> tuple[Array, Array]:
        later = [folded(jnp.where(keys > last[:, None], keys, _NONE), width) for keys in columns]
        least = functools.reduce(jnp.minimum, later).min(axis=1)
        return least, least

    below_all = 0 * columns[0][:, 0] - 1  # made of the keys, so that it varies between devices as they do
    _, found = lax.scan(cpu.loop_body(next_least), below_all, length=count, unroll=not cpu.within_kernel())
    return settled(_padded(found.T, k))


def _sorted(keys: Array) -> Array:
    """Each row in order, by a bitonic network."""
    levels = (keys.shape[1] - 1).bit_length()
    stages = np.array([(2 << level, 1 << step) for level in range(levels) for step in range(level, -1, -1)], np.int32)
    width, margin = 1 << levels, 1 << levels >> 1
    index = jnp.arange(width, dtype=jnp.int32)

    # With a margin on each side, every key's partner is in one of two slices, which are faster than a gather.
    def compared(stage: Array, rows: Array) -> Array:
        block, stride = lax.dynamic_index_in_dim(stages, stage, keepdims=False)
        own, later, earlier = (lax.dynamic_slice_in_dim(rows, margin + by, width, 1) for by in (0, stride, -stride))
        is_first = index & stride == 0
        partners = jnp.where(is_first, later, earlier)
        takes_less = is_first == (index & block == 0)
        return jnp.where(takes_less, jnp.minimum(own, partners), jnp.maximum(own, partners))

    def next_stage(stage: Array, rows: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(rows, cpu.loop_body(compared)(stage, rows), margin, axis=1)

    rows = jnp.pad(_padded(keys, width), ((0, 0), (margin, margin)))
    return lax.fori_loop(np.int32(0), np.int32(len(stages)), next_stage, rows)[:, margin : margin + width]
