"""Routes as people bring them: what can be mended is, and the rest is refused by naming the point.

A line here has the columns of `routegym.table`. Until it is tidy, the arc length's holds each point's number.
"""

import itertools
import math

import numpy as np

from routegym.geometry import arc_lengths, interpolate, norm, project, turns
from routegym.table import ARC, RIGHT

_SHARP = np.radians(100)  # more than a street corner
_REVERSAL = np.radians(150)
_IN_LINE = np.radians(65)  # a hexagon's corners still are
_HOOK = np.radians(45)  # a car that goes straight on past a gentler last turn still comes abreast of the end
_NOISY_SHARE = 0.15  # of a line's points: with sharp turns at more, its noise is about as large as its spacing
_NOISY_STEP_M = 10.0  # longer steps are the route's own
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
    given = line
    while len(calmer := _without_jitter(line)) < len(line):
        line = calmer
    line = _with_ends_of(given, line)
    _refuse_noise(name, line)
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
    if gap > length / 2 or (_comes_back(line) and not insist):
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
    if len(line) < 4 or math.dist(line[0, :2], line[-1, :2]) > _steps(line).sum() / 20 or _comes_back(line):
        return False
    return bool((turns(line[[-2, -1, 0, 1]]) < _IN_LINE).all())


def unhooked(line: np.ndarray, limit: float) -> np.ndarray:
    """A measured line that leads gently to its last point, if it turns aside within the limit, or the edge, of that.

    A car that went straight on there would pass the goal, on route, and never come abreast of it.
    """
    arc, limit = line[:, ARC], line[-1, RIGHT:].max() or limit
    near = np.flatnonzero(norm(line[:-1] - line[-1]) > limit)
    for corner in range(near[-1] + 1 if len(near) else len(line), len(line) - 1):
        if turns(line[[corner - 1, corner, -1]])[0] <= _HOOK:
            continue
        cut = max(arc[corner] - 2 * math.dist(line[corner, :2], line[-1, :2]), arc[corner] / 2)
        ending = np.stack([interpolate(cut, arc, line), line[-1]])
        if all(_closest(ending, point)[0] <= limit for point in line[arc > cut]):
            return np.concat([line[arc < cut], ending])
    return line


def _comes_back(line: np.ndarray) -> bool:
    """Whether a line ends by going back along its own beginning."""
    arc = arc_lengths(line)
    stretch = arc[-1] / 20
    head = line[: arc.searchsorted(2 * stretch) + 1]
    earlier, later = interpolate(arc[-1] - stretch * np.array([1, 0.5]), arc, line[:, :2])
    beside = all(_closest(head, point)[0] < min(_ASIDE_M, stretch / 20) for point in (earlier, later))
    return beside and math.dist(later, line[0, :2]) < math.dist(earlier, line[0, :2]) - stretch / 4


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


def _refuse_noise(name: str, line: np.ndarray) -> None:
    """Raise if short, uneven steps keep turning sharply. A zigzag that was drawn has even ones."""
    steps, sharp = _steps(line), np.flatnonzero(turns(line) > _SHARP) + 1
    if len(sharp) < max(6, _NOISY_SHARE * len(line)):
        return
    step = np.median(steps)
    uneven = np.median(abs(steps[2:] - steps[:-2])) > step / 5
    if uneven and step < min(_NOISY_STEP_M, _extent(line) / 10):
        raise ValueError(
            f"{name} has noise about as large as the spacing of its points: it turns back {len(sharp)} times, first "
            f"at {_named(line[sharp[0]])}. Smooth it, as with a moving average, or keep fewer points"
        )


def _jitter_step(line: np.ndarray) -> float:
    return min(_JITTER_STEP_M, _extent(line) / 50)


def _with_ends_of(given: np.ndarray, calm: np.ndarray) -> np.ndarray:
    """The mean of noisy points lies inward of an end, so an end that it has moved far from is put back."""
    first, last = norm(given[[0, -1]] - calm[[0, -1]]) > _jitter_step(given)
    return np.concat([given[:1][[first]], calm, given[-1:][[last]]])


def _without_jitter(line: np.ndarray) -> np.ndarray:
    """Where small steps keep turning sharply, the points that lie together become their mean."""
    sharp = np.flatnonzero(turns(line) > _SHARP) + 1
    steps, largest = _steps(line), _jitter_step(line)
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
