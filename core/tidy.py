"""Routes as people bring them: what can be mended is, and the rest is refused by naming the point.

A line here has the columns of `routegym.table`. Until it is tidy, the arc length's holds each point's number.
"""

import itertools
import math

import numpy as np

from routegym.geometry import arc_lengths, norm, project, turns
from routegym.table import ARC

_SHARP = np.radians(100)  # more than a street corner
_REVERSAL = np.radians(150)
_IN_LINE = np.radians(65)  # a hexagon's corners still are
_JITTER_STEP_M = 2.0  # between two fixes of a poor GPS receiver at rest
_SMALL_FOLD_M = 5.0
_ASIDE_M = 1.5  # how far two recordings of one road can be apart
_DEGREES = 1.5  # a longer route may be a model's, in metres


def tidied(name: str, line: np.ndarray) -> np.ndarray:
    """A line without its repeated points, jitter and overlaps."""
    line = _distinct(line)
    if len(line) < 2:
        raise ValueError(f"{name} has only one point: it needs at least two distinct points")
    _refuse_degrees(name, line)
    if len(line) > 3:
        _refuse_stray_end(name, line)
    if turns(line).max(initial=0) < _SHARP / 2:
        return line
    while len(calmer := _without_jitter(line)) < len(line):
        line = calmer
    _refuse_strays(name, line)
    return _unfolded(name, line)


def as_circuit(line: np.ndarray, insist: bool) -> np.ndarray | None:
    """A line as one lap that ends on its first point, or `None` if it is no circuit.

    With `insist`, any gap that is no longer than half the line is closed.
    """
    if len(line) < 3:
        return None
    steps, gap = _steps(line), math.dist(line[0, :2], line[-1, :2])
    length = steps.sum()
    if gap > length / 2:
        return None
    spacing = max(steps[0], steps[-1], np.median(steps))
    if (lap := _without_overlap(line, length, spacing)) is not None:
        return np.concat([lap, line[:1]])
    if gap <= 1e-6 * length:
        return np.concat([line[:-1], line[:1]])
    in_line = turns(line[[-2, -1, 0, 1]]) < _IN_LINE
    meet = gap <= min(1.0, length / 200)
    if meet and not in_line[0]:
        return np.concat([line[:-1], line[:1]])
    # A finely drawn lap may begin at a corner.
    follows = gap <= 1.6 * spacing and (in_line.all() or (in_line.any() and gap < length / 20))
    return np.concat([line, line[:1]]) if meet or follows or insist else None


def nearly_closed(line: np.ndarray) -> bool:
    """Whether a line that is no circuit is a loop, with its ends in line and a short way apart."""
    if len(line) < 4 or math.dist(line[0, :2], line[-1, :2]) > _steps(line).sum() / 20:
        return False
    return bool((turns(line[[-2, -1, 0, 1]]) < _IN_LINE).all())


def _without_overlap(line: np.ndarray, length: float, spacing: float) -> np.ndarray | None:
    """The points of one lap, if the line runs on past its first point for up to a tenth of its length."""
    arc, tolerance = arc_lengths(line), min(spacing / 2, length / 200, 1.0)
    head, tail = line[: arc.searchsorted(0.1 * length) + 1], arc.searchsorted(0.9 * length) - 1
    (to_head, onto), (to_tail, last) = _closest(head, line[-1]), _closest(line[tail:], line[0])
    if max(to_head, to_tail) > tolerance or math.dist(line[0, :2], line[-1, :2]) <= tolerance:
        return None
    same_way = (line[-1, :2] - line[-2, :2]) @ (line[onto + 1, :2] - line[onto, :2]) > 0
    lap = line[: tail + last + 1]
    return (lap[:-1] if math.dist(lap[-1, :2], line[0, :2]) < 1e-6 * length else lap) if same_way else None


def _steps(line: np.ndarray) -> np.ndarray:
    return norm(line[1:] - line[:-1])


def _extent(line: np.ndarray) -> float:
    return math.hypot(np.ptp(line[:, 0]), np.ptp(line[:, 1]))


def _distinct(line: np.ndarray) -> np.ndarray:
    moves = _steps(line) > 1e-9
    return line if moves.all() else line[np.append(True, moves)]


def _closest(line: np.ndarray, point: np.ndarray) -> tuple[float, int]:
    """The distance from a point to a line, and the closest segment."""
    if len(line) < 2:
        return np.inf, 0
    step = line[1:] - line[:-1]
    _, squared = project(point[0] - line[:-1, 0], point[1] - line[:-1, 1], step[:, 0], step[:, 1])
    return math.sqrt(squared.min()), int(squared.argmin())


def _named(point: np.ndarray) -> str:
    return f"point {int(point[ARC])}, ({point[0]:.8g}, {point[1]:.8g})"


def _refuse_degrees(name: str, line: np.ndarray) -> None:
    smaller, larger = sorted(abs(line[0, :2]))
    if smaller <= 90 and larger <= 180 and _extent(line) < larger / 10 and _steps(line).sum() < _DEGREES:
        raise ValueError(
            f"{name} looks like degrees of longitude and latitude: it stays within {_extent(line):.2g} of "
            f"{_named(line[0])}. Project it, and the car's position, to metres"
        )


def _refuse_stray_end(name: str, line: np.ndarray) -> None:
    """Raise if a finely drawn line has an end that lies far off, and not ahead."""
    steps = _steps(line)
    if len(line) < 10 or math.dist(line[0, :2], line[-1, :2]) < min(steps[0], steps[-1]):
        return
    for points, own, others in ((line[:3], steps[0], steps[1:]), (line[:-4:-1], steps[-1], steps[:-1])):
        turn = turns(points)[0]
        if own > 10 * others.max() and (turn > _SHARP or (turn > _SHARP / 10 and own > 10 * others.sum())):
            raise ValueError(f"{name} has a stray point, {own:.3g} m from the next: remove {_named(points[0])}")


def _refuse_strays(name: str, line: np.ndarray) -> None:
    """Raise if the line darts away for up to three points, and comes back to where it left off."""
    steps = _steps(line)
    if len(steps) < 4:
        return
    # Among few points, long legs are as likely to be the route's own.
    ratio, most = (2.5, 3) if len(steps) > 6 else (5, 1)
    for out in np.flatnonzero(steps[:-1] > 2.5 * np.append(0, steps[:-2])).tolist():
        for back in range(out + 1, min(out + most + 1, len(steps))):
            around = np.concat([steps[max(out - 3, 0) : out], steps[back + 1 : back + 4]])
            leg, gap = min(steps[out], steps[back]), math.dist(line[out, :2], line[back + 1, :2])
            if leg > ratio * around.max() and gap < min(0.8 * leg, 1.5 * (back - out + 1) * around.max()):
                raise ValueError(
                    f"{name} has a stray point, {steps[out]:.3g} m from the one before: remove {_named(line[out + 1])}"
                )


def _without_jitter(line: np.ndarray) -> np.ndarray:
    """Where small steps keep turning sharply, the points that lie together become their mean."""
    sharp = np.flatnonzero(turns(line) > _SHARP) + 1
    steps, largest = _steps(line), min(_JITTER_STEP_M, _extent(line) / 50)
    sharp = sharp[np.maximum(steps[sharp - 1], steps[sharp]) < 4 * largest]
    pieces, done = [], 0
    for run in np.split(sharp, np.flatnonzero(np.diff(sharp) > 8) + 1):
        if len(run) < 3 or run[0] < done or (step := np.median(steps[run[0] : run[-1]])) > largest:
            continue
        first, radius = run[0], 5 * step
        while first > done and math.dist(line[first - 1, :2], line[run[0], :2]) < radius / 2:
            first -= 1
        pieces.append(line[done:first])
        done = first
        while done <= run[-1]:
            end, centre = done + 1, line[max(done, run[0]), :2].tolist()
            while end < len(line) and math.dist(line[end, :2].tolist(), centre) < radius:
                end += 1
            mean = line[done:end].mean(axis=0)
            mean[ARC] = line[done, ARC]
            pieces.append(mean[None])
            done = end
    calmer = _distinct(np.concat([*pieces, line[done:]]))
    return calmer if len(calmer) > 1 else line


def _unfolded(name: str, line: np.ndarray) -> np.ndarray:
    """A line without the stretches that it goes back over and covers again."""
    arc, steps, turn = arc_lengths(line), _steps(line), np.concat([[0], turns(line), [0]])
    small, keep = min(_SMALL_FOLD_M, _extent(line) / 20), np.ones(len(line), bool)

    # One long step back to an earlier place is the seam between two pieces that overlap.
    spacing = np.maximum(steps[:-2], steps[2:])
    for seam in np.flatnonzero((steps[1:-1] > 1.5 * spacing) & (turn[1:-2] + turn[2:-1] > 1.9 * _SHARP)) + 1:
        if min(turn[seam], turn[seam + 1]) > _REVERSAL:
            tolerance = min(steps[seam] / 6, max(spacing[seam - 1] / 2, _ASIDE_M))
        else:
            tolerance = spacing[seam - 1] / 2 if steps[seam] > 2.5 * spacing[seam - 1] else -1
        recent = max(arc.searchsorted(arc[seam] - 20 * steps[seam]) - 1, 0)
        distance, landing = _closest(line[recent : seam + 1], line[seam + 1])
        soon = line[seam + 1 : arc.searchsorted(2 * arc[seam + 1] - arc[recent + landing]) + 1]
        if distance <= tolerance and _closest(soon, line[seam])[0] <= tolerance:
            keep[recent + landing + 1 : seam + 1] = False

    reversals = np.flatnonzero(turn > _SHARP)
    legs = np.diff(arc[[0, *reversals, -1]])
    for i, (tip, back) in enumerate(itertools.pairwise(reversals), 1):
        fold = legs[i]
        if not keep[tip] or min(turn[tip], turn[back]) < (_SHARP if fold < small / 5 else _REVERSAL):
            continue
        recent = max(arc.searchsorted(arc[tip] - 1.5 * fold) - 1, 0)
        distance, landing = _closest(line[recent : tip + 1], line[back])
        soon = line[back : arc.searchsorted(arc[back] + 1.5 * fold) + 1]
        distance = max(distance, _closest(soon, line[tip])[0])
        zigzag = fold > 0.7 * min(legs[i - 1], legs[i + 1])  # like its neighbours, as rows in a field are
        if fold < small / 5 or (fold < small and distance < fold / (4 if zigzag else 2.5)):
            keep[recent + landing + 1 : back] = False
        elif distance < (min(0.5, fold / 50) if zigzag else min(_ASIDE_M, fold / 8)):
            raise ValueError(
                f"{name} folds back at {_named(line[tip])}, and covers {fold:.3g} m three times: remove the repeat"
            )

    # A short way back at the very end is no return trip.
    if len(reversals) and keep[tip := reversals[-1]] and small < legs[-1] < legs[-2] / 4:
        before = line[max(arc.searchsorted(arc[tip] - 1.5 * legs[-1]) - 1, 0) : tip + 1]
        if turn[tip] > _REVERSAL and _closest(before, line[-1])[0] < legs[-1] / 50:
            raise ValueError(f"{name} folds back at {_named(line[tip])}, for its last {legs[-1]:.3g} m: remove those")
    return _distinct(line[keep])
