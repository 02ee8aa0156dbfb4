"""The `routegym` command."""

import argparse
import collections
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from routegym import checks, interrupts
from routegym.scenarios import ScenarioSet, generate, load, write_pack
from routegym.scenarios.builder import EGOS
from routegym.scenarios.scenario import Skipped

_GENERATED = 14  # two of each kind
_PACKED_DRIVES = 100
_DRIVES_HELP = f"drives to generate on each file that is only a map (default: {_PACKED_DRIVES})"
_EGO_HELP = "default: each file's own task; recorded: every recorded vehicle that moves 5 m or more"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {checks.plain(message)}\n")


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
    rollout.add_argument("--rules", action="store_true", help="observe and enforce speed limits and red lights")
    rollout.add_argument(
        "--traffic",
        choices=("reactive", "replay"),
        default="reactive",
        help="reactive (the default) brakes for the car; replay keeps to its logs",
    )
    rollout.add_argument("--out", metavar="FILE", help="draw the first episode, as .gif or .png")
    rollout.add_argument("--failures", metavar="FOLDER", help="draw each failed episode there")
    rollout.add_argument("--trajectories", metavar="FILE", help="save every step of every episode, as .npz")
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
        print(f"routegym: error: {checks.plain(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("routegym: interrupted", file=sys.stderr)
        return 130
    return 0


def _rollout(arguments: Any) -> None:
    from routegym.envs import evaluate, outputs, pictures, report  # imports JAX, which `pack` and `--help` do without

    if arguments.out is not None:
        outputs.picture_path(arguments.out)
    if arguments.trajectories is not None:
        outputs.trajectories_path(arguments.trajectories)
    scenarios = _scenarios_to_drive(arguments)
    if not len(scenarios):
        if arguments.json:
            _print_json(report.as_data([], {}, {}), scenarios.skipped)
        why = "".join(f" ({len(scenarios.skipped)} skipped; {s}: {reason})" for s, reason in scenarios.skipped[:1])
        raise ValueError(f"{arguments.path}: no scenario to drive{why}")

    result = evaluate(
        arguments.policy,
        scenarios[: arguments.episodes],
        seed=arguments.seed,
        record=1 if arguments.trajectories is None else "all",
        failures=arguments.failures,
        rules=arguments.rules,
        traffic=arguments.traffic,
    )
    # The files come first, so that they are written even if nobody reads all that is printed.
    if arguments.trajectories is not None:
        result.save_trajectories(arguments.trajectories)
    if arguments.out is not None:
        pictures.save([(scenarios[0], result.trajectories[0])], arguments.out)
    if arguments.json:
        _print_json(report.as_data(result.episodes, result.overall, result.rates), scenarios.skipped)
        return
    print(result.table())
    _print_skipped(scenarios.skipped)
    print(f"\n{result}")


def _scenarios_to_drive(arguments: Any) -> ScenarioSet:
    if arguments.episodes is not None:
        checks.whole_number("--episodes", arguments.episodes, minimum=1)
    seed, count = checks.whole_number("--seed", arguments.seed), arguments.episodes or _GENERATED
    if arguments.path is None:
        return generate(count, seed)
    return load(arguments.path, arguments.ego, drives=count, seed=seed)


def _print_json(data: dict[str, Any], skipped: Sequence[Skipped]) -> None:
    print(json.dumps(data | {"skipped": [item._asdict() for item in skipped]}))


def _print_skipped(skipped: Sequence[tuple[str, str]]) -> None:
    sources = collections.defaultdict(list)
    for source, reason in skipped:
        sources[reason].append(source)
    if skipped:
        print(f"\n{len(skipped)} skipped:")
    for reason, names in sources.items():
        more = f" and {len(names) - 3} more (--json lists all)" if len(names) > 3 else ""
        print(checks.plain(f"  {reason}: {', '.join(names[:3])}{more}"))


def _pack(arguments: Any) -> None:
    on_maps = {"drives": checks.whole_number("--drives", arguments.drives), "seed": arguments.seed}
    report = write_pack(arguments.paths, arguments.out, arguments.ego, arguments.workers, **on_maps)
    print(checks.plain(f"packed {report.packed} scenarios into {arguments.out}; skipped {report.skipped.total()}"))
    for reason, count in report.skipped.most_common():
        print(checks.plain(f"{count:8}  {reason}"))
