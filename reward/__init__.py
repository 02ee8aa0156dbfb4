"""The route reward as pure functions on NumPy and JAX, with no Gymnasium."""

from routegym.reward.config import RewardConfig, RewardSettings
from routegym.reward.episode import Memory, Result
from routegym.reward.functions import init, restart, step
from routegym.reward.payment import Outcome, RewardTerms, endings, reward_info

__all__ = [
    "Memory",
    "Outcome",
    "Result",
    "RewardConfig",
    "RewardSettings",
    "RewardTerms",
    "endings",
    "init",
    "restart",
    "reward_info",
    "step",
]
