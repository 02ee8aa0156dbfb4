"""A pytree of batched arrays as one float32 matrix, which holds each env's numbers together."""

import math
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


class Packing(Generic[Tree]):
    """The places that each field takes among an env's numbers, derived from an example of the tree."""

    def __init__(self, example: Tree):
        leaves, self._structure = jax.tree.flatten(example)
        self._fields = [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
        self._spans: list[slice] = []
        self.size = 0
        for shape, _ in self._fields:
            self._spans.append(slice(self.size, self.size + math.prod(shape)))
            self.size += math.prod(shape)
        places = [span if shape else span.start for span, (shape, _) in zip(self._spans, self._fields, strict=True)]
        self.at: Any = jax.tree.unflatten(self._structure, places)
        """The same tree with each field's place or, if it has more than one number for each env, its slice."""

    def pack(self, tree: Tree) -> jax.Array:
        """The matrix (envs, size)."""
        return jnp.concat([leaf.reshape(len(leaf), -1).astype(jnp.float32) for leaf in jax.tree.leaves(tree)], axis=1)

    def unpack(self, matrix: jax.Array) -> Tree:
        fields = zip(self._spans, self._fields, strict=True)
        leaves = [matrix[:, span].reshape(-1, *shape).astype(dtype) for span, (shape, dtype) in fields]
        return jax.tree.unflatten(self._structure, leaves)
