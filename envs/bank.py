"""Scenarios as a few flat arrays that all envs index, so that a reset copies nothing and none is padded."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from routegym.arrays import Array, padded_runs
from routegym.envs.grid import CELL_M, Grid, build_grid
from routegym.envs.ragged import laid_out
from routegym.projection import MAX_DISTANCE_M, reach
from routegym.reward import RewardConfig
from routegym.scenarios import Scenario, ScenarioSet
from routegym.scenarios.road import MAX_FLANK_M, OVERHANG_M
from routegym.scenarios.scenario import LENGTH, PATH_SPACING_M, STEP, USER, VX, VY, WIDTH, YAW, Scene, X, Y

CHUNK = 16  # pieces of road or of off-route path looked at in one go
NEIGHBOURS = 8
LOOK_BACK_STEPS = 5  # see `Traffic.earlier`
_MAX_USERS_AT_ONCE = 64  # only the envs in a denser scene pay for the rest
_BUILD_AT_ONCE = 64  # scenarios whose temporaries fit the cache


class Bank(NamedTuple):
    """The first two arrays have a row for each scenario. The last four hold `Runs`."""

    places: Array  # (scenarios, 11 + 2 paths) int32: see `Places`
    values: Array  # (scenarios, 7 + 2 paths): see `Values`
    starts: Array  # (n,) int32: where each step's traffic, and each bucket's entries, begin
    points: Array  # (n,): x and y, with a run for each on-route path
    traffic: Array  # (n,): see `Traffic`, with a run for each step
    road: Array  # (n,): the columns of `Scene.road` and any of `road_z`, with a run for each bucket
    segments: Array  # (n,): x, y, dx and dy, with a run for each bucket of off-route paths or kerbs, and each goal


class Places(NamedTuple):
    """Where a scenario's data is in the bank."""

    first_step: Array  # in `starts`
    last_step: Array
    road_bucket: Array  # in `starts`
    branch_bucket: Array
    kerb_bucket: Array
    goal_region: Array
    road_mask: Array
    branch_mask: Array
    kerb_mask: Array
    sdc_user: Array
    time_limit: Array
    first_point: Array  # (..., paths), in `points`
    segments: Array  # (..., paths)


_IN_STARTS = slice(Places._fields.index("road_mask"))
_FIRST_POINT = Places._fields.index("first_point")


class Values(NamedTuple):
    """A scenario's start."""

    x: Array
    y: Array
    yaw: Array
    speed: Array
    z: Array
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
    earlier: Array  # its index among the road users of `LOOK_BACK_STEPS` ago, or -1
    z: Array = 0.0  # stored only if the layout has heights


class Layout(NamedTuple):
    """The sizes that a compiled step is specialised to."""

    paths: int
    window: int  # on-route segments within reach, on each path
    users: int  # road users looked at in one go
    crowded: bool  # whether any scene has more than that
    branch_radius: float  # an off-route path farther away than this decides nothing
    kerbs: bool  # whether any scenario has these; if none has, they cost nothing
    goal_regions: bool
    heights: bool

    @classmethod
    def of(cls, scenarios: ScenarioSet, config: RewardConfig | None, max_step: float) -> "Layout":
        """The layout for a set, in which no car moves more than `max_step` metres in a step."""
        summary, config = scenarios.summary(), (config or RewardConfig()).full_sized()
        radius = reach(max_step, max(config.max_distance, MAX_DISTANCE_M))
        window = min(math.ceil(2 * radius / PATH_SPACING_M) + 1, max(int(summary.route.max()), 16))
        usual = np.clip(np.percentile(summary.crowd, 90, method="lower"), 1, _MAX_USERS_AT_ONCE)
        users = NEIGHBOURS * math.ceil(usual / NEIGHBOURS)
        branch_radius = max(config.max_distance - config.max_relative_distance, 0)
        return cls(
            paths=int(summary.paths.max()),
            window=window,
            users=users,
            crowded=bool(summary.crowd.max() > users),
            branch_radius=branch_radius,
            kerbs=bool(summary.kerbs.any()),
            goal_regions=bool(summary.goal_edges.any()),
            heights=bool(summary.heights.any()),
        )

    @property
    def traffic_fields(self) -> int:
        return len(Traffic._fields) - (not self.heights)

    @property
    def branch_cell(self) -> float:
        return max(CELL_M, self.branch_radius)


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
        places = self.bank.places.copy()
        paths = (places.shape[1] - _FIRST_POINT) // 2
        places[:, _IN_STARTS] += offsets[2]
        places[:, _FIRST_POINT : _FIRST_POINT + paths] += offsets[3]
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
    motion = *rows[[X, Y, VX, VY]], np.cos(rows[YAW]), np.sin(rows[YAW])
    fields = Traffic._make((*motion, *rows[[LENGTH, WIDTH, USER]], appears, earlier, z))
    return *laid_out(np.array(fields[: layout.traffic_fields], np.float32), starts), first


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


def _kerbs(scenes: list[Scene], layout: Layout) -> _Hashed:
    kerbs = [scene.kerbs for scene in scenes]
    a, b = np.split(np.concat(kerbs), 2, axis=1)
    grid = build_grid(np.array([len(kerb) for kerb in kerbs]), a, b, np.full(len(a), MAX_FLANK_M), CELL_M)
    z = [_heights([scene.kerb_z for scene in scenes], kerbs)] if layout.heights else []
    return _Hashed.of(np.column_stack([a, b - a, *z]), grid)


def _goal_regions(scenarios: Sequence[Scenario]) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.split(np.concat([s.goal_region for s in scenarios]), 2, axis=1)
    return laid_out(np.column_stack([a, b - a]).T, np.cumsum([0, *(len(s.goal_region) for s in scenarios)]))


def _build(scenarios: Sequence[Scenario], layout: Layout) -> Part:
    numbers = {scene: i for i, scene in enumerate(dict.fromkeys(scenario.scene for scenario in scenarios))}
    scenes, scene = list(numbers), np.array([numbers[scenario.scene] for scenario in scenarios])
    traffic, step_starts, first_step = _traffic(scenes, layout)
    road, branches, kerbs = _road(scenes, layout), _branches(scenarios, layout), _kerbs(scenes, layout)
    goals, goal_starts = _goal_regions(scenarios)

    path = padded_runs(np.array([len(s.on_route) for s in scenarios]), layout.paths)
    lines = [line for s in scenarios for line in s.on_route]
    sizes, span = np.array([len(line) for line in lines]), np.concat([s.span for s in scenarios])
    points, first_point = laid_out(np.concat(lines).T, np.append(0, np.cumsum(sizes)))

    kerb_starts = kerbs.starts + len(branches.flat)
    goal_starts += len(branches.flat) + len(kerbs.flat)
    runs = step_starts, road.starts, branches.starts, kerb_starts, goal_starts
    road_at, branches_at, kerbs_at, goals_at, _ = np.cumsum([len(run) for run in runs])
    places = Places(
        first_step=first_step[scene] + [s.first_step for s in scenarios],
        last_step=first_step[scene] + [s.scene.steps - 1 for s in scenarios],
        road_bucket=road_at + road.first_bucket[scene],
        branch_bucket=branches_at + branches.first_bucket,
        kerb_bucket=kerbs_at + kerbs.first_bucket[scene],
        goal_region=goals_at + np.arange(len(scenarios)),
        road_mask=road.mask[scene],
        branch_mask=branches.mask,
        kerb_mask=kerbs.mask[scene],
        sdc_user=[s.sdc_user for s in scenarios],
        time_limit=[s.time_limit for s in scenarios],
        first_point=first_point[path],
        segments=sizes[path] - 1,
    )
    poses, z = [s.log[0] for s in scenarios], [s.log_z[0] if len(s.log_z) else 0 for s in scenarios]
    values = poses, z, [s.size for s in scenarios], span[path, 0], span[path, 1]
    bank = Bank(
        places=np.column_stack(places).astype(np.int32),
        values=np.column_stack(values).astype(np.float32),
        starts=np.concat(runs, dtype=np.int32),
        points=points,
        traffic=traffic,
        road=road.flat,
        segments=np.concat([branches.flat, kerbs.flat, goals]),
    )
    return Part(bank, np.repeat(np.array([0, 1, 2, 2, 2], np.int8), [len(run) for run in runs]))
