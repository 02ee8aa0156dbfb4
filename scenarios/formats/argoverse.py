"""The reader of Argoverse 2 motion-forecasting scenes: `scenario_*.parquet` beside `log_map_archive_*.json`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy.spatial import cKDTree

from routegym import checks
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording, Track, check_size
from routegym.scenarios.scenario import CAR_SIZE_M, Kind, Unusable
from routegym.scenarios.tracks import MAX_TRAFFIC_ROWS

_STEP_S = 0.1
_RECORDING_CAR = "AV"
_REAR_AXLE_M = 1.4  # the recording car's position is this far behind its centre
_SEAM_M = 0.1  # drivable areas that are meant to meet may be twice this far apart
_STATE = ["position_x", "position_y", "heading", "velocity_x", "velocity_y"]
_KINDS = {
    **dict.fromkeys(["vehicle", "bus", "motorcyclist"], Kind.VEHICLE),
    "pedestrian": Kind.PEDESTRIAN,
    "cyclist": Kind.CYCLIST,
}
# The files give no sizes. Types that are not here ("background", "unknown") are not on the road for certain.
_SIZES_M = {
    "vehicle": CAR_SIZE_M,
    "bus": (11.0, 2.5),
    "motorcyclist": (2.0, 0.7),
    "cyclist": (1.8, 0.6),
    "riderless_bicycle": (1.8, 0.6),
    "pedestrian": (0.5, 0.5),
    "construction": (0.4, 0.4),
    "static": (0.5, 0.5),
}


def read(path: Path) -> Iterator[Recording]:
    """The scene's one recording."""
    table = _table(path)
    try:
        name, tracks = str(table["scenario_id"][0]), _tracks(table)
    except (TypeError, ValueError) as error:
        raise Unusable(f"a column holds values of the wrong type: {error}") from None
    maps = [
        path.with_name(f"log_map_archive_{key}.json") for key in (path.stem.removeprefix("scenario_"), Path(name).name)
    ]
    lanes, edges = _map(next((file for file in maps if file.exists()), maps[0]))
    # Scenes that were cut from one drive share a slice.
    group = str(table["slice_id"][0]) if "slice_id" in table.column_names else name
    own = [i for i, track in enumerate(tracks) if track.name == _RECORDING_CAR]
    city = str(table["city"][0]) if "city" in table.column_names else ""
    yield Recording(name, group, lanes, tracks, own, place=city, edges=edges)


def _table(path: Path) -> Any:
    parquet, arrow = checks.extra("pyarrow.parquet", "argoverse"), checks.extra("pyarrow", "argoverse")
    check_size(path)
    needed = ["scenario_id", "track_id", "object_type", "timestep", *_STATE]
    try:
        with parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            if missing := [column for column in needed if column not in names]:
                raise Unusable(f"not an Argoverse 2 motion-forecasting scene: no column {missing[0]!r}")
            if not 0 < file.metadata.num_rows <= MAX_TRAFFIC_ROWS:
                raise Unusable(f"the scene has no states, or is over the limit of {MAX_TRAFFIC_ROWS:,}")
            return file.read(needed + [name for name in ("slice_id", "city") if name in names], use_threads=False)
    except (arrow.ArrowException, OSError) as error:
        raise Unusable(f"not a Parquet file, or a damaged or cut-off one: {error}") from None


def _tracks(table: Any) -> list[Track]:
    ids = table["track_id"].cast("string").combine_chunks().dictionary_encode()
    track, steps = ids.indices.to_numpy(), table["timestep"].to_numpy().astype(float)
    states = np.column_stack([table[column].to_numpy() for column in _STATE]).astype(float)
    runs, tracks = np.split(np.lexsort([steps, track]), np.cumsum(np.bincount(track))[:-1]), []
    for name, rows in sorted(dict(zip(ids.dictionary.to_pylist(), runs, strict=True)).items()):
        kind, state = table["object_type"][rows[0]].as_py(), states[rows]
        if name == _RECORDING_CAR:
            state[:, :2] += _REAR_AXLE_M * np.column_stack([np.cos(state[:, 2]), np.sin(state[:, 2])])
        if kind in _SIZES_M:
            motion = steps[rows] * _STEP_S, state[:, :2], state[:, 2], state[:, 3:]
            ours = _KINDS.get(kind, Kind.OBSTACLE)
            tracks.append(Track(name, *motion, _SIZES_M[kind], is_vehicle=ours == Kind.VEHICLE, kind=ours))
    return tracks


def _map(path: Path) -> tuple[list[Lane], list[np.ndarray]]:
    """The lanes, and the edges of the road."""
    if not path.exists():
        raise Unusable("its map is missing: a log_map_archive_*.json of the same id must lie beside it")
    check_size(path)
    try:
        content = json.loads(path.read_bytes())
        segments = sorted(content["lane_segments"].values(), key=lambda lane: lane["id"])
        index = {segment["id"]: i for i, segment in enumerate(segments)}
        lanes = [
            Lane.between(
                _points(segment["left_lane_boundary"]),
                _points(segment["right_lane_boundary"]),
                [index[other] for other in segment["successors"] if other in index],
                routable=segment["lane_type"] != "BIKE",
                reserved=segment["lane_type"] == "BUS",
            )
            for segment in segments
        ]
        areas = [_points(area["area_boundary"]) for _, area in sorted(content.get("drivable_areas", {}).items())]
        return lanes, _outline(areas)
    except KeyError as error:
        raise Unusable(f"its map is not an Argoverse 2 map: no {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise Unusable(f"its map is damaged or cut off: {error}") from None


def _points(points: list[dict[str, float]]) -> np.ndarray:
    xy = checks.points("a boundary", [(point["x"], point["y"]) for point in points])
    return np.column_stack([xy, np.nan_to_num(np.array([point.get("z", 0) for point in points], float))])


def _outline(areas: list[np.ndarray]) -> list[np.ndarray]:
    """The rings (n, 3) round the union of polygons, with the inside on their left."""
    if not (areas := [area for area in areas if len(area) > 2]):
        return []
    polygons = shapely.make_valid([shapely.Polygon(area[:, :2]) for area in areas])
    grown = shapely.union_all(shapely.buffer(polygons, _SEAM_M, join_style="mitre"))
    united = shapely.orient_polygons(shapely.get_parts(grown.buffer(-_SEAM_M, join_style="mitre")))
    corners = np.concat(areas)
    tree = cKDTree(corners[:, :2])
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(united)]
    return [np.column_stack([ring, corners[tree.query(ring)[1], 2]]) for ring in rings if len(ring)]
