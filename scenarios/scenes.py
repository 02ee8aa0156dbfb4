"""From a recording to its scene: the road and the traffic that all its scenarios share."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from routegym.scenarios import levels
from routegym.scenarios.edges import Edges
from routegym.scenarios.lanes import LaneGraph
from routegym.scenarios.recording import Recording, Track
from routegym.scenarios.road import lane_pieces
from routegym.scenarios.scenario import MAX_CROWD, STEP, USER, YAW, Scene, Unusable, X, Y
from routegym.scenarios.tracks import Z, resample

MAX_EXTENT_M = 50_000.0  # from a map's centre; float32 still resolves 4 mm there
_TOO_WIDE = f"the scene is over the limit of {2 * MAX_EXTENT_M / 1000:.0f} km across"


class Built(NamedTuple):
    """A scene, and what its scenarios are derived from."""

    scene: Scene
    graph: LaneGraph
    rows: np.ndarray  # as from `resample`; all heights are known, and 0 if the scene has none


def scene_of(recording: Recording) -> Built:
    """The scene of a recording, about an origin in the middle of its map."""
    if not recording.lanes:
        raise Unusable("the map has no lanes")
    points = np.concat([lane.centre for lane in recording.lanes])
    origin = np.round((points.min(axis=0) + points.max(axis=0)) / 2)
    graph = LaneGraph([lane._replace(centre=lane.centre - origin) for lane in recording.lanes])
    if abs(points - origin).max() > MAX_EXTENT_M:
        raise Unusable(_TOO_WIDE)
    road, road_z = lane_pieces(graph, has_edges=bool(recording.edges))
    kerbs, kerb_z = np.empty((0, 4)), np.empty(0)
    if recording.edges or recording.kerbs:
        edges, others = Edges.of(recording.edges, origin), Edges.of(recording.kerbs, origin).outside(graph)
        road, road_z = map(np.concat, zip((road, road_z), edges.surface(), strict=True))
        kerbs, kerb_z = map(np.concat, zip(edges.kerbs(), others.kerbs(), strict=True))

    rows = resample(recording.tracks, origin)
    given = rows[np.isfinite(rows[:, Z])][:, [X, Y, Z]]
    scene = Scene(
        recording.group, origin, road.astype(np.float32), rows[:0, :Z], recording.place, kerbs.astype(np.float32)
    )
    if graph.z.any() and levels.stacked(np.concat([np.column_stack([graph.xy, graph.z]), given])):
        scene = dataclasses.replace(scene, road_z=road_z.astype(np.float32), kerb_z=kerb_z.astype(np.float32))
    return with_traffic(scene, graph, recording.tracks, rows)


def with_traffic(scene: Scene, graph: LaneGraph, tracks: Sequence[Track], rows: np.ndarray) -> Built:
    """A scene's road with other traffic. `rows` are from `resample`; their heights are completed in place."""
    if abs(rows[:, X:Z]).max(initial=0) > 2 * MAX_EXTENT_M:
        raise Unusable(_TOO_WIDE)
    has_heights = len(scene.road_z) > 0
    if has_heights:
        for track in np.split(rows, np.flatnonzero(np.diff(rows[:, USER])) + 1):
            if not np.isfinite(track[:, Z]).all():
                track[:, Z] = levels.ground_heights(graph, track[:, X : YAW + 1])
    else:
        rows[:, Z] = 0
    traffic = rows[rows[:, STEP].argsort(kind="stable")].astype(np.float32)
    traffic_z = traffic[: len(traffic) * has_heights, Z].copy()
    kinds = np.array([track.kind for track in tracks], np.int8)
    scene = dataclasses.replace(scene, traffic=traffic[:, :Z].copy(), traffic_z=traffic_z, kinds=kinds)
    if scene.crowd > MAX_CROWD:
        raise Unusable(f"the scene is over the limit of {MAX_CROWD:,} road users at one time")
    return Built(scene, graph, rows)
