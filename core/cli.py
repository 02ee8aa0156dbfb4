"""The `routegym` command."""

import argparse
import collections
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from routegym import checks, interrupts
from routegym.scenarios import generate, load, write_pack
from routegym.scenarios.builder import EGOS

_GENERATED = 14  # two of each kind
_PACKED_DRIVES = 100
_DRIVES_HELP = f"drives to generate on each file that is only a map (default: {_PACKED_DRIVES})"
_EGO_HELP = "default: each file's own task; recorded: every recorded vehicle that moves 5 m or more"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {_plain(message)}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="routegym", description="Route rewards for driving agents.")
    commands = parser.add_subparsers(required=True, metavar="{rollout,pack}")
    rollout = commands.add_parser("rollout", help="drive each scenario once, and report how it went")
    rollout.add_argument(
        "path", nargs="?", help="a scenario file, a map, a pack or a folder; by default, generated ones"
    )
    rollout.add_argument(
        "--policy",
        choices=("follow", "expert", "log", "random"),
        default="follow",
        help="follow (the default) is a scripted driver; expert steers along the logged drive; log replays it",
    )
    rollout.add_argument("--ego", choices=EGOS, default="default", help=_EGO_HELP)
    rollout.add_argument(
        "--episodes", type=int, metavar="N", help=f"drive the first N (generated, or on each map: {_GENERATED})"
    )
    rollout.add_argument("--seed", type=int, default=0, help="for generated scenarios and the random policy")
    rollout.add_argument("--out", metavar="FILE", help="draw the first episode, as .gif or .png")
    rollout.add_argument("--json", action="store_true", help="print only JSON")
    rollout.set_defaults(run=_rollout)
    pack = commands.add_parser("pack", help="convert scenario files into one pack, on all cores")
    pack.add_argument("paths", nargs="+", metavar="PATH", help="scenario files, maps, packs, or folders of them")
    pack.add_argument("--out", required=True, metavar="PACK", help="the file to write, such as train.pack")
    pack.add_argument("--ego", choices=EGOS, default="default", help=_EGO_HELP)
    pack.add_argument("--drives", type=int, default=_PACKED_DRIVES, metavar="N", help=_DRIVES_HELP)
    pack.add_argument("--seed", type=int, default=0, help="for those drives")
    pack.add_argument("--workers", type=int, default=checks.cores(), help="processes (default: all cores)")
    pack.set_defaults(run=_pack)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. With no `argv`, this process is the command, and Ctrl-C ends it."""
    if argv is None:
        interrupts.exit_on_signals()
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, ImportError) as error:
        print(f"routegym: error: {_plain(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("routegym: interrupted", file=sys.stderr)
        return 130
    return 0


def _plain(text: str) -> str:
    """Text from a file, kept to one line and unable to steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _rollout(arguments: Any) -> None:
    from routegym.envs import drawing, evaluate  # imports JAX, which `pack` and `--help` do without

    if arguments.out is not None:
        drawing.picture_path(arguments.out)
    if arguments.episodes is not None:
        checks.whole_number("--episodes", arguments.episodes, minimum=1)
    seed = checks.whole_number("--seed", arguments.seed)
    count = arguments.episodes or _GENERATED
    if arguments.path is None:
        scenarios = generate(count, seed)
    else:
        scenarios = load(arguments.path, arguments.ego, drives=count, seed=seed)
    result = evaluate(arguments.policy, scenarios[: arguments.episodes], seed=seed) if len(scenarios) else None
    episodes = [
        {
            "scenario": episode.scenario,
            "steps": episode.steps,
            "return": round(episode.reward, 6),
            "route_progress": round(episode.route_progress, 6),
            "outcome": episode.outcome.name.lower(),
        }
        for episode in (result.episodes if result else ())
    ]
    if arguments.json:
        print(json.dumps({"episodes": episodes, "skipped": [item._asdict() for item in scenarios.skipped]}))
    if result is None:
        why = "".join(f" ({len(scenarios.skipped)} skipped; {s}: {reason})" for s, reason in scenarios.skipped[:1])
        raise ValueError(f"{arguments.path}: no scenario to drive{why}")
    if not arguments.json:
        width = max(len("scenario"), *(len(episode.scenario) for episode in result.episodes))
        print(f"{'scenario':{width}}  steps  return  progress  outcome")
        for name, steps, reward, progress, outcome in (row.values() for row in episodes):
            print(f"{_plain(str(name)):{width}}  {steps:5}  {reward:+6.2f}  {progress:8.0%}  {outcome}")
        _print_skipped(scenarios.skipped)
        print(f"\n{result}")
    if arguments.out is not None:
        result.save_picture(arguments.out)


def _print_skipped(skipped: Sequence[tuple[str, str]]) -> None:
    sources = collections.defaultdict(list)
    for source, reason in skipped:
        sources[reason].append(source)
    if skipped:
        print(f"\n{len(skipped)} skipped:")
    for reason, names in sources.items():
        more = f" and {len(names) - 3} more (--json lists all)" if len(names) > 3 else ""
        print(_plain(f"  {reason}: {', '.join(names[:3])}{more}"))


def _pack(arguments: Any) -> None:
    on_maps = {"drives": checks.whole_number("--drives", arguments.drives), "seed": arguments.seed}
    report = write_pack(arguments.paths, arguments.out, arguments.ego, arguments.workers, **on_maps)
    print(_plain(f"packed {report.packed} scenarios into {arguments.out}; skipped {report.skipped.total()}"))
    for reason, count in report.skipped.most_common():
        print(_plain(f"{count:8}  {reason}"))
