"""Telling driving from jumps and leaps, by how long a car's steps have been and what ground they claim."""

from typing import NamedTuple

from routegym.arrays import Array, elementwise
from routegym.projection import MAX_DISTANCE_M

_JUMP_RATIO = 3.0  # no car gets this much faster from one step to the next, once it is under way
_FADING = 0.95  # what each move leaves of an earlier speed
_ANY_STEP_M = 1e30  # a first step has none to be compared with
_FIRST_MOVE_SHARE = 0.25  # of the way: the longest first move of a car that has waited
_LEAP_ALLOWANCE = 0.02  # of the way: what long steps may save at once, as round a sharp corner near the start


class Pace(NamedTuple):
    """How long a car's steps have been. Each field is (...)."""

    last: Array  # of the moves that it drove
    held: Array  # the longest that it has kept up for two moves, fading, so that one outlier is not remembered
    usual: Array  # the longest step that follows from those two
    allowed: Array  # a next step that is longer than this is a jump
    driven: Array  # all that it drove

    @classmethod
    def at_start(cls, way: Array) -> "Pace":
        zero = 0 * abs(way)
        return cls(last=zero, held=zero, usual=_FIRST_MOVE_SHARE * way, allowed=zero + _ANY_STEP_M, driven=zero)

    def after(self, length: Array, jumped: Array, scale: Array) -> "Pace":
        """The pace after one more step. Waiting says nothing about it.

        Jumps in a row raise what is allowed, as the car may simply be fast.
        """
        xp, margin = elementwise(length), MAX_DISTANCE_M * scale
        held = xp.maximum(_FADING * self.held, xp.minimum(self.last, length))
        usual = _JUMP_RATIO * xp.maximum(held, length) + margin
        drove = (length > 0) ^ jumped  # no jump has a length of 0
        if drove is True:  # as on most steps of a single env
            return Pace(length, held, usual, usual, self.driven + length)
        usual = xp.where(drove, usual, self.usual)
        return Pace(
            last=xp.where(drove, length, self.last),
            held=xp.where(drove, held, self.held),
            usual=usual,
            allowed=xp.where(jumped, _JUMP_RATIO * self.allowed + margin, usual),
            driven=self.driven + length * drove,
        )


class Stride(NamedTuple):
    """A step that may not be plain driving. Each field is (...)."""

    length: Array  # 0 for a jump
    usual: Array  # see `Pace`
    sudden: Array  # whether it is longer than that
    jumped: Array
    wide: Array  # whether it is long enough to pass over ground that is off route


class ShortCuts(NamedTuple):
    """The ground that a car has passed without driving it. Each field is (...), a share of the way."""

    gap_begin: Array  # of the stretch that its latest jump passed over
    gap_end: Array
    saved: Array  # by wide steps that were paid, across bends

    def taken_back(self, stride: Stride, frontier: Array, share: Array, way: Array) -> tuple["ShortCuts", Array]:
        """If a step to `share` undoes the latest jump, as after a bad position sample, the share that is open again."""
        one_step = stride.usual / way
        soon = frontier <= self.gap_end + one_step
        back = stride.sudden & soon & (share < self.gap_end) & (share <= self.gap_begin + one_step)
        gap_end = elementwise(share).where(back, self.gap_begin, self.gap_end)
        return ShortCuts(self.gap_begin, gap_end, self.saved), self.gap_end - gap_end

    def after(
        self, stride: Stride, frontier: Array, gained: Array, paid: Array, way: Array, least_share: Array
    ) -> tuple["ShortCuts", Array]:
        """The short cuts after a step that reaches `gained` beyond `frontier`, and whether it has not driven that.

        One wide step across a bend looks like a fast car's round a sharp corner, so they are judged by their sum.
        """
        xp = elementwise(gained)
        jumped = stride.jumped & (gained * way > stride.usual)
        saving = stride.wide * xp.maximum(gained - stride.length / way, 0.0)
        leapt = (saving > 0) & (self.saved + saving > (1 - least_share) * (paid + gained) + _LEAP_ALLOWANCE)
        short_cuts = ShortCuts(
            gap_begin=xp.where(jumped & (frontier > self.gap_end), frontier, self.gap_begin),
            gap_end=xp.where(jumped, frontier + gained, self.gap_end),
            saved=xp.where(leapt, self.saved, self.saved + saving),
        )
        return short_cuts, jumped | leapt
