"""A road map, from any file that holds one."""

import os
from pathlib import Path
from typing import Any

from routegym.route import Route
from routegym.scenarios import formats, pack
from routegym.scenarios.recording import Recording
from routegym.scenarios.routing import route_through
from routegym.scenarios.scenario import Skipped, Unusable
from routegym.scenarios.scenes import scene_of


class Map:
    """Lanes and their lights, in the file's own coordinates. `scene` and `graph` are relative to `scene.origin`."""

    def __init__(self, recording: Recording):
        self.recording = recording._replace(tracks=(), tasks=())
        self.name, self.lanes, self.lights = recording.name, recording.lanes, recording.lights
        self.scene, self.graph, _ = scene_of(self.recording)
        if not self.graph.routable.any():
            raise Unusable("the map has no lane that a car may drive")

    def route(self, points: Any) -> Route:
        """The shortest route along the lanes through `points`, with the lanes beside it and its wrong branches.

        Args:
            points: The start, any places to pass in order, and the goal: rows of x and y, or objects with `.x` and
                `.y`. A height, as a third column or as `.z`, tells a bridge from the road below.

        Raises:
            ValueError: If a point is off the map, or no lanes lead to it from the one before.
        """
        return route_through(self.graph, self.scene.origin, points)

    def __repr__(self) -> str:
        return f"<Map {self.name}: {len(self.lanes)} lanes, {len(self.lights)} lights>"


def load_map(
    path: str | os.PathLike[str], *, origin: tuple[float, float] | None = None, scene: str | None = None
) -> Map:
    """The map in a file.

    Args:
        path: An OpenDRIVE map, a SUMO network, a Lanelet2 map, or a CommonRoad, Argoverse 2 or Waymo file.
        origin: For Lanelet2, the latitude and longitude that become (0, 0), as in its `UtmProjector`. By default,
            the middle of the map, rounded to a tenth of a degree; or the nodes' `local_x` and `local_y` are used.
        scene: The name of the scene to take, from a file that holds several.

    Raises:
        ValueError: If the file cannot be read, or is over a size limit.
    """
    file = Path(path).expanduser()
    if not os.fspath(path) or not file.exists():
        raise FileNotFoundError(f"{path}: no such file")
    try:
        return Map(_recording(file, origin, scene))
    except Unusable as error:
        raise ValueError(f"{file}: {' '.join(str(error).splitlines())}") from None
    except OSError as error:
        raise ValueError(f"{file}: cannot be read: {error.strerror or error}") from None


def _recording(file: Path, origin: tuple[float, float] | None, scene: str | None) -> Recording:
    if file.is_dir():
        raise Unusable("is a folder: name one map file in it")
    if pack.is_pack(file):
        raise Unusable("a pack keeps no lane graph: load the map from the file that was packed")
    if origin is not None and formats.reader_name(file) != "lanelet2":
        raise Unusable("origin is only for Lanelet2 maps, and this file has its own coordinates")
    items = formats.read(file) if origin is None else formats.read(file, origin=origin)
    recordings = (item for item in items if not isinstance(item, Skipped) and scene in (None, item.name))
    if (first := next(recordings, None)) is None:
        raise Unusable(f"has no scene named {scene!r}")
    if scene is None and next(recordings, None) is not None:
        raise Unusable(f"holds several scenes, each with its own map: choose one, as in scene={first.name!r}")
    return first
