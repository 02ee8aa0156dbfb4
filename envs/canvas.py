"""A picture that is drawn on in metres."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from routegym.geometry import to_frame

_SUPERSAMPLE = 2  # Pillow does not antialias
_MARGIN_SHARE, _MARGIN_M = 0.15, 24.0  # added to the extent of what a window is fitted around


class Window(NamedTuple):
    """The part of the map that a picture shows."""

    size: tuple[int, int]  # in pixels
    centre: np.ndarray
    pixels_per_m: float

    @classmethod
    def around(cls, size: tuple[int, int], points: np.ndarray) -> "Window":
        low, high = points.min(axis=0), points.max(axis=0)
        extent = (1 + _MARGIN_SHARE) * (high - low) + _MARGIN_M
        return cls(size, (low + high) / 2, float((np.array(size) / extent).min()))

    def pixels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) * [self.pixels_per_m, -self.pixels_per_m] + np.array(self.size) / 2

    def shows(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether any of each upright box is in view. `low` and `high` are the corners (n, 2)."""
        reach = np.array(self.size) / (2 * self.pixels_per_m)
        within = (high > self.centre - reach) & (low < self.centre + reach)
        return within[:, 0] & within[:, 1]


class Shapes(NamedTuple):
    """Polygons or lines of as many points each, with their bounds, so that those out of view cost little."""

    points: np.ndarray  # (shapes, points, 2)
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "Shapes":
        by_point = np.ascontiguousarray(points.swapaxes(0, 1))  # NumPy is slow to reduce a short inner axis
        return cls(points, by_point.min(axis=0), by_point.max(axis=0))

    @classmethod
    def placed(cls, outline: np.ndarray, xy: np.ndarray, yaw: np.ndarray, size: np.ndarray) -> "Shapes":
        """An outline (points, 2) from -1 to 1, at each position and heading, and of each length and width."""
        sized = outline * size[:, None] / 2
        turned = to_frame(sized[..., 0], sized[..., 1], np.cos(yaw)[:, None], -np.sin(yaw)[:, None])
        return cls.of(np.stack(turned, axis=-1) + xy[:, None])


class Canvas:
    """Positions are in metres; widths and radii are in pixels."""

    def __init__(self, window: Window, background: str):
        self.window = window
        width, height = window.size
        self._image = Image.new("RGB", (width * _SUPERSAMPLE, height * _SUPERSAMPLE), background)
        self._pen = ImageDraw.Draw(self._image)

    def line(self, points: np.ndarray, colour: str, width: float) -> None:
        self._pen.line(self._pixels(points).ravel().tolist(), colour, round(width * _SUPERSAMPLE))

    def lines(self, shapes: Shapes, colour: str, width: float = 1) -> None:
        for shape in self._in_view(shapes):
            self._pen.line(shape, colour, round(width * _SUPERSAMPLE))

    def polygons(self, shapes: Shapes, fill: str, outline: str | None = None) -> None:
        for shape in self._in_view(shapes):
            self._pen.polygon(shape, fill, outline)

    def discs(self, centres: np.ndarray, radius: float, fill: str | None, outline: str | None, width: int = 1) -> None:
        reach = radius / self.window.pixels_per_m
        for centre in self._pixels(centres[self.window.shows(centres - reach, centres + reach)]).tolist():
            self._pen.circle(centre, radius * _SUPERSAMPLE, fill, outline, width * _SUPERSAMPLE)

    def finished(self) -> Image.Image:
        return self._image.reduce(_SUPERSAMPLE)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return self.window.pixels(points) * _SUPERSAMPLE

    def _in_view(self, shapes: Shapes) -> list[list[float]]:
        shown = shapes.points[self.window.shows(shapes.low, shapes.high)]
        return self._pixels(shown).reshape(len(shown), 2 * shown.shape[1]).tolist()
