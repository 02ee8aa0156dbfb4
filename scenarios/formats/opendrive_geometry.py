"""The reference line of an OpenDRIVE road, and the cubics that describe everything along it."""

from collections.abc import Iterable
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import Polynomial

from routegym.scenarios.formats.markup import attribute
from routegym.scenarios.scenario import Unusable

_TABLE_STEP_M = 0.2  # of the tables in which curves are integrated
_MIN_TABLE_ROWS = 64


class Cubics(NamedTuple):
    """A function of s in pieces, each a + b ds + c ds² + d ds³ from its own start. Before the first it is 0."""

    starts: np.ndarray
    coefficients: np.ndarray  # (pieces, 4)

    @classmethod
    def of(cls, records: Iterable[Element], start: str = "s", shift: float = 0.0) -> "Cubics":
        """From records that begin at `shift` plus their attribute `start`."""
        rows = np.array([[attribute(record, name, "0") for name in (start, *"abcd")] for record in records])
        rows = rows.reshape(-1, 5)
        rows = rows[rows[:, 0].argsort(kind="stable")]
        return cls(rows[:, 0] + shift, rows[:, 1:])

    def __call__(self, s: np.ndarray) -> np.ndarray:
        if not len(self.starts):
            return np.zeros(len(s))
        piece = self.starts.searchsorted(s, side="right") - 1
        ds = s - self.starts[piece]
        a, b, c, d = self.coefficients[piece].T
        return np.where(piece < 0, 0, a + ds * (b + ds * (c + ds * d)))


class ReferenceLine:
    """A road's plan view and profiles. Points in the plane are complex numbers."""

    def __init__(self, road: Element):
        records = sorted(road.findall("planView/geometry"), key=lambda record: attribute(record, "s"))
        self._records = [record for record in records if attribute(record, "length") > 0] or records
        if not records:
            raise Unusable("has no <geometry>")
        self._starts = np.array([attribute(record, "s") for record in self._records])
        self._elevation = Cubics.of(road.findall("elevationProfile/elevation"))
        self._roll = Cubics.of(road.findall("lateralProfile/superelevation"))

    def frames(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At ascending `s`, the line's points (n, 3), and the unit vectors to its left along the road's surface."""
        point, heading = np.empty(len(s), complex), np.empty(len(s))
        piece = np.maximum(self._starts.searchsorted(s, side="right") - 1, 0)
        for run in np.split(np.arange(len(s)), np.flatnonzero(np.diff(piece)) + 1):
            record = self._records[piece[run[0]]]
            local, turn = _curve(record, s[run] - attribute(record, "s"))
            start, start_heading = complex(attribute(record, "x"), attribute(record, "y")), attribute(record, "hdg")
            point[run] = start + local * np.exp(1j * start_heading)
            heading[run] = start_heading + turn
        roll = self._roll(s)
        left = np.column_stack([-np.sin(heading) * np.cos(roll), np.cos(heading) * np.cos(roll), np.sin(roll)])
        return np.column_stack([point.real, point.imag, self._elevation(s)]), left


def _curve(record: Element, ds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points and headings `ds` along a <geometry>, in the frame of its start."""
    length = max(attribute(record, "length"), 1e-9)
    for shape in record:
        match shape.tag:
            case "line":
                return _arc(0.0, ds)
            case "arc":
                return _arc(attribute(shape, "curvature"), ds)
            case "spiral":
                return _spiral(attribute(shape, "curvStart"), attribute(shape, "curvEnd"), length, ds)
            case "poly3":
                return _poly3(shape, ds)
            case "paramPoly3":
                return _param_poly3(shape, length, ds)
    raise Unusable("has a <geometry> that is no line, arc, spiral, poly3 or paramPoly3")


def _arc(curvature: float, ds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    turn = curvature * ds
    chord = ds * np.sinc(turn / (2 * np.pi))
    return chord * np.exp(0.5j * turn), turn


def _spiral(first: float, last: float, length: float, ds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integrated in a table, as Fresnel's integrals lose all precision on a spiral that is nearly an arc."""
    heading = Polynomial([0, first, (last - first) / (2 * length)])
    knots = np.union1d(_table(ds[-1], ds), ds)
    steps = np.diff(knots) * np.exp(1j * heading((knots[1:] + knots[:-1]) / 2))
    points = np.append(0, np.cumsum(steps))
    return points[knots.searchsorted(ds)] - points[knots.searchsorted(0)], heading(ds)


def _poly3(shape: Element, ds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    curve = Polynomial([0, 1]) + 1j * Polynomial([attribute(shape, name, "0") for name in "abcd"])
    table = _table(max(ds[-1], 0), ds)
    u = np.interp(ds, _arc_lengths(curve(table)), table)
    return curve(u), np.angle(curve.deriv()(u))


def _param_poly3(shape: Element, length: float, ds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    u, v = (Polynomial([attribute(shape, name + axis, "0") for name in "abcd"]) for axis in "UV")
    curve = u + 1j * v
    table = _table(length, ds) / (1 if shape.get("pRange") == "arcLength" else length)
    arc = _arc_lengths(curve(table))
    p = np.interp(ds / length * arc[-1], arc, table)
    return curve(p), np.angle(curve.deriv()(p))


def _table(end: float, ds: np.ndarray) -> np.ndarray:
    """Even steps from 0 to `end`. Their number is bounded by the work asked for, whatever length a file claims."""
    return np.linspace(0, end, _MIN_TABLE_ROWS + int(min(abs(end) / _TABLE_STEP_M, 8 * len(ds) + 1000)))


def _arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(abs(np.diff(points))))
