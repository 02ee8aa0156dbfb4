"""The parts of a step that a user can replace: `observe`, `terms` and `dynamics`."""

import dataclasses
import functools
import keyword
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np

from routegym.envs import observations
from routegym.envs.context import NearbyEdges, NearbyUsers, StepContext
from routegym.envs.dynamics import MAX_SPEED_M_S, Pose, bicycle
from routegym.envs.engine import cpu
from routegym.envs.engine.ragged import in_32_bits
from routegym.reward import RewardTerms
from routegym.scenarios.builder import MAX_LOG_SPEED_M_S
from routegym.scenarios.scenario import STEP_S

Observe: TypeAlias = Callable[[StepContext], jax.Array | Mapping[str, jax.Array]]
Term: TypeAlias = Callable[[StepContext], jax.Array]
Dynamics: TypeAlias = Callable[[Pose, jax.Array], Pose]
TrafficMode: TypeAlias = Literal["reactive", "replay"]
Driver: TypeAlias = Literal["agent", "expert", "log"]

_RULES_KEY = "rules"  # in an observation that is a dict
_TRIAL_ENVS = 7
_LONGEST_STEP_M = 4.5  # of a user's dynamics: a car's length, so that it cannot jump over anyone


class Entry(NamedTuple):
    """One env's part of an array of observations."""

    shape: tuple[int, ...]
    dtype: np.dtype


class _Identity:
    """A function that is equal only to itself, whatever its type makes of `==` and `hash`."""

    def __init__(self, function: Any):
        self.function = function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.function is self.function

    def __hash__(self) -> int:
        return id(self.function)


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    """The functions that are compiled into a step, and what they were found to need."""

    observe: Observe = observations.default
    terms: Mapping[str, Term] = dataclasses.field(default_factory=dict)
    dynamics: Dynamics = bicycle
    rules: bool = False  # whether the rules of the road are observed and enforced
    reacts: bool = True  # whether the traffic does
    driver: Driver = "agent"  # who drives the car: `evaluate` can hand it to the expert, or put it on its log
    observation: Entry | dict[str, Entry] = Entry((observations.OBSERVATION_SIZE,), np.dtype(np.float32))  # noqa: RUF009
    users: int = 0  # the most road users that a function asks for in order
    edges: int = 0  # the most pieces of edge that one asks for
    fit_one_kernel: bool = True

    @classmethod
    def checked(
        cls,
        observe: Observe | None = None,
        terms: Mapping[str, Term] | None = None,
        dynamics: Dynamics | None = None,
        rules: bool = False,
        traffic: TrafficMode = "reactive",
    ) -> "Parts":
        """The parts, once each has been tried. Raises an error that names any that will not do."""
        if not isinstance(traffic, str) or traffic not in get_args(TrafficMode):
            raise ValueError(f"traffic must be 'reactive' or 'replay', not {traffic!r:.80}")
        parts, trial = cls(reacts=traffic == "reactive"), _Trial()
        if observe is not None:
            parts = dataclasses.replace(parts, observe=observe, observation=trial.observation(observe))
        if not isinstance(rules, bool | np.bool_):
            raise ValueError(f"rules must be True or False, not {rules!r:.80}")
        if rules:
            parts = dataclasses.replace(parts, rules=True, observation=_with_rules(parts.observation))
        if not isinstance(terms, Mapping | None):
            raise TypeError(f"terms must be a dict of names and functions, not {terms!r:.80}")
        for name, term in (terms or {}).items():
            trial.term(name, term)
        if dynamics is not None:
            trial.dynamics(dynamics)
        return dataclasses.replace(
            parts,
            terms=dict(terms or {}),
            dynamics=bicycle if dynamics is None else dynamics,
            users=trial.users,
            edges=trial.edges,
            fit_one_kernel=trial.fit_one_kernel,
        )

    @property
    def max_step(self) -> float:
        """The farthest that the car may move in a step."""
        if self.driver == "log":
            return STEP_S * MAX_LOG_SPEED_M_S
        return STEP_S * MAX_SPEED_M_S if self.dynamics is bicycle else _LONGEST_STEP_M

    def observed(self, context: StepContext) -> Any:
        observation: Any = self.observe(context)
        if self.rules and isinstance(observation, Mapping):
            observation = {**observation, _RULES_KEY: observations.rules(context)}
        elif self.rules:
            observation = jnp.concat([observation, observations.rules(context).astype(observation.dtype)], axis=1)
        return in_32_bits(dict(observation) if isinstance(observation, Mapping) else observation)

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        functions = self.observe, self.dynamics, *self.terms.values()
        return *map(_Identity, functions), tuple(self.terms), self.rules, self.reacts, self.driver

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parts) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _with_rules(observation: Entry | dict[str, Entry]) -> Entry | dict[str, Entry]:
    """An observation's shape once `observations.rules` is added to it."""
    if isinstance(observation, dict):
        if _RULES_KEY in observation:
            raise ValueError(f"rules=True adds the key {_RULES_KEY!r} to the observation, and observe already has it")
        return dict(sorted({**observation, _RULES_KEY: Entry((observations.RULE_FEATURES,), np.dtype("f4"))}.items()))
    if len(observation.shape) != 1 or not jnp.issubdtype(observation.dtype, jnp.floating):
        raise ValueError(
            f"rules=True appends to the observation, so observe must return one row of floats for each env, or a "
            f"dict; it returned {observation.dtype} of shape {observation.shape}"
        )
    return observation._replace(shape=(observation.shape[0] + observations.RULE_FEATURES,))


class _Trial:
    """Traces functions on a context of zeros, and notes what they ask of it."""

    def __init__(self) -> None:
        self.users, self.edges, self.fit_one_kernel = 0, 0, True

    def observation(self, observe: Observe) -> Entry | dict[str, Entry]:
        label = _label("observe", observe)

        def as_arrays() -> Any:
            result = observe(self._context())
            is_dict = isinstance(result, Mapping) and len(result) > 0 and all(isinstance(key, str) for key in result)
            arrays = dict(result) if isinstance(result, Mapping) and is_dict else {None: result}
            for key, array in arrays.items():
                if not isinstance(array, jax.Array | np.ndarray) or array.shape[:1] != (_TRIAL_ENVS,) or not array.size:
                    wanted = "an array, or a dict of named arrays, with the envs on the first axis"
                    raise _WrongResult(f"{label} must return {wanted}{_returned(array, key)}")
            return in_32_bits(arrays if is_dict else result)

        shapes = self._trace(label, as_arrays)
        if isinstance(shapes, dict):
            return {key: Entry(array.shape[1:], array.dtype) for key, array in shapes.items()}
        return Entry(shapes.shape[1:], shapes.dtype)

    def term(self, name: str, term: Term) -> None:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name[0] == "_":
            raise ValueError(f"a term's name must be one that a field can have, such as 'comfort', not {name!r}")
        if name in RewardTerms._fields:
            raise ValueError(f"terms cannot be named {name!r}: the reward has a term of that name")
        label = _label(f"terms[{name!r}]", term)
        self._trace(label, lambda: _one_each(label, "one number for each env", term(self._context())))

    def dynamics(self, dynamics: Dynamics) -> None:
        label, wanted = _label("dynamics", dynamics), "a Pose with one number for each env in each field"

        def moved() -> Any:
            context = self._context()
            pose = dynamics(context.pose, context.action)
            if not isinstance(pose, tuple) or len(pose) != len(Pose._fields):
                raise _WrongResult(f"{label} must return {wanted}{_returned(pose)}")
            return [_one_each(label, wanted, field, name) for name, field in zip(Pose._fields, pose, strict=True)]

        self._trace(label, moved)

    def _trace(self, label: str, function: Callable[[], Any]) -> Any:
        try:
            program, shapes = jax.make_jaxpr(function, return_shape=True)()
        except _WrongResult as error:
            raise ValueError(str(error)) from None
        except jax.errors.JAXTypeError as error:
            advice = "use jax.numpy and jnp.where on its arrays, not NumPy, float() or if"
            raise TypeError(f"{label} cannot be traced by JAX: {advice} ({type(error).__name__})") from error
        except Exception as error:
            raise ValueError(f"{label} failed when it was traced: {type(error).__name__}: {error}") from error
        self.fit_one_kernel &= cpu.fits_one_kernel(program.jaxpr)
        return shapes

    def _context(self) -> StepContext:
        number, pair = _zeros(), _zeros(2)
        pose = Pose(number, number, number, number)
        return StepContext(
            pose=pose,
            previous_pose=pose,
            action=pair,
            size=pair,
            timestep=_zeros(dtype=jnp.int32),
            route_progress=number,
            distance_to_goal=number,
            room=pair,
            contact=_zeros(dtype=bool),
            outcome=_zeros(dtype=jnp.int32),
            _surroundings=self,
            _rules=_TrialRules(number, number, _zeros(dtype=jnp.int32), _zeros(dtype=bool)),
        )

    def road_users(self, k: int, ordered: bool) -> NearbyUsers:
        self.users = max(self.users, k if ordered else 0)
        pairs, whole = _zeros(k, 2), _zeros(k, dtype=jnp.int32)
        return NearbyUsers(pairs, _zeros(k), pairs, pairs, pairs, whole, whole, _zeros(k, dtype=bool))

    def road_edges(self, k: int, ordered: bool) -> NearbyEdges:
        self.edges = max(self.edges, k)
        return NearbyEdges(_zeros(k, 2), _zeros(k, 2), _zeros(k, 2), _zeros(k, dtype=bool))

    def route_ahead(self, distances: jax.Array) -> jax.Array:
        return _zeros(1, 2) + distances[..., None]


class _TrialRules(NamedTuple):
    speed_limit: jax.Array
    stop_line_distance: jax.Array
    light: jax.Array
    ran_red_light: jax.Array


class _WrongResult(Exception):
    pass


def _zeros(*shape: int, dtype: Any = jnp.float32) -> jax.Array:
    return jnp.zeros((_TRIAL_ENVS, *shape), dtype)


def _label(argument: str, function: Any) -> str:
    if not callable(function):
        raise TypeError(f"{argument} must be a function, not {function!r:.80}")
    inner = function.func if isinstance(function, functools.partial) else function
    return f"{argument} ({getattr(inner, '__name__', type(inner).__name__)})"


def _one_each(label: str, wanted: str, result: Any, name: str | None = None) -> Any:
    if not isinstance(result, jax.Array | np.ndarray) or result.shape != (_TRIAL_ENVS,):
        raise _WrongResult(f"{label} must return {wanted}{_returned(result, name)}")
    return result


def _returned(result: Any, name: str | None = None) -> str:
    what = f"shape {result.shape}" if hasattr(result, "shape") else f"a {type(result).__name__}"
    return f"; for {_TRIAL_ENVS} envs, it returned {what}" + (f" as {name!r}" if name else "")
