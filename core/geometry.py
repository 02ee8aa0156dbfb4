"""Points, segments and boxes on NumPy or JAX, and polylines on NumPy."""

from collections.abc import Sequence

import numpy as np

from routegym.arrays import Array, elementwise

_TINY_M2 = 1e-12  # stands in for the squared length of a segment between repeated points


def project(x: Array, y: Array, dx: Array, dy: Array, low: Array = 0, high: Array = 1) -> tuple[Array, Array]:
    """The point of the segment from the origin to (dx, dy) that is closest to (x, y).

    Returns its share of the way along the segment, kept within `low` and `high`, and its squared distance.
    """
    along, length = x * dx + y * dy, dx * dx + dy * dy
    xp = elementwise(along)
    share = along / xp.maximum(length, _TINY_M2)
    share = xp.minimum(xp.maximum(share, low), high)
    x, y = x - share * dx, y - share * dy
    return share, x * x + y * y


def to_frame(x: Array, y: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    """A vector's components ahead of and to the left of the heading (cos, sin)."""
    return x * cos + y * sin, y * cos - x * sin


def boxes_overlap(
    x: Array, y: Array, cos: Array, sin: Array, size: tuple[Array, Array], other_size: tuple[Array, Array]
) -> Array:
    """Whether a box overlaps another at (x, y), heading (cos, sin), in its frame. Sizes are (length, width)."""
    (length, width), (other_length, other_width) = size, other_size
    along, across = to_frame(x, y, cos, sin)
    cos, sin = abs(cos), abs(sin)
    return (
        (2 * abs(x) < length + other_length * cos + other_width * sin)
        & (2 * abs(y) < width + other_length * sin + other_width * cos)
        & (2 * abs(along) < other_length + length * cos + width * sin)
        & (2 * abs(across) < other_width + length * sin + width * cos)
    )


def box_meets_segment(x: Array, y: Array, cos: Array, sin: Array, size: tuple[Array, Array], segment: Array) -> Array:
    """Whether a box at (x, y), heading (cos, sin), meets a segment that is given as x, y, dx and dy."""
    x0, y0, dx, dy = segment
    ahead, left = to_frame(x0 + dx / 2 - x, y0 + dy / 2 - y, cos, sin)
    (dx, dy), (length, width) = to_frame(dx, dy, cos, sin), size
    return (
        (2 * abs(ahead) <= length + abs(dx))
        & (2 * abs(left) <= width + abs(dy))
        & (2 * abs(ahead * dy - left * dx) <= length * abs(dy) + width * abs(dx))
    )


def winding(x: Array, y: Array, segment: Array) -> Array:
    """What a segment (x, y, dx, dy) adds to the number of times that its outline goes anticlockwise round (x, y)."""
    x0, y0, dx, dy = segment
    upwards = 1 * (y0 + dy > y) - 1 * (y0 > y)
    return upwards * (upwards * (dx * (y - y0) - dy * (x - x0)) > 0)


def norm(vectors: np.ndarray) -> np.ndarray:
    """The lengths of (..., 2) vectors."""
    return np.hypot(vectors[..., 0], vectors[..., 1])


def arc_lengths(line: np.ndarray) -> np.ndarray:
    """The arc length at each row of a polyline (n, 2 or more), measured in its first two columns."""
    arc = np.zeros(len(line))
    np.cumsum(norm(line[1:] - line[:-1]), out=arc[1:])
    return arc


def turns(line: np.ndarray) -> np.ndarray:
    """The angle, from 0 to pi, by which a polyline turns at each of its inner points."""
    dx, dy = line[1:, 0] - line[:-1, 0], line[1:, 1] - line[:-1, 1]
    return np.arctan2(abs(dx[:-1] * dy[1:] - dy[:-1] * dx[1:]), dx[:-1] * dx[1:] + dy[:-1] * dy[1:])


def interpolate(at: np.ndarray, knots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`np.interp` on every column of `rows`."""
    result = np.empty((*np.shape(at), rows.shape[1]))
    for column in range(rows.shape[1]):
        result[..., column] = np.interp(at, knots, rows[:, column])
    return result


def directions(line: np.ndarray) -> np.ndarray:
    """The unit tangent at each point of a polyline."""
    step = np.empty((len(line), 2))
    step[1:-1] = line[2:, :2] - line[:-2, :2]
    step[0], step[-1] = line[1, :2] - line[0, :2], line[-1, :2] - line[-2, :2]
    return step / np.maximum(norm(step), 1e-9)[:, None]


def offset(line: np.ndarray, left: float | np.ndarray) -> np.ndarray:
    """A polyline moved sideways by `left` metres."""
    return line[:, :2] + directions(line)[:, ::-1] * [-1, 1] * np.reshape(left, (-1, 1))


def distance_to(lines: Sequence[np.ndarray], xy: np.ndarray) -> float:
    """The distance from a point to the closest of some polylines (n, 2)."""
    if not lines:
        return np.inf
    a, b = np.concat([line[:-1] for line in lines]), np.concat([line[1:] for line in lines])
    return float(np.sqrt(project(*(xy[:2] - a).T, *(b - a).T)[1].min(initial=np.inf)))


def smoothstep(share: np.ndarray) -> np.ndarray:
    """Rises from 0 to 1 as `share` does, with no kink at either end."""
    share = np.clip(share, 0, 1)
    return share * share * (3 - 2 * share)


def simplify(rows: np.ndarray, keep: np.ndarray, tolerance: float) -> np.ndarray:
    """Douglas-Peucker on many polylines at once: the mask of the rows that hold their shape.

    `rows` is the polylines end to end, and `keep` marks at least the ends of each. Columns after x and y
    are held to the same tolerance.
    """
    keep = keep.copy()
    while True:
        kept = np.flatnonzero(keep)
        piece = np.cumsum(keep) - 1
        start = rows[kept[piece]]
        point, chord = rows - start, rows[kept[np.minimum(piece + 1, len(kept) - 1)]] - start
        share, error = project(point[:, 0], point[:, 1], chord[:, 0], chord[:, 1])
        error += ((point[:, 2:] - share[:, None] * chord[:, 2:]) ** 2).sum(axis=1)
        worst = (error > tolerance**2) & (error == np.maximum.reduceat(error, kept)[piece])
        if not worst.any():
            return keep
        keep |= worst
