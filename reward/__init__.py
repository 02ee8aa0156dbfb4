"""The route reward as pure functions, with no Gymnasium."""

from routegym.reward.payment import Outcome, RewardConfig, RewardTerms, endings, reward_info

__all__ = ["Outcome", "RewardConfig", "RewardTerms", "endings", "reward_info"]
