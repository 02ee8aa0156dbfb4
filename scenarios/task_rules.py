"""The speed limits and the red lights that a task's made-up log has to obey."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from routegym.geometry import arc_lengths, directions, interpolate, norm
from routegym.scenarios import routes
from routegym.scenarios.lanes import LaneGraph
from routegym.scenarios.recording import Recording
from routegym.scenarios.rules import DRIFT_M, rules_on
from routegym.scenarios.scenario import CAR_SIZE_M, CREEP_M, PATH_SPACING_M, Scenario, Scene, Signal

_HORIZON_STEPS = 6000  # for which the lights are looked up
_MARGIN_STEPS = 3  # before and after red, in which a log does not cross either
_MARGIN_M = 0.5  # before a stop line, and after the room to creep beyond it
_OWN_LANE_M = 1.0  # a line is bound by the closest stop line, and by any that is no more than this farther
_BLOCK_POINTS = 200


class RedLight(NamedTuple):
    """A stretch of a line on which the car's centre must not move while a light is red."""

    begin: float
    end: float
    red: np.ndarray  # (timesteps,), and false at the last

    def forbids(self, timesteps: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether each move from one arc length to another runs this light, at the timestep at which it ends."""
        red = self.red[np.minimum(timesteps, len(self.red) - 1)]
        return red & (after > before) & (after > self.begin) & (before < self.end)


class TaskRules(NamedTuple):
    """The rules on a task's paths, as the simulator will apply them. With no `draft`, there are none."""

    draft: Scenario | None = None  # the scenario, but for its log and its time limit

    @classmethod
    def on(
        cls, recording: Recording, graph: LaneGraph, scene: Scene, first_step: int, paths: list[np.ndarray],
        way: np.ndarray, speed: float,
    ) -> "TaskRules":  # fmt: skip
        """For a car that starts at `speed`, and takes about the `way` of rows of x, y and height."""
        draft = Scenario(
            name="",
            scene=scene,
            sdc_user=-1,
            size=CAR_SIZE_M,
            first_step=first_step,
            time_limit=_HORIZON_STEPS,
            log=np.column_stack([way[:, :2], np.zeros(len(way)), np.full(len(way), speed)]),
            on_route=tuple(paths),
            off_route=(),
            span=routes.spans(paths, way),
            log_z=way[: len(way) * (len(scene.road_z) > 0), 2],
        )
        fields = rules_on(draft, recording, graph)
        return cls(dataclasses.replace(draft, **fields) if fields else None)

    def limits(self, line: np.ndarray) -> float | np.ndarray:
        """The speed limit at each point of a line, or infinity."""
        if self.draft is None:
            return np.inf
        blocks = np.array_split(line[:, :2], 1 + len(line) // _BLOCK_POINTS)
        return np.concat([self.draft.speed_limit_at(block) for block in blocks])

    def lights(self, line: np.ndarray) -> list[RedLight]:
        """The lights on a line from the start to the goal."""
        if self.draft is None:
            return []
        return [_light_on(self.draft, line, junction) for junction in range(self.draft.stop_arcs.shape[1])]


def _light_on(draft: Scenario, line: np.ndarray, junction: int) -> RedLight:
    along, heading = arc_lengths(line), directions(line)
    arcs, distances = np.empty((2, len(draft.on_route)))
    for number, path in enumerate(draft.on_route):
        arc = draft.stop_arcs[number, junction]
        gaps = interpolate(arc, np.arange(len(path)) * PATH_SPACING_M, path) - line[:, :2]
        nearest = (norm(gaps) + np.maximum(abs(along - arc + draft.span[number, 0]) - DRIFT_M, 0)).argmin()
        arcs[number], distances[number] = along[nearest] + gaps[nearest] @ heading[nearest], norm(gaps[nearest])
    own = distances <= distances.min() + _OWN_LANE_M
    red = (draft.binding_signals[draft.stop_lights[own, junction]] == Signal.RED).any(axis=0)
    at_the_line = arcs[own] - CAR_SIZE_M[0] / 2
    passed = at_the_line.max() + CREEP_M
    return RedLight(
        begin=at_the_line.min() - _MARGIN_M,
        end=passed + _MARGIN_M * (passed > 0),
        red=np.append(maximum_filter1d(red, 2 * _MARGIN_STEPS + 1), False),
    )
