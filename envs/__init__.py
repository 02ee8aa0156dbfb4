"""The driving simulator, as pure JAX functions and as Gymnasium environments."""

from routegym.envs.drive import DriveEnv, RouteDriveEnv
from routegym.envs.drivers import follow
from routegym.envs.evaluation import Episode, Evaluation, Rate, evaluate
from routegym.envs.observations import View
from routegym.envs.engine.pool import Pool
from routegym.envs.simulator import EnvState, Simulator, TimeStep
from routegym.envs.vector import DriveVectorEnv, RouteDriveVectorEnv

__all__ = [
    "DriveEnv",
    "DriveVectorEnv",
    "EnvState",
    "Episode",
    "Evaluation",
    "Pool",
    "Rate",
    "RouteDriveEnv",
    "RouteDriveVectorEnv",
    "Simulator",
    "TimeStep",
    "View",
    "evaluate",
    "follow",
]
