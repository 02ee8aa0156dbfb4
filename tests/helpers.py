"""Shapes, a scripted env, and hand-made scenes that several test files use."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import shapely

from routegym.scenarios import ScenarioSet
from routegym.scenarios.builder import scenarios_of
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording, Track
from routegym.wrappers import Outcome, RouteReward, Waypoints

ROOT = Path(__file__).resolve().parents[1]


def python(*arguments, cwd=None, timeout=240):
    """Run Python in a new process, and return what it prints."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=timeout
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def length(line):
    return np.linalg.norm(np.diff(line, axis=0), axis=1).sum()


def along(line, step):
    """Points every `step` metres of a polyline, and its end."""
    line = np.asarray(line, float)
    arc = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(line, axis=0), axis=1))])
    at = np.append(np.arange(0, arc[-1] - 1e-9, step), arc[-1])
    return np.column_stack([np.interp(at, arc, line[:, 0]), np.interp(at, arc, line[:, 1])])


def circle(radius, turns=1.0, count=400):
    angle = np.linspace(0, 2 * np.pi * turns, count)
    return radius * np.column_stack([np.cos(angle), np.sin(angle)])


def eight(size):
    t = np.linspace(0, 2 * np.pi, 600)
    return size * np.column_stack([np.sin(t), np.sin(t) * np.cos(t)])


def box(xy, yaw, size):
    corners = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * size / 2
    return shapely.Polygon(corners @ [[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]] + xy)


class Puppet(gym.Env):
    """A car that is wherever the action puts it."""

    observation_space = action_space = gym.spaces.Box(-1e7, 1e7, (2,), np.float64)

    def __init__(self, start=(0, 0), ends_at=None, limit=None):
        self.start, self.ends_at, self.limit = start, ends_at, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.xy, self.steps = np.array(self.start, float), 0
        return self.xy.copy(), {"own": 0}

    def step(self, action):
        self.xy, self.steps = np.array(action, float), self.steps + 1
        return self.xy.copy(), 7.0, self.steps == self.ends_at, self.steps == self.limit, {"own": self.steps}


def where(env):
    return env.unwrapped.xy


class Run:
    """An episode under `RouteReward` in which the car goes through `track`, until it ends or the track does."""

    def __init__(self, route, track, off_route=(), env=None, source=None, **settings):
        source = Waypoints(route, where, off_route, **source or {})
        self.env = RouteReward(Puppet(track[0], **env or {}), source, **settings)
        self.env.reset()
        self.rewards, self.infos = [], []
        for xy in track[1:]:
            _, reward, self.terminated, self.truncated, info = self.env.step(xy)
            self.rewards.append(reward)
            self.infos.append(info)
            if self.terminated or self.truncated:
                break
        self.total, self.outcome, self.progress = sum(self.rewards), Outcome(info["outcome"]), info["route_progress"]
        self.paid = np.array([info["reward_terms"]["progress"] for info in self.infos])


def lane(*points, successors=(), width=3.5):
    return Lane(np.array(points, float), width / 2, successors)


def car(points, name="car", start=0.0, size=(4.5, 1.9), yaw=np.nan):
    """A road user at one of `points` every 0.1 s."""
    xy = np.array(points, float)
    return Track(
        name, start + 0.1 * np.arange(len(xy)), xy, np.full(len(xy), yaw), np.full(xy.shape, np.nan), size, True
    )


def scene(lanes, *tracks):
    """The scenario of driving the first track."""
    return ScenarioSet(scenarios_of(Recording("made", "made", lanes, tracks, [0]), "default"))


def commonroad_xml(cars=1):
    """A two-lane road, a planning problem, and cars that drive along it at 10 m/s."""

    def point(x, y):
        return f"<point><x>{x}</x><y>{y}</y></point>"

    def state(tag, x, y, step):
        values = (("orientation", 0.0), ("time", step), ("velocity", 10.0))
        exact = "".join(f"<{name}><exact>{value}</exact></{name}>" for name, value in values)
        return f"<{tag}><position>{point(x, y)}</position>{exact}</{tag}>\n"

    text = '<?xml version="1.0" encoding="UTF-8"?>\n'
    text += '<commonRoad commonRoadVersion="2020a" benchmarkID="ZAM_Straße-1_1_T-1" timeStepSize="0.1">\n'
    for i in (0, 1):
        left, right = (point(0.0, y) + point(150.0, y) for y in (3.5 * i + 3.5, 3.5 * i))
        text += f'<lanelet id="{i + 1}"><leftBound>{left}</leftBound><rightBound>{right}</rightBound></lanelet>\n'
    for i in range(cars):
        x, shape = 20.0 + 10 * i, "<rectangle><length>4.0</length><width>1.8</width></rectangle>"
        states = "".join(state("state", x + step, 5.25, step) for step in range(1, 31))
        text += f'<dynamicObstacle id="{10 + i}"><type>car</type><shape>{shape}</shape>\n'
        text += f"{state('initialState', x, 5.25, 0)}<trajectory>{states}</trajectory></dynamicObstacle>\n"
    goal = "<circle><radius>2.0</radius><center><x>70.0</x><y>1.75</y></center></circle>"
    text += f'<planningProblem id="9">{state("initialState", 10.0, 1.75, 0)}<goalState><position>{goal}</position>'
    text += "<time><intervalStart>0</intervalStart><intervalEnd>80</intervalEnd></time>"
    return text + "</goalState></planningProblem>\n</commonRoad>\n"
