"""The numbers, points and shapes of CommonRoad XML."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.geometry import norm, to_frame
from routegym.scenarios.formats.markup import child, number
from routegym.scenarios.scenario import Unusable

_WALL_M = 0.1  # the thickness of the boxes along a concave obstacle's outline
_CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
_AROUND = np.arange(16) * np.pi / 8


class Box(NamedTuple):
    centre: np.ndarray
    yaw: float
    size: tuple[float, float]


def measure(element: Element, tag: str, default: str | None = None) -> float:
    """The number in a child element."""
    return number(element.findtext(tag, default), tag)


def point(element: Element) -> tuple[float, float, float]:
    """A point's x, y and height, which is NaN if it has none."""
    x, y, z = element.findtext("x"), element.findtext("y"), element.findtext("z")
    return number(x, "a point's x"), number(y, "a point's y"), np.nan if z is None else number(z, "a point's z")


def points(element: Element) -> np.ndarray:
    found = [point(each) for each in element.findall("point")]
    if len(found) < 2:
        raise Unusable(f"a <{element.tag}> has fewer than two points")
    return np.array(found)


def turned(xy: np.ndarray, yaw: float | np.ndarray) -> np.ndarray:
    return np.stack(to_frame(xy[..., 0], xy[..., 1], np.cos(yaw), -np.sin(yaw)), axis=-1)


def middle(xy: np.ndarray) -> np.ndarray:
    return (xy.min(axis=0) + xy.max(axis=0)) / 2


def outlines(parent: Element) -> list[np.ndarray]:
    """The corners of each shape in `parent`, however deep in groups. Of a semi-trailer truck, only the tractor's."""
    return [outline for shape in parent.iter() for outline in _outline(shape)]


def _outline(shape: Element) -> Iterator[np.ndarray]:
    if shape.tag == "polygon":
        yield points(shape)[:, :2]
    elif shape.tag == "circle":
        yield measure(shape, "radius") * np.column_stack([np.cos(_AROUND), np.sin(_AROUND)]) + _centre(shape)
    elif shape.tag in ("rectangle", "truckShape"):
        sizes = shape if shape.tag == "rectangle" else child(shape, "truckDims")
        corners = _CORNERS * (measure(sizes, "length"), measure(sizes, "width"))
        corners[:, 0] -= measure(shape, "originXShift", "0")
        yield turned(corners, measure(shape, "orientation", "0")) + _centre(shape)


def _centre(shape: Element) -> tuple[float, ...]:
    centre = shape.find("center")
    return (0, 0) if centre is None else point(centre)[:2]


class Trailer(NamedTuple):
    """A semi-trailer. Distances are along the tractor and along the trailer."""

    hitch: float  # ahead of the tractor's position
    centre: float  # ahead of the hitch
    size: tuple[float, float]

    @classmethod
    def of(cls, shape: Element) -> "Trailer":
        truck, trailer = child(shape, "truckShape"), child(shape, "trailerDims")
        tractor, length = child(truck, "truckDims"), measure(trailer, "length")
        rear = -measure(truck, "originXShift", "0") - measure(tractor, "length") / 2
        hitch = rear + measure(tractor, "distFromRearToRearAxle") + measure(tractor, "distFromRearAxleToHitch")
        return cls(hitch, measure(trailer, "distFromFrontToHitch") - length / 2, (length, measure(trailer, "width")))


def boxes(outline: np.ndarray) -> list[Box]:
    """Boxes that stand for a polygon: its tightest box, or walls if that is a poor fit."""
    edges = np.roll(outline, -1, axis=0) - outline
    yaws = np.arctan2(edges[:, 1], edges[:, 0])
    tried = yaws[np.argsort(-norm(edges))[:32]]
    upright = turned(outline, -tried[:, None])
    sizes = np.ptp(upright, axis=1)
    best = sizes.prod(axis=1).argmin()
    corners = outline - outline[0]
    area = abs((corners[:, 0] * edges[:, 1] - corners[:, 1] * edges[:, 0]).sum()) / 2
    if sizes[best].prod() - area < 2.0:
        return [Box(turned(middle(upright[best]), tried[best]), tried[best], tuple(sizes[best]))]
    walls = zip(outline + edges / 2, yaws, norm(edges), strict=True)
    return [Box(centre, yaw, (length, _WALL_M)) for centre, yaw, length in walls if length > 0]
