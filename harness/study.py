"""Run or resume studies, print each table and write each report."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from harness.cli import (
    add_data_flag,
    add_json_flag,
    add_out_flag,
    add_store_flag,
    only_json,
    print_json,
    run_command,
    run_program,
)
from harness.errors import InputError
from harness.options import CHECKPOINT_MINUTES, DETACHED_SINCE, DISK_BUDGET_GB, Budget, Options

if TYPE_CHECKING:
    from harness.spec.study import Study

Number = TypeVar("Number", int, float)


class _Findings(Protocol):
    """What running, checking or verifying gives for one study."""

    @property
    def exit_code(self) -> int: ...

    def as_json(self) -> dict[str, Any]: ...


def _at_least(least: Number) -> Callable[[str], Number]:
    """An argparse type for a number with a lower bound. The number has the same type as the bound."""

    def number(text: str) -> Number:
        value = type(least)(text)
        if not value >= least:  # Unlike `<`, this also refuses NaN.
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m harness.study", description=__doc__)
    parser.add_argument(
        "studies",
        nargs="+",
        metavar="STUDY",
        help="a file, a folder, or a packaged one: ablations/encoding.yaml",
    )
    add_run_flags(parser)
    return parser


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how studies run. `harness.gate` takes them too."""
    add = parser.add_argument
    add(
        "--profile",
        metavar="NAME",
        help="full, quick, demo, smoke, auto or a profile file (default: the study's)",
    )
    add_data_flag(parser)
    add_store_flag(parser)
    add_out_flag(parser)
    add(
        "--seeds",
        type=_at_least(1),
        metavar="N",
        help="seeds for each arm; raising it trains only the new ones",
    )
    add("--max-seeds", type=int, metavar="N", help="add seeds to the open comparisons, up to this many")
    add("--margin", type=float, metavar="X", help="a smaller difference in the score counts as none")
    add(
        "--budget",
        metavar="TIME",
        help="end with a table after this long, such as 30m; the next command goes on",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change the recipe or the study; repeatable",
    )
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode(
        "--dry-run",
        action="store_true",
        help="show what would be trained, its disk, and its time as measured here",
    )
    add_mode(
        "--check",
        action="store_true",
        help="run only the first trial, and show the settings that it took and where each metric came from",
    )
    add_mode(
        "--verify",
        action="store_true",
        help="train one finished trial of each arm again, and say whether its score came back",
    )
    add_mode("--prefetch", action="store_true", help="only download and tokenise, for offline nodes")
    add("--retrain", action="store_true", help="discard these studies' results and train them again")
    add(
        "--accept-changes",
        action="store_true",
        help="keep your code's results after an edit that you know cannot change them",
    )
    add(
        "--workers",
        type=_at_least(1),
        metavar="N",
        help="trials at once (default: one per GPU, or per core; 8 with --slurm)",
    )
    add(
        "--threads",
        type=_at_least(1),
        metavar="N",
        help="threads for each worker (default: its share of the cores)",
    )
    add_place = parser.add_mutually_exclusive_group().add_argument
    add_place("--ray", metavar="ADDRESS", help="train on this Ray cluster")
    add_place(
        "--slurm",
        metavar="OPTIONS",
        help='make each trial a Slurm job with these sbatch options, such as "--gres=gpu:1 --time=2:00:00"',
    )
    add(
        "--detach",
        action="store_true",
        help="with --slurm, make the driver a small job too, and return at once",
    )
    add(
        "--slurm-driver",
        metavar="OPTIONS",
        help="with --detach, the driver's sbatch options (default: one core, where and as long as the trials)",
    )
    add(
        "--optuna",
        metavar="URL",
        help="Optuna's database (default: $HARNESS_OPTUNA_URL, then the store's own)",
    )
    add(
        "--disk-budget",
        type=_at_least(0.0),
        default=DISK_BUDGET_GB,
        metavar="GB",
        help="space for finished trials' weights and branch points (default: %(default)g)",
    )
    add(
        "--checkpoint-minutes",
        type=_at_least(0.0),
        default=CHECKPOINT_MINUTES,
        metavar="M",
        help="how often to save within an epoch (default: %(default)g)",
    )
    add("--no-cuda-graphs", action="store_true", help="on a GPU, launch each step's kernels one by one")
    add("--no-figures", action="store_true", help="write reports without figures, which is quicker")
    add_json_flag(parser)


def parse_arguments(parser: argparse.ArgumentParser, argv: list[str] | None) -> argparse.Namespace:
    """Parse a command line that has the run flags. The result's `argv` holds the words, for `--detach`."""
    words: list[str] = []
    for word in sys.argv[1:] if argv is None else argv:
        # argparse would take a lone option of sbatch, as in `--slurm --gres=gpu:1`, for one of the command's own.
        if words and words[-1] in ("--slurm", "--slurm-driver"):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return parser.parse_args(words, argparse.Namespace(argv=words))


def _decision_flags(arguments: argparse.Namespace) -> dict[str, float]:
    """The values of `--max-seeds` and `--margin` by flag, for each of the two that was given."""
    values = {"--max-seeds": arguments.max_seeds, "--margin": arguments.margin}
    return {flag: value for flag, value in values.items() if value is not None}


def load_studies(arguments: argparse.Namespace) -> list["Study"]:
    """Load and check the named studies, with the changes that the flags make."""
    from harness.spec.document import Key
    from harness.spec.overrides import parse_assignments
    from harness.spec.study import find_studies, load_study_file

    assignments = list(arguments.set)
    if arguments.seeds:
        assignments.append(f"seeds={arguments.seeds}")
    overrides = parse_assignments(assignments)
    study_keys: dict[str, object] = {}
    for flag, value in _decision_flags(arguments).items():
        name = flag.removeprefix("--").replace("-", "_")
        study_keys[Key.at(name, flag, Path.cwd())] = value
    return [load_study_file(path, overrides, study_keys) for path in find_studies(arguments.studies)]


def _flags_to_repeat(arguments: argparse.Namespace) -> tuple[str, ...]:
    """The given flags that change a study's settings, as the words of a command line."""
    words = []
    for assignment in arguments.set:
        words += ["--set", assignment]
    for flag, value in _decision_flags(arguments).items():
        words += [flag, str(value)]
    if arguments.seeds:
        words += ["--seeds", str(arguments.seeds)]
    return tuple(words)


def _cluster_flags(arguments: argparse.Namespace) -> tuple[str, ...]:
    """The given flags that put the trials on Slurm, as the words of a command line."""
    if arguments.slurm is None:
        return ()
    words = ["--slurm", arguments.slurm]
    if arguments.workers:
        words += ["--workers", str(arguments.workers)]
    if arguments.detach:
        words.append("--detach")
    if arguments.slurm_driver is not None:
        words += ["--slurm-driver", arguments.slurm_driver]
    return tuple(words)


def _check_slurm_flags(arguments: argparse.Namespace) -> None:
    if arguments.detach and arguments.slurm is None:
        raise InputError('--detach makes the driver a Slurm job. Add --slurm "OPTIONS", which may be empty.')
    if arguments.slurm_driver is not None and not arguments.detach:
        raise InputError("--slurm-driver gives the options of a detached driver. Add --detach.")
    if arguments.detach and arguments.json:
        raise InputError("--json prints a table, and --detach returns before there is one. Leave one out.")


def submits_driver(
    main: str, studies: Sequence[str], options: Options, arguments: argparse.Namespace
) -> bool:
    """With `--detach`, submit the command as a Slurm job. Returns True if a job was submitted to do the work.

    Args:
        main: The command's function, as `module:function`.
        studies: The names of the command's studies.
        options: What `options_of` gave.
        arguments: What `parse_arguments` gave.
    """
    if not arguments.detach or options.is_detached:
        return False
    from harness.driver.slurm.detach import detach

    print(detach(main, arguments.argv, studies, options, arguments.slurm_driver))
    return True


def options_of(arguments: argparse.Namespace) -> Options:
    """The options that the flags give. Any budget starts now."""
    if arguments.json and (arguments.dry_run or arguments.prefetch):
        raise InputError(
            "--json prints a study's table, and --dry-run and --prefetch make none. Leave one out."
        )
    if arguments.verify and arguments.retrain:
        raise InputError("--verify tests the stored results, and --retrain discards them. Leave one out.")
    _check_slurm_flags(arguments)
    began, detached_since = time.monotonic(), os.environ.pop(DETACHED_SINCE, None)
    if detached_since:
        began -= time.time() - float(detached_since)
    return Options(
        budget=Budget.starting(arguments.budget, began),
        profile=arguments.profile,
        data=arguments.data,
        store=arguments.store,
        out=arguments.out,
        workers=arguments.workers,
        threads=arguments.threads,
        ray=arguments.ray,
        slurm=arguments.slurm,
        is_detached=bool(detached_since),
        optuna=arguments.optuna,
        retrain=arguments.retrain,
        accept_changes=arguments.accept_changes,
        dry_run=arguments.dry_run or arguments.prefetch or arguments.verify,
        figures=not arguments.no_figures,
        disk_budget_gb=arguments.disk_budget,
        checkpoint_minutes=arguments.checkpoint_minutes,
        cuda_graphs=not arguments.no_cuda_graphs,
        flags=_flags_to_repeat(arguments),
        cluster_flags=_cluster_flags(arguments),
    )


def run_as_asked(studies: list["Study"], options: Options, arguments: argparse.Namespace) -> int:
    """Run, check, verify, prefetch or only plan the studies, as the flags in `arguments` say. Returns the exit code."""
    # These imports are slow. They come last, so that a mistake in a study file is reported at once.
    from harness.driver.progress import plain_console
    from harness.driver.run import prefetch, run_studies

    if arguments.dry_run:
        from harness.driver.dry_run import dry_run

        dry_run(studies, options, plain_console())
        return 0
    if arguments.prefetch:
        prefetch(studies, options, plain_console())
        return 0
    run: Callable[..., Sequence[_Findings]] = run_studies
    if arguments.check:
        from harness.driver.check import check_studies

        run = check_studies
    if arguments.verify:
        from harness.driver.verify import verify_studies

        run = verify_studies
    with only_json(arguments.json):
        ended = run(studies, options, plain_console())
    if arguments.json:
        print_json([study.as_json() for study in ended])
    return max(study.exit_code for study in ended)


def _run(arguments: argparse.Namespace) -> int:
    options = options_of(arguments)
    studies = load_studies(arguments)
    if submits_driver("harness.study:main", [study.name for study in studies], options, arguments):
        return 0
    return run_as_asked(studies, options, arguments)


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(_parser(), argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(run_program(main))
