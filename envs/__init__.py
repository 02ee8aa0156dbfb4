"""The driving simulator, as pure JAX functions and as Gymnasium environments."""

from routegym.envs import observations
from routegym.envs.context import NearbyEdges, NearbyUsers, StepContext
from routegym.envs.drive import DriveEnv, RouteDriveEnv
from routegym.envs.drivers import follow
from routegym.envs.dynamics import Pose, bicycle
from routegym.envs.engine.pool import Pool
from routegym.envs.evaluation import evaluate
from routegym.envs.intervals import Estimate, Rate
from routegym.envs.measures import Episode
from routegym.envs.observations import View
from routegym.envs.results import Evaluation
from routegym.envs.simulator import Simulator
from routegym.envs.state import EnvState, TimeStep
from routegym.envs.trajectories import Trajectory
from routegym.envs.vector import DriveVectorEnv, RouteDriveVectorEnv

__all__ = [
    "DriveEnv",
    "DriveVectorEnv",
    "EnvState",
    "Episode",
    "Estimate",
    "Evaluation",
    "NearbyEdges",
    "NearbyUsers",
    "Pool",
    "Pose",
    "Rate",
    "RouteDriveEnv",
    "RouteDriveVectorEnv",
    "Simulator",
    "StepContext",
    "TimeStep",
    "Trajectory",
    "View",
    "bicycle",
    "evaluate",
    "follow",
    "observations",
]
