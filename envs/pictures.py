"""Recorded episodes as picture files."""

import collections
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from routegym.envs import colours, drawing
from routegym.envs.measures import BLAMELESS
from routegym.envs.moment import Moment
from routegym.envs.outputs import picture_path
from routegym.envs.trajectories import Trajectory
from routegym.reward import Outcome
from routegym.scenarios import Scenario
from routegym.scenarios.scenario import STEP_S

_MAX_GIF_FRAMES = 150  # of one episode
_GIF_SPEED = 2  # times real time
_LAST_FRAME_MS = 1000
_TRAIL_STEPS, _TRAIL_STRIDE = 20, 4  # how far back road users' trails go, and the steps between their points
_NAME_LENGTH = 80  # characters of a scenario's name in that of a file
_PNG_COMPRESSION = 3  # higher levels take twice the time for a tenth less


def save(episodes: Iterable[tuple[Scenario, Trajectory]], out: str | os.PathLike[str]) -> None:
    """Write the episodes one after another as a `.gif` at twice their speed, or the first one's end as a `.png`."""
    path = picture_path(out)
    if path.suffix.lower() == ".png":
        scenario, trajectory = next(iter(episodes))
        drawing.overview(scenario, Moment.along(scenario, trajectory, len(trajectory.xy) - 1)).save(path)
        return
    frames = (frame for scenario, trajectory in episodes for frame in _frames(scenario, trajectory))
    next(frames).save(path, save_all=True, append_images=frames, loop=0, optimize=False)


def _frames(scenario: Scenario, trajectory: Trajectory) -> Iterator[Image.Image]:
    steps = len(trajectory.xy) - 1
    stride = max(-(-steps // _MAX_GIF_FRAMES), _GIF_SPEED)
    for timestep in [*range(0, steps, stride), steps]:
        frame = _in_palette(drawing.frame(scenario, Moment.along(scenario, trajectory, timestep)))
        frame.info["duration"] = _LAST_FRAME_MS if timestep == steps else round(1000 * STEP_S * stride / _GIF_SPEED)
        yield frame


def save_failure(scenario: Scenario, trajectory: Trajectory, folder: Path) -> None:
    """Draw the step at which an episode failed, in a file that is named for the episode and the cause."""
    timestep, cause = _failure(trajectory)
    now = Moment.along(scenario, trajectory, timestep)._replace(outcome=cause)
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", scenario.name)[-_NAME_LENGTH:]
    path = picture_path(folder / f"{trajectory.episode:05}-{name}-{cause.name.lower()}.png")
    image = drawing.close_up(scenario, now, _trails(scenario, trajectory, timestep))
    _in_palette(image).save(path, compress_level=_PNG_COMPRESSION)


def _in_palette(image: Image.Image) -> Image.Image:
    """One byte a pixel, which a GIF needs, and which makes a PNG quick to compress."""
    return image.quantize(palette=colours.palette(), dither=Image.Dither.NONE)


def _failure(trajectory: Trajectory) -> tuple[int, Outcome]:
    """The episode's end or, if that was blameless, any earlier step that cost it its score."""
    faults = np.flatnonzero(trajectory.ran_red_light | (trajectory.off_route_distance > 0))
    if trajectory.outcome not in BLAMELESS or not len(faults):
        return len(trajectory.xy) - 1, trajectory.outcome
    first = int(faults[0])
    return first, Outcome.RED_LIGHT if trajectory.ran_red_light[first] else Outcome.OFF_ROUTE


def _trails(scenario: Scenario, trajectory: Trajectory, timestep: int) -> list[np.ndarray]:
    """Where each road user has been in the steps up to `timestep`."""
    points = collections.defaultdict(list)
    for step in range(timestep, max(timestep - _TRAIL_STEPS - 1, -1), -_TRAIL_STRIDE):
        others = scenario.others(step, trajectory.delays_at(step))
        for user, xy in zip(np.asarray(others.id).tolist(), others.xy, strict=True):
            if step == timestep or user in points:
                points[user].append(xy)
    return [np.array(trail) for trail in points.values()]
