"""The bars above and below a picture: how the episode stands, and a legend."""

import functools
import math
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from routegym import checks
from routegym.envs import colours
from routegym.envs.moment import Moment
from routegym.reward import Outcome
from routegym.scenarios.scenario import STEP_S

BAR = 24  # pixels high
_PAD, _GAP = 8, 16  # pixels at a bar's ends, and between its entries
_TEXT_TOP = 4
_LEGEND = {
    "car": colours.SDC,
    "log": colours.LOG,
    "traffic": colours.OTHER,
    "pedestrian": colours.PEDESTRIAN,
    "cyclist": colours.CYCLIST,
    "hit": colours.HIT,
    "on route": colours.ON_ROUTE,
    "off route": colours.OFF_ROUTE,
    "goal": colours.GOAL,
}
_NAME_LENGTH = 48  # characters, from the end, where names differ
_SPEEDING_M_S = 0.05  # less than this over the limit would not show in the figures


class Remark(NamedTuple):
    """Words that follow the ending."""

    text: str
    colour: str


def add_captions(image: Image.Image, name: str, now: Moment, speed_limit: float, remark: Remark | None) -> None:
    """Draw the bars and the scenario's name."""
    pen, (width, height) = ImageDraw.Draw(image), image.size
    pen.rectangle((0, 0, width, BAR), colours.INK)
    pen.rectangle((0, BAR - 2, width * max(now.progress, 0), BAR), colours.ON_ROUTE)
    x = _PAD
    for text, colour in _status(now, speed_limit, remark):
        for word in text.split():
            x += _write(image, x, _TEXT_TOP, word + " ", colour)
        x += _GAP // 2

    image.paste(_legend(width), (0, height - BAR))
    label, top = " ".join(checks.plain(name).split())[-_NAME_LENGTH:], height - 2 * BAR + _TEXT_TOP
    pen.rectangle((0, top, _lettering(label).width + 2 * _PAD, height - BAR), colours.INK)
    _write(image, _PAD, top + _TEXT_TOP, label, colours.OTHER)


def _status(now: Moment, speed_limit: float, remark: Remark | None) -> list[tuple[str, str]]:
    """Pieces of text, and their colours."""
    speed = f"{now.speed:.1f} m/s" + (f", limit {speed_limit:.1f}" if math.isfinite(speed_limit) else "")
    speeds = abs(now.speed) > speed_limit + _SPEEDING_M_S
    entries = [(f"{now.timestep * STEP_S:.1f} s", colours.WHITE), (speed, colours.AMBER if speeds else colours.WHITE)]
    if now.reward is not None:
        entries += [(f"progress {now.progress:.0%}", colours.WHITE), (f"reward {now.reward:+.2f}", colours.WHITE)]
    ending = Outcome(now.outcome).name.replace("_", " ")
    if now.outcome:
        entries.append((ending, colours.ON_ROUTE if now.outcome == Outcome.GOAL else colours.OFF_ROUTE))
    if remark is not None:
        entries.append(remark)
    if now.ran_red_light and now.outcome != Outcome.RED_LIGHT:
        entries.append(("ran a red light", colours.OFF_ROUTE))
    return entries


@functools.cache
def _legend(width: int) -> Image.Image:
    image, x = Image.new("RGB", (width, BAR), colours.INK), _PAD
    for label, colour in _LEGEND.items():
        image.paste(colour, (x, BAR // 2 - 3, x + 12, BAR // 2 + 4))
        x += _GAP + _write(image, x + _GAP, _TEXT_TOP, label, colours.WHITE) + _PAD + 2
    return image


def _write(image: Image.Image, x: int, y: int, text: str, colour: str) -> int:
    """Returns the text's width."""
    mask = _lettering(text)
    image.paste(colour, (x, y), mask)
    return mask.width


@functools.lru_cache(maxsize=2048)
def _lettering(text: str) -> Image.Image:
    """A mask of the text. Setting type is slow, and the same words come in frame after frame."""
    mask = Image.new("L", (math.ceil(_font().getlength(text)), BAR - 2 * _TEXT_TOP + 1))
    ImageDraw.Draw(mask).text((0, 0), text, 255, _font())
    return mask


@functools.cache
def _font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(13)
