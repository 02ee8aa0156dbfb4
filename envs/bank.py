"""Scenarios as a few flat arrays that all envs index, so that a reset copies nothing and none is padded."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from routegym.arrays import Array, padded_runs
from routegym.envs.grid import CELL_M, build_grid
from routegym.envs.ragged import laid_out
from routegym.reward import RewardConfig
from routegym.scenarios import Scenario, ScenarioSet
from routegym.scenarios.road import MAX_FLANK_M, OVERHANG_M
from routegym.scenarios.scenario import LENGTH, PATH_SPACING_M, STEP, USER, VX, VY, WIDTH, YAW, Scene, X, Y
from routegym.span import MAX_DISTANCE_M, reach

CHUNK = 16  # pieces of road or of off-route path looked at in one go
NEIGHBOURS = 8
_MAX_USERS_AT_ONCE = 64  # only the envs in a denser scene pay for the rest
_BUILD_AT_ONCE = 64  # scenarios whose temporaries fit the cache


class Bank(NamedTuple):
    """The first two arrays have a row for each scenario. The last four hold `Runs`."""

    places: Array  # (scenarios, 8 + 2 paths) int32: see `Places`
    values: Array  # (scenarios, 6 + 2 paths): see `Values`
    starts: Array  # (n,) int32: where each step's traffic, and each bucket's entries, begin
    points: Array  # (n,): x and y, with a run for each on-route path
    traffic: Array  # (n,): see `Traffic`, with a run for each step
    road: Array  # (n,): the six columns of `Scene.road`, with a run for each bucket
    branches: Array  # (n,): x, y, dx and dy of the off-route segments, with a run for each bucket


class Places(NamedTuple):
    """Where a scenario's data is in the bank."""

    first_step: Array  # in `starts`
    last_step: Array
    road_bucket: Array  # in `starts`
    branch_bucket: Array
    road_mask: Array
    branch_mask: Array
    sdc_user: Array
    time_limit: Array
    first_point: Array  # (..., paths), in `points`
    segments: Array  # (..., paths)


class Values(NamedTuple):
    """A scenario's start."""

    x: Array
    y: Array
    yaw: Array
    speed: Array
    length: Array
    width: Array
    start: Array  # (..., paths)
    goal: Array  # (..., paths)


class Traffic(NamedTuple):
    """The fields of `Bank.traffic`."""

    x: Array
    y: Array
    vx: Array
    vy: Array
    cos: Array
    sin: Array
    length: Array
    width: Array
    user: Array
    appears: Array  # 1 where the road user was not there a step before


class Layout(NamedTuple):
    """The sizes that a compiled step is specialised to."""

    paths: int
    window: int  # on-route segments within reach, on each path
    users: int  # road users looked at in one go
    crowded: bool  # whether any scene has more than that
    branch_radius: float  # an off-route path farther away than this decides nothing

    @classmethod
    def of(cls, scenarios: ScenarioSet, config: RewardConfig | None, max_step: float) -> "Layout":
        """The layout for a set, in which no car moves more than `max_step` metres in a step."""
        summary, config = scenarios.summary(), config or RewardConfig()
        radius = reach(max_step, max(config.max_distance, MAX_DISTANCE_M))
        window = min(math.ceil(2 * radius / PATH_SPACING_M) + 1, max(int(summary.route.max()), 16))
        usual = np.clip(np.percentile(summary.crowd, 90, method="lower"), 1, _MAX_USERS_AT_ONCE)
        users = NEIGHBOURS * math.ceil(usual / NEIGHBOURS)
        branch_radius = max(config.max_distance - config.max_relative_distance, 0)
        return cls(int(summary.paths.max()), window, users, bool(summary.crowd.max() > users), branch_radius)

    @property
    def branch_cell(self) -> float:
        return max(CELL_M, self.branch_radius)


class Part(NamedTuple):
    """A bank of some scenarios, yet to be put in its place in a larger one."""

    bank: Bank
    refers_to: np.ndarray  # for each of `bank.starts`: 0 for `traffic`, 1 for `road`, 2 for `branches`

    @property
    def sizes(self) -> np.ndarray:
        """The length of each of the bank's arrays."""
        return np.array([len(array) for array in self.bank])

    def moved(self, offsets: np.ndarray) -> "Part":
        """The same part, for when its arrays begin at `offsets`."""
        places, paths = self.bank.places.copy(), self.bank.places.shape[1] // 2 - 4
        places[:, :4] += offsets[2]
        places[:, 8 : 8 + paths] += offsets[3]
        starts = self.bank.starts + offsets[4:].astype(np.int32)[self.refers_to]
        return self._replace(bank=self.bank._replace(places=places, starts=starts))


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
    overrun = 0, 0, 0, layout.window + 1, layout.users, CHUNK, CHUNK  # for windows that pass the end of the data
    arrays = []
    for size, spare, *pieces in zip(offsets, overrun, *(part.bank for part in parts), strict=True):
        arrays.append(aligned([size + spare, *pieces[0].shape[1:]], pieces[0].dtype))
        np.concat(pieces, out=arrays[-1][:size])
    return Part(Bank(*arrays), np.concat([part.refers_to for part in parts]))


def _traffic(scenes: list[Scene]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scenes' `Bank.traffic`, where each step begins in it, and each scene's first step among those."""
    rows = np.concat([scene.traffic for scene in scenes]).T
    steps = np.array([scene.steps for scene in scenes])
    first = np.cumsum(steps) - steps
    step = rows[STEP].astype(int) + np.repeat(first, [len(scene.traffic) for scene in scenes])
    keys = step << 24 | rows[USER].astype(int)  # sorted, as each step's rows are in order of road user
    before = keys - (1 << 24)
    appears = keys[keys.searchsorted(before)] != before
    fields = (*rows[[X, Y, VX, VY]], np.cos(rows[YAW]), np.sin(rows[YAW]), *rows[[LENGTH, WIDTH, USER]], appears)
    return *laid_out(np.array(fields, np.float32), step.searchsorted(np.arange(steps.sum() + 1))), first


def _build(scenarios: Sequence[Scenario], layout: Layout) -> Part:
    scenes = {scene: i for i, scene in enumerate(dict.fromkeys(scenario.scene for scenario in scenarios))}
    scene = np.array([scenes[scenario.scene] for scenario in scenarios])
    traffic, step_starts, first_step = _traffic(list(scenes))

    pieces = np.concat([s.road for s in scenes])
    radius = pieces[:, 2::3].max(axis=1) + OVERHANG_M + MAX_FLANK_M
    road = build_grid(np.array([len(s.road) for s in scenes]), pieces[:, :2], pieces[:, 3:5], radius, CELL_M)

    lines = [np.empty((1, 2), np.float32), *(line for s in scenarios for line in s.off_route)]
    a, b = np.concat([line[:-1] for line in lines]), np.concat([line[1:] for line in lines])
    counts = np.array([sum(map(len, s.off_route)) - len(s.off_route) for s in scenarios])
    branches = build_grid(counts, a, b, np.full(len(a), layout.branch_radius), layout.branch_cell)

    path = padded_runs(np.array([len(s.on_route) for s in scenarios]), layout.paths)
    lines = [line for s in scenarios for line in s.on_route]
    sizes, span = np.array([len(line) for line in lines]), np.concat([s.span for s in scenarios])

    points, first_point = laid_out(np.concat(lines).T, np.append(0, np.cumsum(sizes)))
    pieces, road_starts = laid_out(pieces.T.take(road.entries, axis=1), road.starts)
    segments, branch_starts = laid_out(np.concat([a, b - a], axis=1).T.take(branches.entries, axis=1), branches.starts)
    runs = step_starts, road_starts, branch_starts
    places = Places(
        first_step=first_step[scene] + [s.first_step for s in scenarios],
        last_step=first_step[scene] + [s.scene.steps - 1 for s in scenarios],
        road_bucket=road.buckets[scene, 0] + len(step_starts),
        branch_bucket=branches.buckets[:, 0] + len(step_starts) + len(road.starts),
        road_mask=road.buckets[scene, 1],
        branch_mask=branches.buckets[:, 1],
        sdc_user=[s.sdc_user for s in scenarios],
        time_limit=[s.time_limit for s in scenarios],
        first_point=first_point[path],
        segments=sizes[path] - 1,
    )
    values = [s.log[0] for s in scenarios], [s.size for s in scenarios], span[path, 0], span[path, 1]
    bank = Bank(
        places=np.column_stack(places).astype(np.int32),
        values=np.column_stack(values).astype(np.float32),
        starts=np.concat(runs, dtype=np.int32),
        points=points,
        traffic=traffic,
        road=pieces,
        branches=segments,
    )
    return Part(bank, np.repeat(np.arange(3, dtype=np.int8), [len(run) for run in runs]))
