"""One picture that shows why an episode of any wrapped env went as it did."""

import os
from typing import Any

import gymnasium as gym
import numpy as np

from routegym import checks
from routegym.reward import Outcome
from routegym.wrappers.trace import OFF_ROUTE, PROGRESS, TERMS

_MARGIN_M = 25.0


def plot_episode(env: gym.Env, out: str | os.PathLike[str] | None = None) -> Any:
    """Draw the present or just-ended episode: its paths, the track driven, and each reward term over time.

    `env` is wrapped in `RouteReward`, or is `RouteDrive-v0`. Returns the Matplotlib figure, and saves it to `out`
    if that is given. Needs the `plot` extra.
    """
    if not isinstance(env, gym.Env) or not env.has_wrapper_attr("trace"):
        raise TypeError("plot_episode takes one env that is wrapped in RouteReward, or RouteDrive-v0")
    trace = env.get_wrapper_attr("trace")
    if trace is None:
        raise gym.error.ResetNeeded("call reset() and drive an episode before plot_episode()")
    state = trace.first_state.map_fields(lambda array, _: np.asarray(array))
    steps = trace.table()
    timesteps, off_route, terms = trace.timesteps, steps[:, OFF_ROUTE], steps[:, TERMS]
    track, goal = trace.track + state.origin, state.log_xy[state.log_valid][-1] + state.origin

    figure = checks.extra("matplotlib.figure", "plot").Figure(figsize=(12, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["map", "terms"], ["map", "distance"]], height_ratios=[2, 1], width_ratios=[3, 2])
    plan = axes["map"]
    for on_route, label, colour in ((False, "off route", "tab:red"), (True, "on route", "tab:green")):
        for i, line in enumerate(state.sdc_paths.polylines(on_route)):
            plan.plot(*(line[:, :2] + state.origin).T, color=colour, lw=3, alpha=0.4, label=None if i else label)
    broken_at_gaps = np.insert(track, trace.gaps, np.nan, axis=0)
    plan.plot(*broken_at_gaps.T, ".-", color="tab:blue", lw=1, ms=3, label="driven")
    plan.plot(*track[0], "o", color="tab:blue", label="start")
    plan.plot(*goal, "*", color="gold", mec="black", ms=16, label="goal")
    plan.plot(*track[-1], "X", color="black", label="end")
    shown = np.concat([track, state.log_xy[state.log_valid] + state.origin])
    low, high = shown.min(axis=0) - _MARGIN_M, shown.max(axis=0) + _MARGIN_M
    plan.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel="x (m)", ylabel="y (m)")
    if high[0] - low[0] < 6 * (high[1] - low[1]):  # a long straight road is stretched, or its lanes would merge
        plan.set_aspect("equal")
    figure.legend(*plan.get_legend_handles_labels(), loc="outside lower left", ncols=6, frameon=False)

    for name, term in zip(trace.term_names, terms.T, strict=True):
        axes["terms"].plot(timesteps, term.cumsum(), label=f"{name} {term.sum():+.2f}")
    axes["terms"].set(ylabel="reward so far")
    axes["terms"].legend()
    axes["distance"].plot(timesteps, off_route, color="tab:red")
    axes["distance"].set(xlabel="step", ylabel="off-route metric (m)", ylim=(-0.2, max(1, 1.1 * off_route.max())))
    total, name = terms.sum(), Outcome(trace.outcome).name
    figure.suptitle(f"{name} after {timesteps[-1]} steps: progress {steps[-1, PROGRESS]:.0%}, return {total:+.2f}")
    if out is not None:
        figure.savefig(out)
    return figure
