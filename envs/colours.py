"""The colours of pictures."""

import functools

import numpy as np
from PIL import Image, ImageColor

GRASS, ROAD, MARKING, INK, WHITE = "#e4eadc", "#4d525b", "#868c96", "#1d2127", "#ffffff"
ON_ROUTE, OFF_ROUTE, GOAL = "#3ecf8e", "#ff6b6b", "#ffd43b"
SDC, TRACK, LOG = "#3b9dff", "#a5d0ff", "#d0a2ff"
OTHER, PEDESTRIAN, CYCLIST, OBSTACLE, HIT = "#e9ecef", "#ff922b", "#22e3e3", "#a68a64", "#ff2db4"
TRAIL = "#b4b9c0"  # shows on the road and on the grass
RED, AMBER, GREEN = "#ff1f1f", "#ffb300", "#19e619"

_BLENDS = 5  # from a colour to its background
_LEAST_DIFFERENCE = 8  # Pillow matches colours coarsely, and would take a closer blend for the colour itself


@functools.cache
def palette() -> Image.Image:
    """For GIFs and close-ups: the colours, and the blends at their edges on the road, the bars and the grass."""
    backgrounds = ROAD, INK, GRASS
    paths = MARKING, ON_ROUTE, OFF_ROUTE, GOAL, TRACK, LOG, TRAIL
    bodies = SDC, OTHER, PEDESTRIAN, CYCLIST, OBSTACLE, HIT
    colours = np.array([ImageColor.getrgb(c) for c in (*backgrounds, *paths, *bodies, WHITE, RED, AMBER, GREEN)])
    share = np.linspace(0, 1, _BLENDS)[:, None, None, None]
    blends = (share * colours[: len(backgrounds), None] + (1 - share) * colours).reshape(-1, 3)
    distinct = blends[abs(blends[:, None] - colours).max(axis=-1).min(axis=1) > _LEAST_DIFFERENCE]
    image = Image.new("P", (1, 1))
    image.putpalette(np.unique(np.concat([colours, distinct]).round().astype(np.uint8), axis=0).tobytes())
    return image
