"""The CPU's short cuts work on the installed JAX, and the envs do without any that a release takes away."""

import gzip
import json
import time

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import car, lane, python, scene

from routegym.envs.engine.threads import share_out

STEP_AND_REPORT = """
import json, warnings
import gymnasium as gym, numpy as np, routegym

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        envs = gym.make_vec("routegym/RouteDrive-v0", 5, scenarios=routegym.scenarios.generate(2))
        envs.reset(seed=0)
        reward = envs.step(np.ones((5, 2)))[1]
print(json.dumps([reward.tolist(), [str(w.message) for w in caught if w.category is RuntimeWarning]]))"""


def crowded_road():
    parked = [car([(5 + i % 100, 10 + 3 * (i // 100))] * 30, f"parked {i}", yaw=0) for i in range(200)]
    return scene([lane((0, 0), (200, 0))], car([(10 + i, 0) for i in range(60)]), *parked)


@pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="needs a profiler that lists the kernels run")
@pytest.mark.parametrize(("count", "crowded"), [(1, False), (64, False), (64, True)])
def test_a_step_runs_as_one_kernel(generated, tmp_path, count, crowded):
    arguments = {"scenarios": crowded_road(), "terminate_off_route": False} if crowded else {"scenarios": generated}
    envs = gym.make_vec("routegym/RouteDrive-v0", count, **arguments)
    envs.reset(seed=0)
    with jax.profiler.trace(tmp_path, create_perfetto_trace=True):
        envs.step(np.zeros((count, 2)))
    (trace,) = tmp_path.rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    kernels = [event["name"] for event in events if "hlo_op" in event.get("args", {})]
    assert len(kernels) == 1, kernels


def test_nothing_is_compiled_after_the_first_reset(generated, caplog):
    envs = gym.make_vec("routegym/RouteDrive-v0", 64, scenarios=generated, autoreset_mode="SameStep")
    envs.reset(seed=0)
    with jax.log_compiles():
        ended = sum(envs.step(np.ones((64, 2)))[2].sum() for _ in range(40))
    assert ended
    assert "Compiling" not in caplog.text


def test_shared_work_is_all_done_once_and_an_error_reaches_the_caller():
    done = []

    def work(index):
        time.sleep(0.001)
        done.append(1 / (index - 7))

    with pytest.raises(ZeroDivisionError):
        share_out(work, 20, threads=3)
    assert sorted(done) == sorted(1 / (index - 7) for index in range(20) if index != 7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "missing"),
    [
        ("import jax, sys; jax.devices(); sys.modules['jaxlib.xla_client'] = None", "calling thread"),
        ("import jax, sys; sys.modules['jax.experimental.xla_metadata'] = None", "one kernel"),
        ("from routegym.envs.engine import cpu; cpu._SMALL_CALL.clear()", "one kernel"),
        ("from routegym.envs.engine import cpu; cpu._TUNING['xla_option_that_was_removed'] = True", "tuning"),
    ],
    ids=["no client", "no metadata", "mark ignored", "option refused"],
)
def test_a_missing_short_cut_is_named_once_and_changes_no_result(change, missing, usual_rewards):
    rewards, (warning,) = json.loads(python("-c", change + STEP_AND_REPORT))
    assert missing in warning
    assert rewards == pytest.approx(usual_rewards, abs=1e-6)


@pytest.fixture(scope="module")
def usual_rewards():
    rewards, warnings = json.loads(python("-c", STEP_AND_REPORT))
    assert warnings == []
    return rewards
