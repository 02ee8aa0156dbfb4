"""The reader of Argoverse 2 motion-forecasting scenes: `scenario_*.parquet` beside `log_map_archive_*.json`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from routegym import checks
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording, Track, check_size
from routegym.scenarios.scenario import CAR_SIZE_M, Unusable
from routegym.scenarios.tracks import MAX_TRAFFIC_ROWS

_STEP_S = 0.1
_RECORDING_CAR = "AV"
_STATE = ["position_x", "position_y", "heading", "velocity_x", "velocity_y"]
_VEHICLES = {"vehicle", "bus", "motorcyclist"}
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
    lanes = _lanes(next((file for file in maps if file.exists()), maps[0]))
    # Scenes that were cut from one drive share a slice.
    group = str(table["slice_id"][0]) if "slice_id" in table.column_names else name
    yield Recording(name, group, lanes, tracks, [i for i, t in enumerate(tracks) if t.name == _RECORDING_CAR])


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
            return file.read(needed + ["slice_id"] * ("slice_id" in names), use_threads=False)
    except (arrow.ArrowException, OSError) as error:
        raise Unusable(f"not a Parquet file, or a damaged or cut-off one: {error}") from None


def _tracks(table: Any) -> list[Track]:
    ids = table["track_id"].cast("string").combine_chunks().dictionary_encode()
    track, steps = ids.indices.to_numpy(), table["timestep"].to_numpy().astype(float)
    states = np.column_stack([table[column].to_numpy() for column in _STATE]).astype(float)
    runs, tracks = np.split(np.lexsort([steps, track]), np.cumsum(np.bincount(track))[:-1]), []
    for name, rows in sorted(dict(zip(ids.dictionary.to_pylist(), runs, strict=True)).items()):
        kind, state = table["object_type"][rows[0]].as_py(), states[rows]
        if kind in _SIZES_M:
            motion = steps[rows] * _STEP_S, state[:, :2], state[:, 2], state[:, 3:]
            tracks.append(Track(name, *motion, _SIZES_M[kind], kind in _VEHICLES))
    return tracks


def _lanes(path: Path) -> list[Lane]:
    if not path.exists():
        raise Unusable("its map is missing: a log_map_archive_*.json of the same id must lie beside it")
    check_size(path)
    try:
        segments = sorted(json.loads(path.read_bytes())["lane_segments"].values(), key=lambda lane: lane["id"])
        index = {segment["id"]: i for i, segment in enumerate(segments)}
        return [
            Lane.between(
                _points(segment["left_lane_boundary"]),
                _points(segment["right_lane_boundary"]),
                [index[other] for other in segment["successors"] if other in index],
                routable=segment["lane_type"] != "BIKE",
            )
            for segment in segments
        ]
    except KeyError as error:
        raise Unusable(f"its map is not an Argoverse 2 map: no {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise Unusable(f"its map is damaged or cut off: {error}") from None


def _points(points: list[dict[str, float]]) -> np.ndarray:
    return checks.points("a lane boundary", [(point["x"], point["y"]) for point in points])
