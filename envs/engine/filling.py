"""Putting scenarios into a bank, on NumPy."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from routegym.arrays import padded_runs, ranges
from routegym.envs.context import MAX_NEAREST
from routegym.envs.engine.bank import (
    CHUNK,
    EDGE_CELL_M,
    LOOK_BACK_STEPS,
    MAX_EDGES_IN_RANGE,
    Bank,
    Layout,
    Places,
    RoadUser,
    Values,
)
from routegym.envs.engine.grid import CELL_M, Grid, build_grid
from routegym.envs.engine.intents import clear_steps, intents
from routegym.envs.engine.ragged import laid_out
from routegym.envs.engine.rulebook import path_fields, stop_line_blocks
from routegym.geometry import norm
from routegym.reward import RewardConfig
from routegym.scenarios import Scenario
from routegym.scenarios.outline import EDGE_RANGE_M, Outline, outline
from routegym.scenarios.road import MAX_FLANK_M, OVERHANG_M
from routegym.scenarios.scenario import LENGTH, STEP, USER, VX, VY, WIDTH, YAW, Scene, X, Y

_BUILD_AT_ONCE = 64  # scenarios whose temporaries fit the cache
_NO_OUTLINE = Outline(np.empty((0, 4), np.float32), np.empty(0))


class Part(NamedTuple):
    """A bank of some scenarios, yet to be put in its place in a larger one."""

    bank: Bank
    refers_to: np.ndarray  # for each of `bank.starts`: 0 for `traffic`, 1 for `road`, 2 for `segments`

    @property
    def sizes(self) -> np.ndarray:
        """The length of each of the bank's arrays."""
        return np.array([len(array) for array in self.bank])

    def moved(self, offsets: np.ndarray) -> "Part":
        """The same part, for when its arrays begin at `offsets`."""
        begins = Bank(*offsets.astype(np.int32))
        places = Places.of(self.bank.places).moved(begins.starts, begins.points)
        starts = self.bank.starts + np.array([begins.traffic, begins.road, begins.segments])[self.refers_to]
        return self._replace(bank=self.bank._replace(places=np.column_stack(places), starts=starts))


def aligned(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Zeros on a cache line's boundary, which JAX on the CPU uses as they are instead of copying them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def check_goals(scenarios: Sequence[Scenario], config: RewardConfig | None) -> None:
    """Raise if the reward would take any scenario's start for its goal."""
    if config is None:
        return
    for scenario in scenarios:
        start, goal = scenario.span[0].tolist()
        if goal - start <= config.goal_tolerance:
            raise ValueError(
                f"{scenario.name} starts already at the goal: its route is {goal - start:.1f} m long, "
                f"and goal_tolerance is {config.goal_tolerance:g}"
            )


def build_part(scenarios: Sequence[Scenario], layout: Layout) -> Part:
    """The bank of these scenarios. Those that follow one another in one scene share its data."""
    parts, offsets, begin = [], np.zeros(len(Bank._fields), int), 0
    for end in range(1, len(scenarios) + 1):
        last = end == len(scenarios)
        if last or (end - begin >= _BUILD_AT_ONCE and scenarios[end].scene is not scenarios[end - 1].scene):
            parts.append(_build(scenarios[begin:end], layout).moved(offsets))
            offsets, begin = offsets + parts[-1].sizes, end
    if offsets.max() >= 2**31 or len(scenarios) > 2**24:
        raise ValueError("these scenarios are too many to hold at once: write them to a pack")
    overrun = Bank(  # for windows that pass the end of the data
        places=0,
        values=0,
        starts=0,
        points=layout.window + 1,
        traffic=max(layout.crowd_places, MAX_NEAREST),
        road=CHUNK,
        segments=max(CHUNK, layout.edges),
    )
    arrays = []
    for size, spare, *pieces in zip(offsets, overrun, *(part.bank for part in parts), strict=True):
        arrays.append(aligned([size + spare, *pieces[0].shape[1:]], pieces[0].dtype))
        np.concat(pieces, out=arrays[-1][:size])
    return Part(Bank(*arrays), np.concat([part.refers_to for part in parts]))


def _heights(given: list[np.ndarray], rows: list[np.ndarray], *columns: int) -> np.ndarray:
    """The heights of each of `rows`, end to end. They are 0 in a scene that has none."""
    return np.concat([z if len(z) else np.zeros((len(row), *columns)) for z, row in zip(given, rows, strict=True)])


def _traffic(scenes: list[Scene], layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scenes' `Bank.traffic`, where each step begins in it, and each scene's first step among those."""
    rows = np.concat([scene.traffic for scene in scenes]).T
    steps = np.array([scene.steps for scene in scenes])
    first = np.cumsum(steps) - steps
    step = rows[STEP].astype(int) + np.repeat(first, [len(scene.traffic) for scene in scenes])
    starts = np.append(0, np.cumsum(np.bincount(step, minlength=steps.sum())))
    keys = step << 24 | rows[USER].astype(int)  # sorted, as each step's rows are in order of road user
    before = keys.searchsorted(keys - (1 << 24))
    appears = (keys[before] != keys - (1 << 24)) | (rows[STEP] == 0)
    before = earlier = np.append(np.where(appears, -1, before), -1)  # the last entry makes -1 lead to -1
    for _ in range(LOOK_BACK_STEPS - 1):
        earlier = before[earlier]
    earlier = np.append(np.arange(len(step)) - starts[step], -1)[earlier[:-1]]
    z = _heights([s.traffic_z for s in scenes], [s.traffic for s in scenes]) if layout.heights else 0.0
    fields = RoadUser(
        x=rows[X],
        y=rows[Y],
        vx=rows[VX],
        vy=rows[VY],
        cos=np.cos(rows[YAW]),
        sin=np.sin(rows[YAW]),
        length=rows[LENGTH],
        width=rows[WIDTH],
        user=rows[USER],
        yaw=rows[YAW],
        kind=np.concat([scene.kinds_of(scene.traffic[:, USER].astype(int)) for scene in scenes]),
        appears=appears,
        earlier=earlier,
        z=z,
    )
    stored = fields[: layout.user_fields]
    if layout.reacts:
        stored += intents(fields, np.repeat(np.arange(len(scenes)), [len(scene.traffic) for scene in scenes]), step)
    return *laid_out(np.array(stored, np.float32), starts), first


class _Hashed(NamedTuple):
    """Records laid out with a run for each bucket of a grid."""

    flat: np.ndarray
    starts: np.ndarray  # of each bucket in `flat`
    first_bucket: np.ndarray  # (owners,)
    mask: np.ndarray  # (owners,)

    @classmethod
    def of(cls, records: np.ndarray, grid: Grid) -> "_Hashed":
        flat, starts = laid_out(records.T.take(grid.entries, axis=1), grid.starts)
        return cls(flat, starts, *grid.buckets.T)


def _road(scenes: list[Scene], layout: Layout) -> _Hashed:
    roads = [scene.road for scene in scenes]
    pieces = np.concat(roads)
    radius = pieces[:, 2::3].max(axis=1) + OVERHANG_M + MAX_FLANK_M
    grid = build_grid(np.array([len(road) for road in roads]), pieces[:, :2], pieces[:, 3:5], radius, CELL_M)
    if layout.heights:
        pieces = np.column_stack([pieces, _heights([scene.road_z for scene in scenes], roads, 2)])
    return _Hashed.of(pieces, grid)


def _branches(scenarios: Sequence[Scenario], layout: Layout) -> _Hashed:
    lines = [np.empty((1, 2), np.float32), *(line for s in scenarios for line in s.off_route)]
    a, b = np.concat([line[:-1] for line in lines]), np.concat([line[1:] for line in lines])
    counts = np.array([sum(map(len, s.off_route)) - len(s.off_route) for s in scenarios])
    grid = build_grid(counts, a, b, np.full(len(a), layout.branch_radius), layout.branch_cell)
    return _Hashed.of(np.column_stack([a, b - a]), grid)


def _lines(outlines: list[Outline], radius: float, cell: float, layout: Layout, stacked: bool = False) -> _Hashed:
    """Each scene's kerbs or road edges. With `stacked`, that field of theirs follows any height."""
    ends = [own.ends for own in outlines]
    a, b = np.split(np.concat(ends), 2, axis=1)
    grid = build_grid(np.array([len(own) for own in ends]), a, b, np.full(len(a), radius), cell)
    if np.diff(grid.starts).max() > MAX_EDGES_IN_RANGE:
        raise ValueError(f"a map is over the limit of {MAX_EDGES_IN_RANGE:,} pieces of road edge in sight of one place")
    z = [_heights([own.z for own in outlines], ends)] if layout.heights else []
    if stacked and layout.heights:
        z.append(np.concat([np.zeros(len(own.ends)) if own.stacked is None else own.stacked for own in outlines]))
    return _Hashed.of(np.column_stack([a, b - a, *z]), grid)


def _logs(scenarios: Sequence[Scenario]) -> tuple[np.ndarray, np.ndarray]:
    """Runs of `Log`, and where each begins."""
    counts = np.array([len(s.log) for s in scenarios])
    x, y, yaw, speed = np.concat([s.log for s in scenarios], dtype=float).T
    forwards = np.cumsum(np.diff(x, prepend=0) * np.cos(yaw) + np.diff(y, prepend=0) * np.sin(yaw))
    starts = np.append(0, np.cumsum(counts))
    # A standing car's log jitters, which must not add up to a distance.
    arc = np.concat([np.maximum.accumulate(own - own[0]) for own in np.split(forwards, starts[1:-1])])
    return laid_out(np.array([x, y, yaw, speed, arc]), starts)


def _branch_lines(scenarios: Sequence[Scenario]) -> tuple[np.ndarray, np.ndarray]:
    """Runs of `Line` that hold each scenario's off-route paths, and where each begins."""
    lines = [line for s in scenarios for line in s.off_route]
    counts = np.array([len(line) for line in lines], int)
    points, (line, place) = np.concat([np.empty((0, 2)), *lines]), ranges(counts)
    along = np.cumsum(norm(np.diff(points, axis=0, prepend=points[:1])))
    table = np.full((3, len(points) + len(lines)), -1.0)
    table[:, np.arange(len(points)) + line] = *points.T, along - along[np.arange(len(points)) - place]
    return laid_out(table, np.cumsum([0, *(sum(map(len, s.off_route)) + len(s.off_route) for s in scenarios)]))


def _goal_regions(scenarios: Sequence[Scenario]) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.split(np.concat([s.goal_region for s in scenarios]), 2, axis=1)
    return laid_out(np.column_stack([a, b - a]).T, np.cumsum([0, *(len(s.goal_region) for s in scenarios)]))


def _build(scenarios: Sequence[Scenario], layout: Layout) -> Part:
    numbers = {scene: i for i, scene in enumerate(dict.fromkeys(scenario.scene for scenario in scenarios))}
    scenes, scene = list(numbers), np.array([numbers[scenario.scene] for scenario in scenarios])
    traffic, step_starts, first_step = _traffic(scenes, layout)
    road, branches = _road(scenes, layout), _branches(scenarios, layout)
    kerbs = _lines([Outline(s.kerbs, s.kerb_z) for s in scenes], MAX_FLANK_M, CELL_M, layout)
    outlines = [outline(s) if layout.edges else _NO_OUTLINE for s in scenes]
    edges = _lines(outlines, EDGE_RANGE_M, EDGE_CELL_M, layout, stacked=True)
    goals, goal_starts = _goal_regions(scenarios)

    path = padded_runs(np.array([len(s.on_route) for s in scenarios]), layout.paths)
    lines = [line for s in scenarios for line in s.on_route]
    sizes, span = np.array([len(line) for line in lines]), np.concat([s.span for s in scenarios])
    points, first_point = laid_out(path_fields(scenarios, layout), np.append(0, np.cumsum(sizes)))
    (logs, log_starts), (branch_lines, line_starts) = _logs(scenarios), _branch_lines(scenarios)
    stop_lines, stop_line_starts = stop_line_blocks(scenarios, layout)

    segments = branches.flat, kerbs.flat, edges.flat, goals
    after_branches, after_kerbs, after_edges, _ = np.cumsum([len(flat) for flat in segments])
    in_segments = branches.starts, after_branches + kerbs.starts, after_kerbs + edges.starts, after_edges + goal_starts
    runs = step_starts, road.starts, *in_segments
    road_at, branches_at, kerbs_at, edges_at, goals_at, _ = np.cumsum([len(run) for run in runs])
    places = Places(
        first_step=first_step[scene] + [s.first_step for s in scenarios],
        last_step=first_step[scene] + [s.scene.steps - 1 for s in scenarios],
        road_bucket=road_at + road.first_bucket[scene],
        branch_bucket=branches_at + branches.first_bucket,
        kerb_bucket=kerbs_at + kerbs.first_bucket[scene],
        edge_bucket=edges_at + edges.first_bucket[scene],
        goal_region=goals_at + np.arange(len(scenarios)),
        road_mask=road.mask[scene],
        branch_mask=branches.mask,
        kerb_mask=kerbs.mask[scene],
        edge_mask=edges.mask[scene],
        sdc_user=[s.sdc_user for s in scenarios],
        time_limit=[s.time_limit for s in scenarios],
        log_steps=[len(s.log) for s in scenarios],
        clear_steps=[clear_steps(s) if layout.reacts else 0 for s in scenarios],
        branch_points=np.diff(line_starts) // 3,
        signal_steps=[s.signals.shape[1] for s in scenarios],
        log=len(points) + log_starts[:-1],
        branches=len(points) + len(logs) + line_starts[:-1],
        stop_lines=len(points) + len(logs) + len(branch_lines) + stop_line_starts,
        first_point=first_point[path],
        segments=sizes[path] - 1,
    )
    x, y, yaw, speed = np.array([s.log[0] for s in scenarios]).T
    length, width = np.array([s.size for s in scenarios]).T
    origin_x, origin_y = np.array([s.origin for s in scenarios]).T
    z = [s.log_z[0] if len(s.log_z) else 0 for s in scenarios]
    values = Values(x, y, yaw, speed, z, length, width, origin_x, origin_y, start=span[path, 0], goal=span[path, 1])
    bank = Bank(
        places=np.column_stack(places).astype(np.int32),
        values=np.column_stack(values).astype(np.float32),
        starts=np.concat(runs, dtype=np.int32),
        points=np.concat([points, logs, branch_lines, stop_lines]),
        traffic=traffic,
        road=road.flat,
        segments=np.concat(segments),
    )
    return Part(bank, np.repeat(np.array([0, 1, *[2] * len(segments)], np.int8), [len(run) for run in runs]))
