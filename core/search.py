"""The full search for the closest point on a set of paths, on NumPy or JAX."""

from typing import NamedTuple

import numpy as np

from routegym.arrays import BLOCK, Array, compiled_for_jax, least, namespace, pick, root
from routegym.geometry import project
from routegym.projection import first_closest
from routegym.state import Paths

_FAR_M = 1e15  # where padding is put: beyond any map, yet its square fits a float32


class Segments(NamedTuple):
    """One segment for each point of a path, to the next point. A path's last point is a segment of length 0."""

    x: Array  # (..., points)
    y: Array
    dx: Array
    dy: Array
    joined: Array  # whether the next point is valid too

    @classmethod
    def of(cls, x: Array, y: Array, valid: Array) -> "Segments":
        xp = namespace(x, valid)
        joined = valid & xp.concat([valid[..., 1:], xp.zeros_like(valid[..., :1])], axis=-1)
        x, y = xp.where(valid, x, _FAR_M), xp.where(valid, y, _FAR_M)
        return cls(x, y, _steps(x, joined), _steps(y, joined), joined)

    def project(self, xy: Array) -> tuple[Array, Array]:
        """The share of each segment at its point closest to `xy` (..., 2), and the squared distance."""
        return project(xy[..., :1] - self.x, xy[..., 1:] - self.y, self.dx, self.dy)

    def passes(self, share: Array) -> Array:
        """False where the next segment holds the same closest point, or a closer one."""
        return ~self.joined | ((share < 1) & ((self.dx != 0) | (self.dy != 0)))


def _steps(values: Array, joined: Array) -> Array:
    xp = namespace(values, joined)
    return xp.where(joined, xp.concat([values[..., 1:], values[..., -1:]], axis=-1) - values, 0)


class Path(NamedTuple):
    """One path for each element of a batch."""

    segments: Segments
    arc_length: Array  # (..., points)

    @compiled_for_jax
    def locate(self, xy: Array) -> tuple[Array, Array]:
        """The distance from `xy` (..., 2) to the path, and the arc length at the closest point."""
        xp = namespace(xy, self.arc_length)
        share, squared = self.segments.project(xy)
        index = first_closest(xp.sqrt(xp.where(self.segments.passes(share), squared, xp.inf)))
        # Only the chosen segment is projected again, which keeps the search out of any gradient.
        x, y, dx, dy, joined = (pick(field, index) for field in self.segments)
        share, squared = project(xy[..., 0] - x, xy[..., 1] - y, dx, dy)
        arc, next_arc = pick(self.arc_length, index), pick(self.arc_length, index + joined)
        return root(squared), arc + share * (next_arc - arc)


def _pruned(paths: Paths, xy: np.ndarray) -> np.ndarray:
    """The squared distances (..., paths), from only those blocks of points that may hold the closest of their kind."""
    points = paths.x.shape[-1]
    firsts = np.arange(0, points, BLOCK)
    shared = np.minimum(firsts + BLOCK, points - 1)  # a block's last segment ends in the next block
    near = far = np.zeros((), xy.dtype)
    for axis, values in enumerate((paths.x, paths.y)):
        values, at = np.where(paths.valid, values, np.nan), xy[..., axis, None, None]
        low, high = (f(f.reduceat(values, firsts, axis=-1), values[..., shared]) for f in (np.fmin, np.fmax))
        below, above = low - at, at - high  # NaN for a block with no valid point
        near, far = near + np.maximum(np.maximum(below, above), 0) ** 2, far + np.minimum(below, above) ** 2
    far, on_route = np.fmin.reduce(far, axis=-1), np.asarray(paths.on_route, bool)
    on, off = (np.fmin.reduce(np.where(kind, far, np.inf), axis=-1, keepdims=True) for kind in (on_route, ~on_route))
    *path, block = np.nonzero(near <= (np.sqrt(np.where(on_route, on, off)[..., None]) + 1e-3) ** 2)
    index = *(axis[:, None] for axis in path), np.minimum(BLOCK * block[:, None] + np.arange(BLOCK + 1), points - 1)
    lines = (np.broadcast_to(field, (*far.shape, points))[index] for field in (paths.x, paths.y, paths.valid))
    _, squared = Segments.of(*lines).project(np.broadcast_to(xy, (*far.shape[:-1], 2))[tuple(path[:-1])])
    result = np.full(far.shape, np.inf, squared.dtype)
    np.minimum.at(result, tuple(path), squared.min(axis=-1))
    return result


class Nearby(NamedTuple):
    """How far each of a set of paths is from a position."""

    paths: Paths
    distance: Array  # (..., paths); infinite for one with no valid point, and maybe for any but the closest

    @staticmethod
    @compiled_for_jax
    def search(paths: Paths, xy: Array) -> "Nearby":
        xp, points = namespace(xy, paths.x), paths.x.shape[-1]
        if xp is np and points > 2 * BLOCK:
            return Nearby(paths, np.sqrt(_pruned(paths, xy)))
        lines = paths.x, paths.y, paths.valid
        if xp is not np:
            padding = [(0, 0)] * (paths.x.ndim - 1) + [(0, -points % BLOCK)]
            lines = xp.pad(paths.x, padding), xp.pad(paths.y, padding), xp.pad(paths.valid, padding)
        _, squared = Segments.of(*lines).project(xy[..., None, :])
        return Nearby(paths, xp.where(paths.valid.any(axis=-1), xp.sqrt(least(squared)), xp.inf))

    @compiled_for_jax
    def closest(self, on_route: bool) -> tuple[Path, Array]:
        """The closest on-route or off-route path, and whether there is any. Ties go to the first."""
        paths, xp = self.paths, namespace(self.distance)
        distance = xp.where(paths.on_route == on_route, self.distance, xp.inf)
        index, found = first_closest(distance)[..., None, None], least(distance) != xp.inf

        def row(field: Array) -> Array:
            return xp.take_along_axis(field[(None,) * (index.ndim - field.ndim)], index, axis=-2)[..., 0, :]

        # With no path to find, a point at the origin stands in, so that values and gradients stay finite.
        x, y, arc = (xp.where(found[..., None], row(f), 0) for f in (paths.x, paths.y, paths.arc_length))
        return Path(Segments.of(x, y, row(paths.valid) | ~found[..., None]), arc), found
