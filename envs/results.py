"""What `evaluate` returns."""

import dataclasses
import json
import os

import numpy as np

from routegym.envs import intervals, pictures, report, trajectories
from routegym.envs.intervals import Estimate, Rate
from routegym.envs.measures import SAFE_TIME_TO_COLLISION_S, Episode
from routegym.envs.trajectories import Trajectory
from routegym.reward import Outcome
from routegym.scenarios import Scenario, ScenarioSet


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """An episode for each of the scenarios, in their order, and the trajectories of those that were recorded."""

    episodes: list[Episode]
    trajectories: list[Trajectory]
    _recorded_scenarios: ScenarioSet  # those of the trajectories

    @property
    def recorded(self) -> list[tuple[Scenario, Trajectory]]:
        """Each trajectory, after its scenario."""
        return list(zip(self._recorded_scenarios, self.trajectories, strict=True))

    @property
    def rates(self) -> dict[Outcome, Rate]:
        """The rate of each ending."""
        counts = np.bincount([episode.outcome for episode in self.episodes], minlength=len(Outcome)).tolist()
        return {outcome: Rate.of(counts[outcome], len(self.episodes)) for outcome in Outcome if outcome}

    @property
    def success_rate(self) -> float:
        return self.rates[Outcome.GOAL].value

    @property
    def driving_score(self) -> float:
        """The mean of the episodes' scores."""
        return self._score.value

    @property
    def _score(self) -> Estimate:
        return intervals.mean_score([episode.driving_score for episode in self.episodes])

    @property
    def overall(self) -> dict[str, Estimate]:
        """Each measure over all episodes: a share of them, a mean or, for the least time to collision, the median."""
        episodes = self.episodes
        soonest = [episode.min_time_to_collision for episode in episodes]
        return {
            "driving_score": self._score,
            "success_rate": Estimate(*self.rates[Outcome.GOAL]),
            "route_progress": intervals.mean_score([episode.route_progress for episode in episodes]),
            "contact": intervals.share([episode.contact for episode in episodes]),
            "red_lights": intervals.share([episode.red_lights > 0 for episode in episodes]),
            "speeding": intervals.mean([episode.speeding for episode in episodes]),
            "min_time_to_collision": intervals.median(soonest),
            "safe_time_to_collision": intervals.share([time > SAFE_TIME_TO_COLLISION_S for time in soonest]),
            "comfortable": intervals.share([episode.comfortable for episode in episodes]),
            "mean_log_distance": intervals.mean([episode.mean_log_distance for episode in episodes]),
            "final_log_distance": intervals.mean([episode.final_log_distance for episode in episodes]),
        }

    def table(self, episodes: bool = True) -> str:
        """The overall measures as text, after a line for each episode unless `episodes` is false."""
        overall = report.overall_table(self.overall)
        return f"{report.episode_table(self.episodes)}\n\n{overall}" if episodes else overall

    def to_json(self) -> str:
        """The episodes, the overall measures and the rates, with `null` for infinity."""
        return json.dumps(report.as_data(self.episodes, self.overall, self.rates))

    def save_trajectories(self, out: str | os.PathLike[str]) -> None:
        """Write the recorded episodes as an `.npz`, which `numpy.load` reads without pickle."""
        trajectories.save(self.trajectories, out)

    def save_picture(self, out: str | os.PathLike[str]) -> None:
        """Draw the recorded episodes as a `.gif`, or the end of the first as a `.png`."""
        if not self.trajectories:
            raise ValueError("no episode was recorded: evaluate was given record=0, or record='failed' and none failed")
        pictures.save(zip(self._recorded_scenarios, self.trajectories, strict=True), out)

    def __repr__(self) -> str:
        rates = sorted(self.rates.items(), key=lambda item: -item[1].value)
        parts = [f"{o.name.lower()} {r.value:.1%} ({r.low:.1%} to {r.high:.1%})" for o, r in rates if r.value]
        score = "driving score {:.3f} ({:.3f} to {:.3f})".format(*self._score)
        return f"{len(self.episodes)} episode{'s' * (len(self.episodes) != 1)}: {', '.join(parts)}; {score}"
