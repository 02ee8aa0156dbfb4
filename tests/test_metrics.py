from types import SimpleNamespace as Fields

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from helpers import along, python

from routegym import Paths, SimulatorState
from routegym.metrics import OffRouteMetric, ProgressionMetric

ON, OFF, LOG = [[(0, 0), (120, 0)]], [[(0, 0), (50, 0), (50, 60)]], [(10, 0), (110, 0)]
TABLE = [
    ((60, 0), 0.5, 0),
    ((5, 0), 0, 0),
    ((115, 0), 1.05, 0),
    ((30, 5), 0.2, 0),
    ((30, 5.5), 0.2, 5.5),
    ((50, 2), 0.4, 0),
    ((50, 3), 0.4, 3),
    ((-10, 0), 0, 10),
]
XY, PROGRESS, OFF_ROUTE = map(np.array, zip(*TABLE, strict=True))


def state_at(xy, on=ON, off=OFF, log=LOG, **masks):
    return SimulatorState.from_positions(xy, log, Paths.from_polylines(on, off), **masks)


def both(state):
    return ProgressionMetric().compute(state), OffRouteMetric().compute(state)


def values(state):
    return [result.value for result in both(state)]


@pytest.mark.parametrize("run", [both, jax.jit(both)], ids=["numpy", "jit"])
@pytest.mark.parametrize("shift", [0, 5e6 + 0.37])
def test_the_defining_table_holds_at_any_map_coordinates(run, shift):
    progress, off_route = run(state_at(XY + shift, np.add(ON, shift), np.add(OFF, shift), np.add(LOG, shift)))
    edge = np.isin(np.arange(8), [3, 5]) & (shift > 0)  # exactly on a threshold, which the shift rounds
    np.testing.assert_allclose(progress.value, PROGRESS, atol=1e-5)
    np.testing.assert_allclose(off_route.value[~edge], OFF_ROUTE[~edge], atol=1e-4)
    assert progress.valid.all()
    assert off_route.valid.all()


@pytest.mark.parametrize("shape", [(), (0,), (8,), (2, 4), (2, 1, 4)])
def test_results_have_the_batch_shape(shape):
    for result in both(state_at(np.resize(XY, (*shape, 2)))):
        assert result.value.shape == result.valid.shape == shape


def test_vmap_scan_and_grad_work():
    np.testing.assert_allclose(jax.vmap(values)(state_at(XY).broadcast()), [PROGRESS, OFF_ROUTE], atol=1e-5)
    _, scanned = jax.lax.scan(lambda _, xy: (None, values(state_at(xy))), None, jnp.asarray(XY))
    np.testing.assert_allclose(scanned, [PROGRESS, OFF_ROUTE], atol=1e-5)
    slopes = jax.jit(jax.vmap(jax.jacrev(lambda xy: jnp.stack(values(state_at(xy))))))(jnp.asarray(XY))
    assert np.isfinite(slopes).all()
    np.testing.assert_allclose(slopes[4], [[0.01, 0], [0, 1]], atol=1e-6)


def test_numpy_input_never_imports_jax():
    code = """
import sys, routegym
paths = routegym.Paths.from_polylines([[(0, 0), (10, 0)]])
state = routegym.SimulatorState.from_positions((4, 0), [(0, 0), (10, 0)], paths)
print(routegym.metrics.ProgressionMetric().compute(state).value, "jax" in sys.modules)"""
    assert python("-c", code).split() == ["0.4", "False"]


def by_shapely(xy, on, off, log):
    on, off = ([shapely.LineString(line) for line in lines] for lines in (on, off))
    results = []
    for point in shapely.points(xy):
        path = min(on, key=point.distance)
        arc, start, goal = (path.project(p) for p in (point, shapely.Point(log[0]), shapely.Point(log[-1])))
        near, other = point.distance(path), min(map(point.distance, off))
        progress = 1.0 if goal - start < 0.1 else max((arc - start) / (goal - start), 0)
        results.append((progress, near if near > 5 or near - other > 2 else 0))
    return np.transpose(results)


@pytest.mark.parametrize("seed", range(12))
def test_results_equal_an_independent_search_however_the_paths_are_written(seed):
    rng = np.random.default_rng(seed)
    lines = [np.cumsum(rng.normal((8, 0), 6, (rng.integers(2, 12), 2)), axis=0) for _ in range(6)]
    xy, log = rng.uniform((-10, -20), (80, 20), (60, 2)), lines[0][[0, -1]] + rng.normal(size=(2, 2))
    expected = by_shapely(xy, lines[:3], lines[3:], log)
    np.testing.assert_allclose(values(state_at(xy, lines[:3], lines[3:], log)), expected, atol=1e-8)

    angle, shift = rng.uniform(0, 7), rng.uniform(-5e6, 5e6, 2)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    finer = [np.concatenate([along(line[i : i + 2], 1.7) for i in range(len(line) - 1)]) for line in lines]
    xy, log, *finer = (points @ turn + shift for points in (xy, log, *finer))
    state = state_at(xy, finer[:3], finer[3:], log)
    paths, margin = state.sdc_paths, ((1, 0), (2, 3))
    x, y, arc = (np.pad(a, margin, constant_values=np.nan) for a in (paths.x, paths.y, paths.arc_length))
    padded = Paths(x, y, np.pad(paths.valid, margin), arc, np.append(True, paths.on_route), paths.origin)
    np.testing.assert_allclose(values(state._replace(sdc_paths=padded)), expected, atol=1e-6)
    if seed < 2:
        np.testing.assert_allclose(jax.jit(values)(state._replace(sdc_paths=padded)), expected, atol=2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_long_tangled_paths_with_holes_give_an_independent_searchs_distances(seed):
    rng = np.random.default_rng(seed)
    points, xy = np.cumsum(rng.normal(0, 2, (5, 6, 200, 2)), axis=2), rng.uniform(-40, 40, (20, 5, 2))
    valid, on_route = rng.random((5, 6, 200)) > 0.1, np.arange(6) % 2 == 0
    valid[:, :, 60:130] = False
    paths = Paths(*np.moveaxis(points, -1, 0), valid, np.zeros(valid.shape), on_route, np.zeros(2))
    found = OffRouteMetric().compute(SimulatorState.from_positions(xy, LOG, paths)).value
    for env in range(5):
        ends = np.where(np.roll(valid[env], -1, axis=1)[..., None], np.roll(points[env], -1, axis=1), points[env])
        ends[:, -1] = points[env, :, -1]
        pieces = shapely.linestrings(np.stack([points[env], ends], axis=2))
        near, other = (
            shapely.distance(shapely.points(xy[:, env, None]), pieces[kind][valid[env, kind]]).min(axis=1)
            for kind in (on_route, ~on_route)
        )
        np.testing.assert_allclose(found[:, env], near * ((near > 5) | (near - other > 2)), atol=1e-9)


def test_a_batch_too_large_to_search_at_once_gives_the_same_values():
    xy = np.resize(XY, (30, 8, 2))
    progress, off_route = values(state_at(xy, [along(ON[0], 0.1)], [along(OFF[0], 0.1)]))
    np.testing.assert_allclose(progress, np.broadcast_to(PROGRESS, (30, 8)), atol=1e-9)
    np.testing.assert_allclose(off_route, np.broadcast_to(OFF_ROUTE, (30, 8)), atol=1e-9)


def test_ties_go_to_the_first_path():
    straight, turning = [(0, 0), (100, 0)], along([(0, 0), (40, 0), (40, 60)], 0.8)
    assert values(state_at((20, 1), [straight, turning], log=[(0, 0), (100, 0)]))[0] == pytest.approx(0.2)
    assert values(state_at((20, 1), [turning, straight], log=[(0, 0), (100, 0)]))[0] == pytest.approx(0.5)


def test_a_parked_log_counts_as_full_progress():
    assert both(state_at((60, 0), log=[(10, 0), (10.05, 0)]))[0] == (1.0, True)


def test_invalid_positions_are_ignored():
    log, known = [(np.nan, 0), (20, 0), (60, 0), (999, 0)], [False, True, True, False]
    assert both(state_at((30, 0), log=log, log_valid=known))[0] == (0.25, True)
    assert both(state_at((30, 9), log_valid=False)) == ((0, False), (9, True))
    assert both(state_at((np.nan, 9), valid=False)) == ((0, False), (0, False))


@pytest.mark.parametrize("run", [both, jax.jit(both)], ids=["numpy", "jit"])
def test_a_position_that_is_not_finite_is_not_valid(run):
    state = state_at(XY[:3], log=[*LOG, (0, 0)])
    state.xy[1:, 0], state.log_xy[-1] = (np.nan, np.inf), np.nan
    progress, off_route = run(state)
    assert progress.value.tolist() == [0.5, 0, 0]
    assert progress.valid.tolist() == off_route.valid.tolist() == [True, False, False]


def test_without_an_on_route_path_the_off_route_distance_is_given_but_not_valid():
    assert both(state_at((30, 4), on=[])) == ((0, False), (4, False))
    state = state_at((30, 4))
    nothing = state.sdc_paths._replace(valid=np.zeros((2, 3), bool))
    assert both(state._replace(sdc_paths=nothing)) == ((0, False), (0, False))


def test_the_limits_can_be_changed():
    assert OffRouteMetric(max_distance=6).compute(state_at((30, 5.5))).value == 0
    assert OffRouteMetric(max_relative_distance=1).compute(state_at((50, 2))).value == 2
    assert OffRouteMetric.MAX_DISTANCE_TO_ROUTE_PATH == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: both(SimulatorState.from_positions((0, 0), LOG)), "sdc_paths"),
        (lambda: Paths.from_polylines([[]]), r"on_route\[0\] is empty"),
        (lambda: Paths.from_polylines(), "route is empty"),
        (lambda: Paths.from_polylines([[(0, 0), (np.nan, 1)]]), "not finite.*point 1"),
        (lambda: state_at([1, 2, 3, 4]), "xy must have shape"),
        (lambda: state_at((np.inf, 0)), "not finite"),
        (lambda: state_at(XY, valid=[True] * 3), "valid must have shape"),
        (lambda: OffRouteMetric(-1), "max_distance"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_log_replay_simulators_state_is_read_by_name(xp):
    def tracks(sdc):  # two scenes of three objects, with the SDC second and then last
        xy = np.full((2, 3, 3, 2), -50.0)
        xy[0, 1] = xy[1, 2] = sdc
        return Fields(x=xp.asarray(xy[..., 0] + 3000), y=xp.asarray(xy[..., 1]), valid=xp.ones((2, 3, 3), bool))

    p = Paths.from_polylines(ON, OFF)
    columns = {"x": p.x + 3000, "y": p.y, "valid": p.valid, "arc_length": p.arc_length, "on_route": p.on_route[:, None]}
    state = Fields(
        timestep=xp.asarray([1, 2]),
        sim_trajectory=tracks([(10, 0), (60, 0), (50, 3)]),
        log_trajectory=tracks([(10, 0), (20, 0), (110, 0)]),
        object_metadata=Fields(is_sdc=xp.asarray([[False, True, False], [False, False, True]])),
        sdc_paths=Fields(**{name: xp.stack([column] * 2) for name, column in columns.items()}),
    )
    np.testing.assert_allclose(values(state), [[0.5, 0.4], [0, 3]], atol=1e-5)
    np.testing.assert_allclose(SimulatorState.from_logged(state).map_xy, [(3060, 0), (3050, 3)])
    with pytest.raises(TypeError, match="object_metadata"):
        both(Fields())
