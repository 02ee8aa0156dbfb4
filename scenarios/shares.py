"""Choosing whole groups that make up a given share of a set."""

import numpy as np


def nearest_share(sizes: np.ndarray, share: float) -> list[int]:
    """The indices of some groups, not none and not all, whose sizes add up to as near `share` of the whole as any do.

    Of the choices that come as near, it is one from the fewest leading groups, so shuffling `sizes` varies it.
    """
    whole = int(sizes.sum())
    totals = np.arange(1, whole)
    best_first = totals[abs(totals - share * whole).argsort(kind="stable")]

    # A subset sum: `last_group[total]` is the group with which that total could first be made.
    possible = np.arange(whole + 1) == 0
    last_group = np.zeros(whole + 1, int)
    so_far = 0
    for group, size in enumerate(sizes.tolist()):
        new = size + np.flatnonzero(possible[: so_far + 1] > possible[size : size + so_far + 1])
        possible[new] = True
        last_group[new] = group
        so_far += size
        if possible[best_first[0]]:
            break

    chosen = []
    total = best_first[possible[best_first].argmax()]
    while total:
        chosen.append(int(last_group[total]))
        total -= sizes[chosen[-1]]
    return chosen
