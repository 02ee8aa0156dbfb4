"""An evaluation as tables, and as the data of its JSON."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from routegym import checks
from routegym.envs.intervals import Estimate, Rate
from routegym.envs.measures import SAFE_TIME_TO_COLLISION_S, Episode
from routegym.reward import Outcome

_DECIMALS = 6
_SHARE, _AMOUNT = ".1%", ".2f"
_OVERALL_LINES = {
    "driving_score": ("driving score", ".3f"),
    "success_rate": ("reached the goal", _SHARE),
    "route_progress": ("progress, mean", _SHARE),
    "contact": ("touched someone", _SHARE),
    "red_lights": ("ran a red light", _SHARE),
    "speeding": ("speeding, mean (m/s)", _AMOUNT),
    "min_time_to_collision": ("least time to collision, median (s)", _AMOUNT),
    "safe_time_to_collision": (f"time to collision always over {SAFE_TIME_TO_COLLISION_S} s", _SHARE),
    "comfortable": ("comfortable", _SHARE),
    "mean_log_distance": ("mean distance from the log (m)", _AMOUNT),
    "final_log_distance": ("final distance from the log (m)", _AMOUNT),
}


def episode_table(episodes: Sequence[Episode]) -> str:
    """A line for each episode."""
    lines = [
        {
            "scenario": checks.plain(episode.scenario),
            "steps": str(episode.steps),
            "return": f"{episode.reward:+.2f}",
            "progress": f"{episode.route_progress:.0%}",
            "outcome": episode.outcome.name.lower(),
            "score": f"{episode.driving_score:.3f}",
            "contact": "yes" if episode.contact else "no",
            "reds": str(episode.red_lights),
            "speeding": f"{episode.speeding:.2f}",
            "ttc": f"{episode.min_time_to_collision:.2f}",
            "comfort": "yes" if episode.comfortable else "no",
            "log_mean": f"{episode.mean_log_distance:.1f}",
            "log_final": f"{episode.final_log_distance:.1f}",
        }
        for episode in episodes
    ]
    return _aligned(lines, words=("scenario", "outcome"))


def overall_table(overall: Mapping[str, Estimate]) -> str:
    """A line for each measure."""
    lines = []
    for name, (value, low, high) in overall.items():
        label, form = _OVERALL_LINES[name]
        lines.append({"overall": label, "value": f"{value:{form}}", "95% interval": f"{low:{form}} to {high:{form}}"})
    return _aligned(lines, words=("overall", "95% interval"))


def _aligned(lines: list[dict[str, str]], words: tuple[str, ...]) -> str:
    """The lines under their headings. The columns of `words` are set to the left, and the others to the right."""
    lines = [{heading: heading for heading in lines[0]}, *lines]
    widths = {heading: max(len(line[heading]) for line in lines) for heading in lines[0]}
    forms = {heading: f"{'<' if heading in words else '>'}{width}" for heading, width in widths.items()}
    return "\n".join("  ".join(format(line[heading], forms[heading]) for heading in line).rstrip() for line in lines)


def as_data(
    episodes: Sequence[Episode], overall: Mapping[str, Estimate], rates: Mapping[Outcome, Rate]
) -> dict[str, Any]:
    """Dicts and lists that strict JSON can hold."""
    return {
        "episodes": [_fields(episode) for episode in episodes],
        "overall": {name: _fields(estimate) for name, estimate in overall.items()},
        "rates": {outcome.name.lower(): _fields(rate) for outcome, rate in rates.items()},
    }


def _fields(record: Episode | Estimate | Rate) -> dict[str, Any]:
    return {"return" if name == "reward" else name: _strict(value) for name, value in record._asdict().items()}


def _strict(value: Any) -> Any:
    if isinstance(value, Outcome):
        return value.name.lower()
    if isinstance(value, float):
        return round(value, _DECIMALS) if math.isfinite(value) else None
    return value
