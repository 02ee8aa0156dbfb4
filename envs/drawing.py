"""Pictures of a scenario and an episode in it."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from routegym.geometry import directions, interpolate, to_frame
from routegym.reward import Outcome
from routegym.scenarios import Scenario
from routegym.scenarios.road import piece_outlines
from routegym.scenarios.scenario import PATH_SPACING_M, STEP_S
from routegym.wrappers.trace import PROGRESS, TERMS, XY, YAW, Trace

GRASS, ROAD, MARKING, INK = "#e4eadc", "#4d525b", "#868c96", "#1d2127"
ON_ROUTE, OFF_ROUTE, GOAL, SDC, OTHER, TRACK = "#3ecf8e", "#ff6b6b", "#ffd43b", "#3b9dff", "#e9ecef", "#a5d0ff"
_LEGEND = {"car": SDC, "traffic": OTHER, "on route": ON_ROUTE, "off route": OFF_ROUTE, "goal": GOAL}
_FRAME_SIZE, _OVERVIEW_SIZE, _INSET, _BAR = (640, 416), (960, 640), 112, 24
_PIXELS_PER_M = 6.0
_SUPERSAMPLE = 2  # Pillow does not antialias
_MAX_GIF_FRAMES = 150


class Moment(NamedTuple):
    """An episode at one step."""

    timestep: int
    steps: np.ndarray  # rows of `Trace.steps` that end with this one
    reward: float | None  # so far, if the route is rewarded
    outcome: int
    gaps: tuple[int, ...] = ()  # see `Trace.gaps`

    @classmethod
    def of(cls, trace: Trace, entries: int | None = None) -> "Moment":
        """The episode after this many of the trace's entries, or after all."""
        steps = trace.table(entries)
        outcome = trace.outcome if len(steps) > len(trace.steps) else Outcome.RUNNING
        gaps = tuple(gap for gap in trace.gaps.tolist() if gap < len(steps))
        return cls(int(trace.timesteps[len(steps) - 1]), steps, steps[:, TERMS].sum(), outcome, gaps)


class _Canvas:
    def __init__(self, size: tuple[int, int], centre: np.ndarray, pixels_per_m: float):
        self.image = Image.new("RGB", (size[0] * _SUPERSAMPLE, size[1] * _SUPERSAMPLE), GRASS)
        self.pen, self.centre, self.scale = ImageDraw.Draw(self.image), centre, pixels_per_m * _SUPERSAMPLE

    @classmethod
    def around(cls, size: tuple[int, int], points: np.ndarray) -> "_Canvas":
        low, high = points.min(axis=0), points.max(axis=0)
        return cls(size, (low + high) / 2, float((np.array(size) / (1.15 * (high - low) + 24)).min()))

    def pixels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) * [self.scale, -self.scale] + np.array(self.image.size) / 2

    def line(self, points: np.ndarray, colour: str, width: float) -> None:
        self.pen.line(self.pixels(points).ravel().tolist(), colour, round(width * _SUPERSAMPLE))

    def shapes(self, shapes: np.ndarray, fill: str | None, outline: str | None = None) -> None:
        """Draw those of (shapes, corners, 2) that are in view: polygons, or lines if there is no `fill`."""
        pixels = self.pixels(shapes)
        for shape in pixels[((pixels.max(axis=1) > 0) & (pixels.min(axis=1) < self.image.size)).all(axis=1)]:
            if fill is None:
                self.pen.line(shape.ravel().tolist(), outline, _SUPERSAMPLE)
            else:
                self.pen.polygon(shape.ravel().tolist(), fill, outline)

    def cars(self, xy: np.ndarray, yaw: np.ndarray, size: np.ndarray, colour: str) -> None:
        outline = np.array([[1, 0.6], [0.85, 1], [-1, 1], [-1, -1], [0.85, -1], [1, -0.6]]) * size[:, None] / 2
        turned = to_frame(outline[..., 0], outline[..., 1], np.cos(yaw)[:, None], -np.sin(yaw)[:, None])
        self.shapes(np.stack(turned, axis=-1) + xy[:, None], colour, INK)

    def map(self, scenario: Scenario, detail: bool = True) -> None:
        road = scenario.scene.road
        pieces = piece_outlines(road, corners=7)
        self.shapes(pieces, ROAD)
        if detail:
            lanes = pieces[
                (road[:, :3] != road[:, 3:]).any(axis=1)
            ]  # the rest are discs, which fill the room between road edges
            self.shapes(np.concat([lanes[:, [6, 7]], lanes[:, [0, 13]]]), None, MARKING)
            self.shapes(scenario.scene.kerbs.reshape(-1, 2, 2), None, INK)
        for lines, colour in ((scenario.off_route, OFF_ROUTE), (scenario.on_route, ON_ROUTE)):
            for line in lines:
                self.line(line, colour, 2 if detail else 1)
        self.shapes(scenario.goal_region.reshape(-1, 2, 2), None, GOAL)
        for line, (_, goal) in zip(scenario.on_route, scenario.span, strict=True):
            near = interpolate(goal + np.array([-1.0, 0, 1]), np.arange(len(line)) * PATH_SPACING_M, line)
            across = directions(near)[1, ::-1] * [-1, 1] * max(1.9, 6 / self.scale)
            self.line(near[1] + np.array([across, -across]), GOAL, 4)

    def episode(self, scenario: Scenario, now: Moment) -> None:
        self.map(scenario)
        for stretch in np.split(now.steps[:, XY], now.gaps):
            self.line(stretch, TRACK, 2)
        for dot in self.pixels(now.steps[list(now.gaps), XY]).tolist():
            self.pen.circle(dot, _SUPERSAMPLE, TRACK)
        others = scenario.others(now.timestep)
        self.cars(others.xy, others.yaw, others.size, OTHER)
        self.cars(now.steps[-1:, XY], now.steps[-1:, YAW], np.array([scenario.size]), SDC)

    def finished(self) -> Image.Image:
        return self.image.reduce(_SUPERSAMPLE)


@functools.cache
def _font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(13)


def _captioned(image: Image.Image, scenario: Scenario, now: Moment) -> Image.Image:
    pen, (width, height) = ImageDraw.Draw(image), image.size
    progress, status = now.steps[-1, PROGRESS], f"{now.timestep * STEP_S:.1f} s"
    if now.reward is not None:
        status += f"    progress {progress:.0%}    reward {now.reward:+.2f}"
    if now.outcome:
        status += f"    {Outcome(now.outcome).name.replace('_', ' ')}"
    for top in (0, height - _BAR):
        pen.rectangle((0, top, width, top + _BAR), INK)
    pen.rectangle((0, _BAR - 2, width * progress, _BAR), ON_ROUTE)
    pen.text((8, 4), status, "white", _font())
    x = 8.0
    for label, colour in _LEGEND.items():
        pen.rectangle((x, height - 15, x + 12, height - 9), colour)
        pen.text((x + 17, height - 20), label, "white", _font())
        x += 30 + pen.textlength(label, _font())
    name = " ".join(scenario.name.split())[-34:]
    pen.text((width - 8 - pen.textlength(name, _font()), height - 20), name, MARKING, _font())
    return image


@functools.lru_cache(maxsize=16)
def _inset(scenario: Scenario) -> _Canvas:
    canvas = _Canvas.around((_INSET, _INSET), scenario.log[:, :2])
    canvas.map(scenario, detail=False)
    canvas.pen.rectangle((0, 0, *np.subtract(canvas.image.size, 1).tolist()), None, INK, _SUPERSAMPLE)
    return canvas


def frame(scenario: Scenario, now: Moment) -> Image.Image:
    """The road around the car, with the whole route in a corner."""
    canvas, inset = _Canvas(_FRAME_SIZE, now.steps[-1, XY], _PIXELS_PER_M), _inset(scenario)
    canvas.episode(scenario, now)
    image, small = canvas.finished(), inset.finished()
    ImageDraw.Draw(small).circle((inset.pixels(now.steps[-1, XY]) / _SUPERSAMPLE).tolist(), 3, SDC, "white")
    image.paste(small, (image.width - _INSET - 6, _BAR + 6))
    return _captioned(image, scenario, now)


def overview(scenario: Scenario, now: Moment) -> Image.Image:
    """The whole route and the track driven, with the traffic as it is now."""
    canvas = _Canvas.around(_OVERVIEW_SIZE, np.concat([scenario.log[:, :2], now.steps[:, XY]]))
    canvas.episode(scenario, now)
    return _captioned(canvas.finished(), scenario, now)


def _palette() -> Image.Image:
    """Our colours, and the blends that their edges make on the road and on the caption bars."""
    colours = np.array([ImageColor.getrgb(c) for c in (ROAD, INK, GRASS, MARKING, TRACK, "white", *_LEGEND.values())])
    share = np.linspace(0, 1, 5)[:, None, None, None]
    palette = Image.new("P", (1, 1))
    palette.putpalette((share * colours[:2, None] + (1 - share) * colours).astype(np.uint8).tobytes())
    return palette


def picture_path(out: str | os.PathLike[str]) -> Path:
    """`out`, if a picture can be written there."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".gif", ".png"):
        raise ValueError(f"{out}: a picture's name must end in .gif or .png")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{out}: its folder does not exist")
    return path


def save(episodes: list[tuple[Scenario, Trace]], out: str | os.PathLike[str]) -> None:
    """Write the episodes one after another as a `.gif` at twice their speed, or the first one's end as a `.png`."""
    path = picture_path(out)
    if path.suffix.lower() == ".png":
        overview(episodes[0][0], Moment.of(episodes[0][1])).save(path)
        return
    frames, durations, palette = [], [], _palette()
    for scenario, trace in episodes:
        stride = max(-(-len(trace.steps) // _MAX_GIF_FRAMES), 2)
        for entries in [*range(0, len(trace.steps), stride), len(trace.steps)]:
            image = frame(scenario, Moment.of(trace, entries))
            frames.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
            durations.append(1000 if entries == len(trace.steps) else round(500 * STEP_S * stride))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0, optimize=False)
