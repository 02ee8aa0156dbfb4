"""Pictures of a scenario and an episode in it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from routegym.envs import colours
from routegym.envs.canvas import Canvas, Shapes, Window
from routegym.envs.captions import BAR, Remark, add_captions
from routegym.envs.moment import Moment
from routegym.geometry import directions, interpolate
from routegym.reward import Outcome
from routegym.scenarios import Kind, Scenario
from routegym.scenarios.road import piece_outlines
from routegym.scenarios.scenario import PATH_SPACING_M, STEP_S, Scene, Signal
from routegym.state import RoadUsers

_FRAME_SIZE, _FRAME_PIXELS_PER_M = (640, 416), 6.0
_STILL_SIZE, _CLOSE_UP_PIXELS_PER_M = (960, 640), 11.0
_INSET_SHARE, _INSET_MARGIN = 0.175, 6  # of a picture's width; pixels
_CACHED = 64  # scenes and insets, so that a vector env's frames find theirs again

_ARC_CORNERS = 7  # of the half circle at each end of a piece of road
_HALF_LANE_M = 1.9
_LOG_DOT_STEPS = 2
_CAR = np.array([[1, 0.6], [0.85, 1], [-1, 1], [-1, -1], [0.85, -1], [1, -0.6], [1, 0.6]])
_WINDSCREEN = np.array([[0.4, -0.7], [0.4, 0.7]])  # shows which way a car faces
_BOX = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
_ARROW = np.array([[1, 0], [-1, 1], [-0.5, 0], [-1, -1]])
_ACROSS = np.array([[0, -1], [0, 1]])
_LIGHTS = {
    Signal.UNKNOWN: colours.TRAIL,
    Signal.GREEN: colours.GREEN,
    Signal.YELLOW: colours.AMBER,
    Signal.RED: colours.RED,
}
# In pixels, so that they can be seen at any scale:
_PEDESTRIAN_RADIUS = 4.5
_LAMP_SIDE = 9
_LEAST_CYCLIST = 18, 13  # length and width
_LEAST_BODY = 5, 4
_HIT_RING = 15  # a radius


def frame(scenario: Scenario, now: Moment) -> Image.Image:
    """The road around the car, with the whole route in a corner."""
    image = _picture(Window(_FRAME_SIZE, now.xy, _FRAME_PIXELS_PER_M), scenario, now)
    return _with_inset(image, scenario, now)


def close_up(scenario: Scenario, now: Moment, trails: Sequence[np.ndarray]) -> Image.Image:
    """A larger frame, which also shows `trails`: the lines (n, 2) along which the road users have just come."""
    image = _picture(Window(_STILL_SIZE, now.xy, _CLOSE_UP_PIXELS_PER_M), scenario, now, trails)
    return _with_inset(image, scenario, now)


def overview(scenario: Scenario, now: Moment) -> Image.Image:
    """The whole route and the track driven, with the traffic as it is now."""
    return _picture(Window.around(_STILL_SIZE, np.concat([scenario.log[:, :2], now.track])), scenario, now)


def _picture(window: Window, scenario: Scenario, now: Moment, trails: Sequence[np.ndarray] = ()) -> Image.Image:
    canvas, others = Canvas(window, colours.GRASS), scenario.others(now.timestep, now.delays)
    touched = now.touched(scenario.size, others)
    _draw_road(canvas, scenario.scene)
    _draw_route(canvas, scenario, width=2)
    _draw_stop_lines(canvas, scenario, now.timestep)
    for trail in trails:
        canvas.line(trail, colours.TRAIL, 1.5)
    _draw_track(canvas, now)
    _draw_log(canvas, scenario, now.timestep)
    car = now.xy[None], np.array([now.yaw]), np.array([scenario.size])
    canvas.polygons(Shapes.placed(_CAR, *car), colours.SDC, colours.INK)
    canvas.lines(Shapes.placed(_WINDSCREEN, *car), colours.INK, 1.5)
    _draw_road_users(canvas, others, touched)

    image = canvas.finished()
    limit = float(scenario.speed_limit_at(now.xy)) if now.speed_limit is None else now.speed_limit
    add_captions(image, scenario.name, now, limit, _remark(scenario, now, others, touched))
    return image


def _remark(scenario: Scenario, now: Moment, others: RoadUsers, touched: np.ndarray) -> Remark | None:
    """What a still picture cannot show: how fast the one who was hit went, or how soon the log arrived."""
    if touched.any():
        first = touched.argmax()
        kind, speed = Kind(np.asarray(others.kind)[first]), np.linalg.norm(np.asarray(others.velocity)[first])
        how = "with" if now.outcome == Outcome.COLLISION else "touching"
        who = "road user" if kind == Kind.UNKNOWN else kind.name.lower()
        return Remark(f"{how} {who} at {speed:.1f} m/s", colours.HIT)
    if now.outcome == Outcome.TIME_LIMIT:
        return Remark(f"the log took {(len(scenario.log) - 1) * STEP_S:.1f} s", colours.LOG)
    return None


class _Road(NamedTuple):
    surface: Shapes
    lane_sides: Shapes
    kerbs: Shapes


@functools.lru_cache(maxsize=_CACHED)
def _road_of(scene: Scene) -> _Road:
    pieces = piece_outlines(scene.road, _ARC_CORNERS).astype(np.float32)
    is_lane = (scene.road[:, :3] != scene.road[:, 3:]).any(axis=1)  # the rest are discs between road edges
    left, right = pieces[is_lane][:, [_ARC_CORNERS - 1, _ARC_CORNERS]], pieces[is_lane][:, [0, -1]]
    return _Road(Shapes.of(pieces), Shapes.of(np.concat([left, right])), Shapes.of(scene.kerbs.reshape(-1, 2, 2)))


def _draw_road(canvas: Canvas, scene: Scene) -> None:
    road = _road_of(scene)
    canvas.polygons(road.surface, colours.ROAD)
    canvas.lines(road.lane_sides, colours.MARKING)
    canvas.lines(road.kerbs, colours.INK)


def _draw_route(canvas: Canvas, scenario: Scenario, width: float) -> None:
    for lines, colour in ((scenario.off_route, colours.OFF_ROUTE), (scenario.on_route, colours.ON_ROUTE)):
        for line in lines:
            canvas.line(line, colour, width)
    canvas.lines(Shapes.of(scenario.goal_region.reshape(-1, 2, 2)), colours.GOAL)
    for line, (_, goal) in zip(scenario.on_route, scenario.span, strict=True):
        near = interpolate(goal + np.array([-1.0, 0, 1]), np.arange(len(line)) * PATH_SPACING_M, line)
        across = directions(near)[1, ::-1] * [-1, 1] * max(_HALF_LANE_M, 3 / canvas.window.pixels_per_m)
        canvas.line(near[1] + np.array([across, -across]), colours.GOAL, 4)


def _draw_stop_lines(canvas: Canvas, scenario: Scenario, timestep: int) -> None:
    """A bar across each lane, with a lamp at its right end, where a car on the line does not hide it."""
    if not scenario.stop_arcs.size:
        return
    lines = scenario.stop_lines(timestep)
    for light, colour in _LIGHTS.items():
        xy, yaw = lines.xy[lines.light == light], lines.yaw[lines.light == light]
        if len(xy):
            bars = Shapes.placed(_ACROSS, xy, yaw, np.full(xy.shape, 2 * _HALF_LANE_M))
            canvas.lines(bars, colour, 3)
            lamp = np.full(xy.shape, _LAMP_SIDE / canvas.window.pixels_per_m)
            canvas.polygons(Shapes.placed(_BOX, bars.points[:, 0], yaw, lamp), colour, colours.WHITE)


def _draw_track(canvas: Canvas, now: Moment) -> None:
    for stretch in np.split(now.track, now.gaps):
        canvas.line(stretch, colours.TRACK, 2)
    canvas.discs(now.track[list(now.gaps)], 1, colours.TRACK, None)


def _draw_log(canvas: Canvas, scenario: Scenario, timestep: int) -> None:
    """Dots along the logged drive, and the outline of the car where the log is now."""
    xy, yaw = scenario.log[:, :2], scenario.log[:, 2]
    canvas.discs(xy[::_LOG_DOT_STEPS], 1.5, colours.LOG, None)
    now = [min(timestep, len(xy) - 1)]
    canvas.lines(Shapes.placed(_CAR, xy[now], yaw[now], np.array([scenario.size])), colours.LOG, 1.5)


def _draw_road_users(canvas: Canvas, others: RoadUsers, touched: np.ndarray) -> None:
    """Each kind has its own shape and colour. Whoever the car touches keeps the shape, and gets a ring if small."""
    scale = canvas.window.pixels_per_m
    is_pedestrian, is_cyclist, is_obstacle = (others.kind == k for k in (Kind.PEDESTRIAN, Kind.CYCLIST, Kind.OBSTACLE))
    is_vehicle = ~(is_pedestrian | is_cyclist | is_obstacle)
    bodies = (
        (is_obstacle, _BOX, _LEAST_BODY, colours.OBSTACLE),
        (is_vehicle, _CAR, _LEAST_BODY, colours.OTHER),
        (is_cyclist, _ARROW, _LEAST_CYCLIST, colours.CYCLIST),
    )
    for is_kind, outline, least, colour in bodies:
        for chosen, fill in ((is_kind & ~touched, colour), (is_kind & touched, colours.HIT)):
            if chosen.any():
                size = np.maximum(others.size[chosen], np.divide(least, scale))
                canvas.polygons(Shapes.placed(outline, others.xy[chosen], others.yaw[chosen], size), fill, colours.INK)
    windscreens = Shapes.placed(_WINDSCREEN, others.xy[is_vehicle], others.yaw[is_vehicle], others.size[is_vehicle])
    canvas.lines(windscreens, colours.INK, 1.5)
    canvas.discs(others.xy[is_pedestrian & ~touched], _PEDESTRIAN_RADIUS, colours.PEDESTRIAN, colours.INK)
    canvas.discs(others.xy[is_pedestrian & touched], _PEDESTRIAN_RADIUS, colours.HIT, colours.INK)
    is_small = others.size[:, 0] * scale < 2 * _HIT_RING
    canvas.discs(others.xy[touched & is_small], _HIT_RING, None, colours.HIT, 2)


def _with_inset(image: Image.Image, scenario: Scenario, now: Moment) -> Image.Image:
    window, route = _inset(scenario, round(_INSET_SHARE * image.width))
    inset = route.copy()
    ImageDraw.Draw(inset).circle(window.pixels(now.xy).tolist(), 3, colours.SDC, colours.WHITE)
    image.paste(inset, (image.width - inset.width - _INSET_MARGIN, BAR + _INSET_MARGIN))
    return image


@functools.lru_cache(maxsize=_CACHED)
def _inset(scenario: Scenario, side: int) -> tuple[Window, Image.Image]:
    canvas = Canvas(Window.around((side, side), scenario.log[:, :2]), colours.GRASS)
    canvas.polygons(_road_of(scenario.scene).surface, colours.ROAD)
    _draw_route(canvas, scenario, width=1)
    image = canvas.finished()
    ImageDraw.Draw(image).rectangle((0, 0, side - 1, side - 1), None, colours.INK)
    return canvas.window, image
