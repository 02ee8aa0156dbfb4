"""How far the road users that have been held up are behind their logs."""

from typing import NamedTuple

from routegym.arrays import Array

NOBODY = -1  # the `user` of an unused place
UNSEEN = -1.0  # the `pace` of a road user that waits for room to come into the scene


class Delays(NamedTuple):
    """The road users that are held up, and then unused places. Each field is (..., places).

    Such a road user keeps to its logged path, so the time of its log that it has come to says where it is.
    """

    user: Array
    lag: Array  # the steps by which it is behind its log
    pace: Array  # the steps of its log that it drives in the next step; above 1 only where its log stands still
