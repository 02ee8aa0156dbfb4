"""Array helpers, and the little that differs between NumPy and JAX, so that each formula is written once."""

import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

Array: TypeAlias = Any
"""A NumPy or JAX array. Signatures give its axes in comments; `...` is the batch shape."""

Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK = 32  # the longest reduction that XLA fuses with the computation of its operands

# NumPy spends a microsecond on each of these calls, which one car's reward cannot afford.
_SCALARS = SimpleNamespace(
    where=lambda test, a, b: a if test else b,
    minimum=lambda a, b: b if b < a else a,
    maximum=lambda a, b: b if b > a else a,
)
_NUMBERS = float, int, np.generic


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any argument is a JAX array, else `numpy`. Never imports JAX."""
    jax = sys.modules.get("jax")
    if jax is not None:
        for array in arrays:
            if not isinstance(array, np.ndarray) and isinstance(array, jax.Array):
                return jax.numpy
    return np


def compiled_for_jax(function: Function) -> Function:
    """`function`, under `jax.jit` whenever it is given JAX arrays. Op by op, a search takes 100 times as long."""
    compiled = functools.cache(lambda jax: jax.jit(function))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        jax = sys.modules.get("jax")
        on_numpy = jax is None or namespace(*jax.tree.leaves(arguments)) is np
        return (function if on_numpy else compiled(jax))(*arguments, **keywords)

    return cast(Function, call)


def elementwise(array: Array) -> Any:
    """A namespace with `where`, `minimum` and `maximum` for values shaped like `array`."""
    return _SCALARS if isinstance(array, _NUMBERS) else namespace(array)


def pick(values: Array, index: Array) -> Array:
    """`values[..., index]` with one index for each batch element: (..., n), (...) -> (...)."""
    if isinstance(index, _NUMBERS):
        return values[index]
    xp = namespace(values, index)
    values = values[(None,) * (index.ndim + 1 - values.ndim)]
    index = index[(None,) * (values.ndim - 1 - index.ndim)]
    return xp.take_along_axis(values, index[..., None], axis=-1)[..., 0]


def across(values: Array) -> Array:
    """Values (...) in a form that broadcasts against (..., n)."""
    return values if isinstance(values, _NUMBERS) else values[..., None]


def first_least(values: Array, margin: float) -> Array:
    """The index of the first value along the last axis, or in a tuple, that is within `margin` of the least."""
    if isinstance(values, tuple):
        limit = min(values) + margin
        return [value <= limit for value in values].index(True)
    return (values <= values.min(axis=-1, keepdims=True) + margin).argmax(axis=-1)


def least(values: Array) -> Array:
    """The minimum of non-negative floats along the last axis. It carries no gradient."""
    if isinstance(values, np.ndarray):
        return values.min(axis=-1)
    # Such floats sort like their bits, and XLA vectorises an integer minimum but not a float one.
    bits = values.view(f"int{8 * values.dtype.itemsize}")
    if bits.shape[-1] % BLOCK:
        return bits.min(axis=-1).view(values.dtype)
    blocks = bits.reshape(*bits.shape[:-1], bits.shape[-1] // BLOCK, BLOCK)
    return blocks.min(axis=-1).view(values.dtype).min(axis=-1)  # in two types, or XLA makes one reduction of them


def root(squared: Array) -> Array:
    """A square root whose gradient at zero is zero."""
    xp = namespace(squared)
    return xp.where(squared == 0, 0, xp.sqrt(xp.where(squared == 0, 1, squared)))


def ranges(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of the given lengths laid end to end: each item's run, and its place in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def padded_runs(counts: np.ndarray, width: int) -> np.ndarray:
    """For runs of the given lengths laid end to end: a row of `width` indices for each, padded with its first."""
    column = np.arange(width)
    return (np.cumsum(counts) - counts)[:, None] + np.where(column < counts[:, None], column, 0)
