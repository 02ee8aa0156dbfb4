"""Finding the `max_episode_steps` that was given to `gymnasium.make`.

`make_vec` passes it to the env, but `make` keeps it for a `TimeLimit` wrapper, which sets `truncated` and leaves
`info["outcome"]` at `RUNNING`. Gymnasium tells the env nothing, and registering a wrapper to mend the outcome would
make `make_vec` refuse the native vector env. So the limit is read from the call of `make` itself.
"""

from types import FrameType

from gymnasium.envs.registration import make

NO_LIMIT = -1  # Gymnasium's way to switch off a registered limit


def limit_of_make(caller: FrameType) -> int | None:
    """The limit that `caller` is about to put around the env that it builds, if it is `gymnasium.make`."""
    if caller.f_code is not make.__code__:
        return None
    given = caller.f_locals.get("max_episode_steps")
    registered = getattr(caller.f_locals.get("env_spec"), "max_episode_steps", None)
    return registered if given is None else given
