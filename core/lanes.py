"""Reading the lanes of a route, from points or from a simulator's paths, as lines for `routegym.table`."""

from typing import Any

import numpy as np

from routegym import checks
from routegym.geometry import arc_lengths, interpolate, norm, simplify
from routegym.span import passes
from routegym.table import ARC, LEFT, RIGHT
from routegym.tidy import as_circuit, tidied

_CROWDED_M = 0.5  # points that are closer than this make a search slow
_TOLERANCE_M = 0.01  # what leaving out points may move a line by
_LONGEST_M = 40.0  # of the segments that replace them, which bounds the work of choosing


def polylines(name: str, value: Any) -> dict[str, np.ndarray]:
    """One polyline or several, by the name that an error gives each, with any columns after x and y."""
    if not isinstance(value, np.ndarray) or not value.ndim:
        try:
            value = list(value)
        except TypeError:
            raise ValueError(f"{name} must be a sequence of (x, y) points, not {value!r}") from None
    if not len(value):
        return {}
    try:
        several = not checks.is_point(value[0]) and (
            not len(value[0]) or checks.is_point(value[0][0]) or np.ndim(value[0][0]) > 0
        )
    except (TypeError, KeyError):
        several = False
    named = {f"{name}[{i}]": line for i, line in enumerate(value)} if several else {name: value}
    return {name: checks.points(name, line, edges=True) for name, line in named.items()}


def read(name: str, points: Any, width: Any, laps: int | None) -> tuple[list[np.ndarray], bool]:
    """The tidy lanes of a route, and whether it is a circuit."""
    given = polylines(name, points)
    if not given:
        raise ValueError(f"{name} is empty")
    widths = _width_of_each(width, list(given.values()))
    lanes = [tidied(name, _line(name, given[name], width)) for name, width in zip(given, widths, strict=True)]
    if len({bool(lane[:, RIGHT:].any()) for lane in lanes}) > 1:
        raise ValueError(f"{name} has lanes with edges and lanes without: give all of them four columns, or none")
    lap = as_circuit(lanes[0], insist=laps is not None)
    if lap is None and laps not in (None, 1):
        gap = norm(lanes[0][0] - lanes[0][-1])
        raise ValueError(f"laps needs a circuit, and the ends of {name} are {gap:.3g} m apart")
    first = measured(lanes[0] if lap is None else lap)
    for i, lane in enumerate(lanes[1:], 1):
        if not _runs_along(lane, first):
            raise ValueError(
                f"{name}[{i}] does not run alongside {name}[0] in the same direction: join the pieces of a "
                "route into one line, and give an oncoming lane as off_route"
            )
    others = [measured(lane if lap is None else _whole_lap(lane, first)) for lane in lanes[1:]]
    return [first, *others], lap is not None


def measured(line: np.ndarray) -> np.ndarray:
    """Points (n, 2), or a line, as a line with its arc lengths and no repeated point."""
    line = widened(line)
    line[:, ARC] = arc_lengths(line)
    return line[np.diff(line[:, ARC], prepend=-1) > 0]


def widened(line: np.ndarray) -> np.ndarray:
    """A copy of a line's first columns, with zeros for the rest."""
    whole = np.zeros((len(line), LEFT + 1))
    whole[:, : line.shape[1]] = line
    return whole


def thinned(line: np.ndarray, scale: float) -> np.ndarray:
    """A line without the points that add nothing to its shape, so that few segments are within a car's reach."""
    if np.count_nonzero(np.diff(line[:, ARC]) < _CROWDED_M * scale) < 16:
        return line
    keep = np.diff(line[:, ARC] // (_LONGEST_M * scale), prepend=-np.inf) > 0
    keep[-1] = True
    return line[simplify(line, keep, _TOLERANCE_M * scale)]


def end_to_end(paths: list[np.ndarray]) -> list[np.ndarray]:
    """Paths as the pieces of one line, whose arc length also runs over the gaps between them."""
    pieces, arc, last = [], 0.0, paths[0][0]
    for path in paths:
        piece = widened(path[[0, 0]] if len(path) == 1 else path)
        piece[-1, ARC] += len(path) == 1  # a lone point is a segment that goes nowhere
        piece[:, ARC] += arc + norm(path[0] - last) - path[0, ARC]
        pieces.append(piece)
        arc, last = piece[-1, ARC], path[-1]
    return pieces


def _width_of_each(width: Any, lanes: list[np.ndarray]) -> list[Any]:
    """`width` is for all lanes, or has an entry for each."""
    if len(lanes) > 1 and isinstance(width, list | tuple | np.ndarray) and len(width) == len(lanes):
        return list(width)
    return [width] * len(lanes)


def _line(name: str, points: np.ndarray, width: Any) -> np.ndarray:
    """A line with each point's number in place of its arc length."""
    line = widened(points[:, :2])
    line[:, ARC] = np.arange(len(line))
    if points.shape[1] == 4:
        if width is not None:
            raise ValueError(f"{name} has its edges in its last two columns: leave out width")
        line[:, RIGHT:] = points[:, 2:]
        what = f"the last two columns of {name}, the metres to its right and left edges,"
    elif width is not None:
        try:
            line[:, RIGHT] = line[:, LEFT] = np.asarray(width, float) / 2
        except (TypeError, ValueError):
            raise ValueError(f"width must be a number, or one for each of the {len(line)} points of {name}") from None
        what = "width"
    else:
        return line
    edges = line[:, RIGHT:]
    usable = (edges >= 0).all(axis=1) & (edges > 0).any(axis=1) & np.isfinite(edges).all(axis=1)
    if not usable.all():
        raise ValueError(f"{what} must be finite and above 0, which fails at point {usable.argmin()}")
    return line


def _whole_lap(lane: np.ndarray, first: np.ndarray) -> np.ndarray:
    """A lane of a circuit as a lap. One that covers only a part, such as a pit lane, goes on along the first."""
    if (lap := as_circuit(lane, insist=False)) is not None:
        return lap
    leaves, joins = (passes(first[:, : ARC + 1], lane[end], 0.0)[1][0] for end in (0, -1))
    onward = (first[:-1, ARC] - joins) % first[-1, ARC]
    order = onward.argsort()
    rest = first[order[(onward[order] > 0) & (onward[order] < (leaves - joins) % first[-1, ARC])]]
    return np.concat([lane, rest, lane[:1]])


def _runs_along(lane: np.ndarray, first: np.ndarray) -> bool:
    """Whether, at a quarter, half or three quarters of its way, a lane is abreast of the first and heads its way."""
    arc = arc_lengths(lane)
    for share in (0.5, 0.25, 0.75):
        here, on = interpolate(arc[-1] * (share + np.array([0, 1e-6])), arc, lane[:, :2])
        for beside in passes(first[:, : ARC + 1], here, margin=min(1.0, arc[-1] / 100))[1]:
            there, ahead = interpolate(beside + np.array([0, 1e-3]), first[:, ARC], first[:, :2])
            if beside > 0 and (on - here) @ (ahead - there) > 0.5 * norm(on - here) * norm(ahead - there):
                return True
    return False
