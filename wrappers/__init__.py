"""The route reward, and the wrappers that give it to any Gymnasium environment."""

from routegym.reward import Outcome, RewardConfig
from routegym.wrappers.observation import RouteObservation
from routegym.wrappers.plotting import plot_episode
from routegym.wrappers.route_reward import RouteReward
from routegym.wrappers.sources.highway import HighwaySource
from routegym.wrappers.sources.sumo import SumoSource
from routegym.wrappers.sources.waypoints import Waypoints
from routegym.wrappers.vector import VectorRouteReward

__all__ = [
    "HighwaySource",
    "Outcome",
    "RewardConfig",
    "RouteObservation",
    "RouteReward",
    "SumoSource",
    "VectorRouteReward",
    "Waypoints",
    "plot_episode",
]
