"""What a simulator exposes at each step. All types are immutable pytrees."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from routegym import checks
from routegym.arrays import Array, namespace, pick
from routegym.geometry import arc_lengths

_ORIGIN_STEP_M = 1024.0  # origins are multiples of this, so float32 holds them exactly


def origin_near(xy: Array) -> Array:
    """A point near `xy` for positions to be relative to."""
    return namespace(xy).round(xy / _ORIGIN_STEP_M) * _ORIGIN_STEP_M


class Paths(NamedTuple):
    """Candidate paths for the SDC, padded to one length. Coordinates are relative to `origin`."""

    x: Array  # (..., paths, points)
    y: Array  # (..., paths, points)
    valid: Array  # (..., paths, points); false for padding
    arc_length: Array  # (..., paths, points)
    on_route: Array  # (..., paths)
    origin: Array  # (..., 2), in map coordinates

    @classmethod
    def from_polylines(cls, on_route: Iterable[Any] = (), off_route: Iterable[Any] = ()) -> "Paths":
        """Paths from lists of polylines, each a sequence of (x, y) or (x, y, z) map coordinates."""
        lines = [checks.points(f"on_route[{i}]", line) for i, line in enumerate(on_route)]
        on_route_count = len(lines)
        lines += [checks.points(f"off_route[{i}]", line) for i, line in enumerate(off_route)]
        if not lines:
            raise ValueError("the route is empty: on_route and off_route hold no path")
        origin = origin_near(lines[0][0])
        x, y, arc = np.zeros((3, len(lines), max(map(len, lines))))
        valid = np.zeros(x.shape, bool)
        for row, line in enumerate(lines):
            count = len(line)
            x[row, :count], y[row, :count] = (line - origin).T
            arc[row, :count] = arc_lengths(line)
            valid[row, :count] = True
        return cls(x, y, valid, arc, np.arange(len(lines)) < on_route_count, origin)

    def polylines(self, on_route: bool) -> list[np.ndarray]:
        """The on-route or the off-route paths of an unbatched set, as float64 rows of x, y and arc length.

        A path with invalid points in its middle gives one polyline for each unbroken part.
        """
        rows = np.asarray(self.on_route) == on_route
        points = np.stack([np.asarray(a)[rows] for a in (self.x, self.y, self.arc_length)], axis=-1, dtype=float)
        valid = np.zeros((len(points), points.shape[1] + 2), bool)
        valid[:, 1:-1] = np.asarray(self.valid)[rows]
        row, edge = (found.tolist() for found in np.nonzero(valid[:, 1:] != valid[:, :-1]))
        return [points[r, first:end] for r, first, end in zip(row[::2], edge[::2], edge[1::2], strict=True)]


class RoadUsers(NamedTuple):
    """The other road users at the present step, as oriented boxes."""

    xy: Array  # (..., users, 2)
    yaw: Array  # (..., users)
    size: Array  # (..., users, 2): length and width
    valid: Array  # (..., users)
    velocity: Array | None = None  # (..., users, 2)
    kind: Array | None = None  # (..., users): a `routegym.scenarios.Kind`
    id: Array | None = None  # (..., users): the same throughout an episode


class SimulatorState(NamedTuple):
    """One step of a simulation, with any batch shape. Positions are relative to `origin`.

    Fields broadcast against each other, so a batch can share one log and one set of paths.
    """

    xy: Array  # (..., 2): the SDC's centre
    valid: Array  # (...)
    log_xy: Array  # (..., steps, 2): the SDC's logged trajectory
    log_valid: Array  # (..., steps)
    sdc_paths: Paths | None
    origin: Array  # (..., 2), in map coordinates; the same as the paths'
    timestep: Array = 0  # (...)
    collided: Array = False  # (...)
    off_road: Array = False  # (...)
    yaw: Array | None = None  # (...)
    speed: Array | None = None  # (...)
    others: RoadUsers | None = None
    in_goal: Array = True  # (...): false while the SDC is outside a goal region that it has to enter

    @classmethod
    def from_positions(
        cls,
        xy: Any,
        log_xy: Any,
        sdc_paths: Paths | None = None,
        *,
        valid: Any = True,
        log_valid: Any = True,
        **fields: Any,
    ) -> "SimulatorState":
        """A state for each position in `xy` (..., 2), all sharing one log and one set of paths.

        Positions are in map coordinates. `fields` sets any other field, such as `collided`.
        """
        xy, log_xy = _positions("xy", xy, 1), _positions("log_xy", log_xy, 2)
        valid, log_valid = _mask("valid", valid, xy), _mask("log_valid", log_valid, log_xy)
        origin = _log_origin(log_xy, log_valid) if sdc_paths is None else sdc_paths.origin
        if isinstance(xy, np.ndarray) and not np.isfinite(xy).all() and namespace(valid) is np:
            _refuse_non_finite("xy", xy, valid)
        if isinstance(log_xy, np.ndarray) and not np.isfinite(log_xy).all() and namespace(log_valid) is np:
            _refuse_non_finite("log_xy", log_xy, log_valid)
        return cls(xy - origin, valid, log_xy - origin[..., None, :], log_valid, sdc_paths, origin, **fields)

    @classmethod
    def from_logged(cls, state: Any) -> "SimulatorState":
        """The SDC's view of a log-replay simulator's multi-object state, read by attribute name."""
        try:
            is_sdc, timestep, paths = state.object_metadata.is_sdc, state.timestep, state.sdc_paths
            tracks = [(t.x, t.y, t.valid) for t in (state.sim_trajectory, state.log_trajectory)]
            lines = () if paths is None else (paths.x, paths.y, paths.valid, paths.arc_length, paths.on_route)
        except AttributeError as error:
            raise TypeError(f"expected a SimulatorState or a log-replay simulator's state: {error}") from None
        xp = namespace(is_sdc, timestep, *tracks[0], *tracks[1], *lines)
        is_sdc, timestep = xp.asarray(is_sdc, dtype=bool), xp.asarray(timestep)
        sdc = is_sdc.argmax(axis=-1)[..., None, None]
        sim, log = ([xp.take_along_axis(xp.asarray(a), sdc, axis=-2)[..., 0, :] for a in t] for t in tracks)
        timestep = xp.broadcast_to(timestep, is_sdc.shape[:-1])
        x, y, valid = (pick(column, xp.clip(timestep, 0, column.shape[-1] - 1)) for column in sim)
        valid = valid.astype(bool) & is_sdc.any(axis=-1) & (timestep >= 0) & (timestep < sim[0].shape[-1])
        log_xy, log_valid = xp.stack(log[:2], axis=-1).astype(float), log[2].astype(bool)
        origin = _log_origin(log_xy, log_valid)
        if lines:
            px, py, path_valid, arc, on_route = map(xp.asarray, lines)
            px, py = px - origin[..., 0, None, None], py - origin[..., 1, None, None]
            paths = Paths(px, py, path_valid.astype(bool), arc, on_route[..., 0].astype(bool), origin)
        xy = xp.stack([x, y], axis=-1) - origin
        return cls(xy, valid, log_xy - origin[..., None, :], log_valid, paths, origin, timestep)

    @classmethod
    def stack(cls, states: Iterable["SimulatorState"]) -> "SimulatorState":
        """Unbatched NumPy states as one batch. Logs, paths and road users are padded as invalid."""

        def visit(nodes: Any) -> Any:
            if nodes[0] is None or hasattr(nodes[0], "_fields"):
                return nodes[0] and type(nodes[0])(*map(visit, zip(*nodes, strict=True)))
            arrays = [np.asarray(node) for node in nodes]
            shape = np.max([array.shape for array in arrays], axis=0).astype(int)
            batch = np.zeros((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
            for row, array in enumerate(arrays):
                place: Any = (row, *map(slice, array.shape))
                batch[place] = array
            return batch

        return visit(list(states))

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        paths = () if self.sdc_paths is None else self.sdc_paths.x.shape[:-2]
        return np.broadcast_shapes(self.xy.shape[:-1], self.log_xy.shape[:-2], paths)

    @property
    def map_xy(self) -> np.ndarray:
        """The SDC's position in map coordinates, as float64."""
        return np.asarray(self.xy, np.float64) + np.asarray(self.origin, np.float64)

    def broadcast(self) -> "SimulatorState":
        """The same state with the whole batch shape on every field, as `jax.vmap` needs of an argument."""
        shape = self.shape
        return self.map_fields(lambda a, axes: namespace(a).broadcast_to(a, shape + np.shape(a)[np.ndim(a) - axes :]))

    def map_fields(self, change: Callable[[Array, int], Array]) -> "SimulatorState":
        """Replace each array by `change(array, its number of axes after the batch's)`."""

        def visit(node: Any, axes: Any) -> Any:
            if node is None or isinstance(axes, int):
                return None if node is None else change(node, axes)
            return type(node)(*map(visit, node, axes))

        return visit(self, _AXES)


_AXES = SimulatorState(1, 0, 2, 1, Paths(2, 2, 2, 2, 1, 1), 1, 0, 0, 0, 0, 0, RoadUsers(2, 1, 2, 1, 2, 1, 1), 0)


def _positions(name: str, value: Any, ndim: int) -> Array:
    xp = namespace(value, *(value if isinstance(value, tuple | list) else ()))
    try:
        array = xp.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold (x, y) positions: {error}") from None
    if array.ndim < ndim or array.shape[-1] not in (2, 3) or 0 in array.shape[-ndim:]:
        raise ValueError(f"{name} must have shape ({'steps' if ndim == 2 else '...'}, 2), not {array.shape}")
    return array[..., :2]


def _mask(name: str, value: Any, positions: Array) -> Array:
    xp = namespace(value)
    try:
        return xp.broadcast_to(xp.asarray(value, dtype=bool), positions.shape[:-1])
    except ValueError:
        raise ValueError(f"{name} must have shape {positions.shape[:-1]}, not {np.shape(value)}") from None


def _refuse_non_finite(name: str, positions: np.ndarray, valid: np.ndarray) -> None:
    if not np.isfinite(positions[valid]).all():
        raise ValueError(f"{name} holds a position that is not finite, and is not masked as invalid")


def _log_origin(log_xy: Array, log_valid: Array) -> Array:
    xp = namespace(log_xy, log_valid)
    known = xp.where(log_valid[..., None], log_xy, 0)
    return origin_near(known.sum(axis=-2) / xp.maximum(log_valid.sum(axis=-1), 1)[..., None])
