"""What pictures show, found by the colour at places that the geometry gives."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageColor

import routegym
from routegym.envs import colours
from routegym.scenarios import Kind, Lane, Light, Recording, Track, build

CLOSE_UP_PIXELS_PER_M = 11


def standing(kind, x, y, size):
    return Track(kind.name, [0, 20], [(x, y), (x, y)], [0, 0], size=size, is_vehicle=False, kind=kind)


def street(*others, lights=()):
    """The log starts at 10 m/s, and is at x = 10 t - t² / 2 after t seconds, up to 7. The limit is 8 m/s."""
    times = np.arange(141) / 10
    slowing = np.minimum(times, 7)
    xy = np.column_stack([10 * slowing - slowing**2 / 2 + 3 * (times - slowing), 0 * times])
    log = Track("sdc", times, xy, velocity=np.column_stack([10 - slowing, 0 * times]))
    lanes = [Lane([(-50, 0), (150, 0)], speed_limit=8)]
    return build(Recording("street", lanes=lanes, tracks=[log, *others], tasks=[0], lights=lights))[0]


def coast(observation):
    return np.zeros((len(observation), 2))


def places_of(colour, picture, pixels_per_m=CLOSE_UP_PIXELS_PER_M):
    """Where a colour is between the bars and left of the inset, in metres from the picture's middle."""
    pixels = np.asarray(picture.convert("RGB") if isinstance(picture, Image.Image) else picture)
    height, width, _ = pixels.shape
    is_colour = (pixels == ImageColor.getrgb(colour)).all(axis=-1)
    is_colour[:25] = is_colour[-48:] = is_colour[: width // 4, -width // 5 :] = False
    rows, columns = np.nonzero(is_colour)
    return np.column_stack([columns + 0.5 - width / 2, height / 2 - rows - 0.5]) / pixels_per_m


def is_in_the_top_bar(colour, picture):
    bar = np.asarray(picture.convert("RGB"))[:22].astype(int)
    return (abs(bar - ImageColor.getrgb(colour)).max(axis=-1) < 40).any()


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """A car that coasts at 10 m/s into a pedestrian after 4 s, and one that runs a red light and drives on."""
    around = [standing(Kind.PEDESTRIAN, 30, 6, (0.4, 0.4)), standing(Kind.CYCLIST, 50, -6, (1.8, 0.6))]
    crash = street(standing(Kind.PEDESTRIAN, 42, 0.5, (0.4, 0.4)), *around)
    red = street(lights=[Light(0, (40, 0), [(4.5, "red"), (20, "green")])])
    folder = tmp_path_factory.mktemp("failures")
    result = routegym.evaluate(coast, [crash, dataclasses.replace(red, name="red")], failures=folder)
    return result, {path.name: Image.open(path).copy() for path in folder.iterdir()}


def test_a_collision_shows_who_was_hit_the_others_and_the_log(failures):
    picture = failures[1]["00000-street_sdc-collision.png"]
    for colour, xy in ((colours.HIT, (2, 0.5)), (colours.PEDESTRIAN, (-10, 6)), (colours.CYCLIST, (10, -6))):
        places = places_of(colour, picture)
        assert len(places) > 25
        assert places.mean(axis=0) == pytest.approx(xy, abs=0.3)
    log = places_of(colours.LOG, picture)
    outline = log[abs(log[:, 1]) > 0.5, 0]
    assert (outline.min(), outline.max()) == pytest.approx((-8 - 2.25, -8 + 2.25), abs=0.2)
    assert log[:, 0].max() > 25


def test_a_red_light_is_drawn_at_the_step_on_which_it_was_run(failures):
    picture = failures[1]["00001-red-red_light.png"]  # the bumper is 2 m over the line once the centre is at 39.75
    assert places_of(colours.RED, picture)[:, 0].mean() == pytest.approx(0, abs=0.3)
    assert not len(places_of(colours.GREEN, picture))


def test_the_speed_turns_amber_over_the_limit(failures):
    assert is_in_the_top_bar(colours.AMBER, failures[1]["00001-red-red_light.png"])


def test_the_top_bar_names_whoever_was_hit(failures):
    assert is_in_the_top_bar(colours.HIT, failures[1]["00000-street_sdc-collision.png"])
    assert not is_in_the_top_bar(colours.HIT, failures[1]["00001-red-red_light.png"])


def test_a_windscreen_shows_which_way_the_car_faces(failures):
    dark = places_of(colours.INK, failures[1]["00001-red-red_light.png"])
    on_the_car = dark[(abs(dark) < (1.8, 0.5)).all(axis=1)]
    assert len(on_the_car) and (on_the_car[:, 0] > 0.5).all()


def test_a_gif_keeps_the_colours_and_holds_its_last_frame(failures, tmp_path):
    failures[0].save_picture(tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (21, 100)
        gif.seek(20)
        assert gif.info["duration"] == 1000
        assert places_of(colours.PEDESTRIAN, gif, 6).mean(axis=0) == pytest.approx((-10, 6), abs=0.3)


@pytest.mark.slow
def test_every_kind_of_picture_shows_a_follower_where_it_waits_and_not_where_its_log_is(tmp_path):
    def brake(observation):
        return np.tile([-0.5, 0], (len(observation), 1))

    scenario = street(Track("follower", [0, 20], [(-25, 0), (135, 0)], size=(4.5, 1.9)))
    result = routegym.evaluate(brake, scenario, failures=tmp_path)
    result.save_picture(tmp_path / "a.gif")
    (trajectory,) = result.trajectories
    steps = len(trajectory.xy) - 1
    (waits_at,) = scenario.others(steps, trajectory.delays_at(steps)).xy + scenario.origin - trajectory.xy[-1]
    assert -12 < waits_at[0] < -4.5

    env = gym.make("routegym/RouteDrive-v0", scenarios=scenario, render_mode="rgb_array")
    envs = gym.make_vec("routegym/RouteDrive-v0", 1, scenarios=scenario, render_mode="rgb_array")
    env.reset(), envs.reset()
    for action in trajectory.action[1:]:
        env.step(action), envs.step(action[None])
    with Image.open(tmp_path / "a.gif") as gif, Image.open(next(tmp_path.glob("*.png"))) as close_up:
        gif.seek(gif.n_frames - 1)
        for picture, scale in ((env.render(), 6), (envs.render()[0], 6), (gif, 6), (close_up, CLOSE_UP_PIXELS_PER_M)):
            assert places_of(colours.OTHER, picture, scale).mean(axis=0) == pytest.approx(waits_at, abs=0.3)
        assert is_in_the_top_bar(colours.LOG, close_up)  # out of time, so it says how long the log took
