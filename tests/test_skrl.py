"""skrl recognises the envs, and drives them as it does Gymnasium's own."""

import functools

import gymnasium as gym
import numpy as np
import pytest

skrl = pytest.importorskip("skrl")
torch = pytest.importorskip("torch")
from skrl.envs.wrappers.torch import wrap_env  # noqa: E402

MAKERS = {
    "single": gym.make,
    "unwrapped": lambda name, **arguments: gym.make(name, **arguments).unwrapped,
    "native": functools.partial(gym.make_vec, num_envs=5),
    "sync": functools.partial(gym.make_vec, num_envs=5, vectorization_mode="sync"),
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("name", ["routegym/Drive-v0", "routegym/RouteDrive-v0"])
def test_wrap_env_passes_on_the_envs_own_results(generated, name, kind):
    plain, inner = (MAKERS[kind](name, scenarios=generated, render_mode="rgb_array") for _ in range(2))
    skrl.config.torch.key = 3
    env = wrap_env(inner, verbose=False)
    assert (env.observation_space.shape, env.action_space.shape) == ((87,), (2,))
    np.testing.assert_array_equal(env.reset()[0].cpu().ravel(), plain.reset(seed=3)[0].ravel())
    actions = np.full(plain.action_space.shape, 0.5, np.float32)
    for _ in range(100):
        results, expected = env.step(torch.tensor(actions).reshape(-1, 2)), plain.step(actions)
        for result, wanted in zip(results[:4], expected[:4], strict=True):
            np.testing.assert_allclose(result.cpu().ravel(), np.ravel(wanted), atol=1e-6)
        if np.any(expected[2]):
            break
    assert results[2].any()
    np.testing.assert_array_equal(env.render(), plain.render())
