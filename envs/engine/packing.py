"""A pytree of batched arrays as one float32 matrix, with a column for each env."""

import math
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


class Packing(Generic[Tree]):
    """The rows that each field takes, derived from an example of the tree."""

    def __init__(self, example: Tree):
        leaves, self._structure = jax.tree.flatten(example)
        self._fields = [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
        self._rows: list[slice] = []
        self.height = 0
        for shape, _ in self._fields:
            self._rows.append(slice(self.height, self.height + math.prod(shape)))
            self.height += math.prod(shape)
        places = [rows if shape else rows.start for rows, (shape, _) in zip(self._rows, self._fields, strict=True)]
        self.at: Any = jax.tree.unflatten(self._structure, places)
        """The same tree with each field's row or, if it has more than one number for each env, its slice of rows."""

    def pack(self, tree: Tree) -> jax.Array:
        return jnp.concat([leaf.reshape(len(leaf), -1).T.astype(jnp.float32) for leaf in jax.tree.leaves(tree)])

    def unpack(self, matrix: jax.Array) -> Tree:
        fields = zip(self._rows, self._fields, strict=True)
        leaves = [matrix[rows].T.reshape(-1, *shape).astype(dtype) for rows, (shape, dtype) in fields]
        return jax.tree.unflatten(self._structure, leaves)
