"""One table of arms from different studies: python -m analysis.compare STUDY:ARM..."""

import argparse
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from analysis.sources.store import find_one
from analysis.table_file import add_table_flag, read_table_file, refuse_mistakes
from harness.cli import add_out_flag, add_store_flag, run_command
from harness.errors import InputError, suggest
from harness.wording import first_few

if TYPE_CHECKING:
    from harness.records import Aggregate, ArmInfo, Manifest, StudyRecord, TrialRecord

PROGRAM = "python -m analysis.compare"
BEST = "best"


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM, description="Compare arms of different studies, from the store."
    )
    parser.add_argument(
        "arms",
        nargs="+",
        metavar="STUDY:ARM",
        help="the first is the baseline; STUDY:best is a search's winner",
    )
    parser.add_argument("--profile", metavar="NAME", help="take each study's latest run with this profile")
    add_table_flag(parser)
    add_store_flag(parser)
    add_out_flag(parser)
    return parser


def _named_arm(given: str, study: "StudyRecord") -> "ArmInfo":
    """The arm that `STUDY:ARM` names. Unless an arm has that name, `best` is the winner of the study's search."""
    from analysis.arms import ArmReader
    from analysis.search import read_search
    from analysis.stats.estimators import ESTIMATORS

    reader, name = ArmReader(study), given.partition(":")[2]
    if name in reader.infos:
        return reader.infos[name]
    if name != BEST:
        raise InputError(f"{given}: the study has no arm '{name}'. {suggest(name, reader.infos)}")
    search = read_search(reader, ESTIMATORS[study.manifest.aggregate])
    if search is None:
        named = [info.name for info in study.manifest.arms if info.role == "arm"]
        raise InputError(
            f"{given}: the study has no 'search' to have a winner. Name an arm: {first_few(named)}."
        )
    if not search.confirmed:
        raise InputError(
            f"{given}: no point of the search has been run again on fresh seeds, and selection flatters a search's own "
            "scores. Finish the study, with 'search.confirm' at 1 or more."
        )
    return search.confirmed[0].info


def _renamed_arms(given: str, study: "StudyRecord", baseline: str) -> Iterator[tuple[str, "ArmInfo"]]:
    """Yield the arms that the combined record needs for `given`, which is a `STUDY:ARM` from the command line.

    Those are the named arm, its members if it is an ensemble, and the points that any of them was tuned on. Each comes
    as a pair of its name in `study` and its renamed `ArmInfo`. `baseline` is the `STUDY:ARM` to compare the arm with.
    """
    from harness.records import ArmInfo

    prefix, info = given.partition(":")[0], _named_arm(given, study)
    tuning = {"tuning", "params", "number"}
    kept = info.model_dump(include={"note", "combine", "recipe", "typed_keys", "select", "picks", *tuning})
    new_names = {member: f"{prefix}:{member} (in {info.name})" for member in info.members}
    versus = None if given == baseline else baseline
    yield info.name, ArmInfo(name=given, versus=versus, members=tuple(new_names.values()), **kept)
    new_names[info.name] = given
    tuned = {other.name for other in study.manifest.arms if other.tuning and other.name in new_names}
    for other in study.manifest.arms:
        # With the role of a point, an arm is read but gets no row.
        if other.name in info.members:
            yield (
                other.name,
                ArmInfo(name=new_names[other.name], role="point", **other.model_dump(include=tuning)),
            )
        elif other.base in tuned:
            base = new_names[other.base]
            yield (
                other.name,
                other.model_copy(
                    update={"name": f"{base}, point {other.number}", "base": base, "dataset": ""}
                ),
            )


def _search_notes(studies: Mapping[str, "StudyRecord"]) -> Iterator[str]:
    """Yield a warning if a search chose some arm's settings, since the verdicts do not count that search's luck."""
    winners = [given for given, study in studies.items() if _named_arm(given, study).role != "arm"]
    if winners:
        yield (
            f"A search chose the settings of {first_few(winners)}. A verdict is about those settings, and does not "
            "count the search's luck. To compare the methods, use 'tune' in one study."
        )


def _refuse_opposite_directions(trials: Sequence["TrialRecord"]) -> None:
    """Refuse arms whose studies disagree on whether more of one metric is better."""
    arms_by_direction: dict[str, dict[bool, str]] = defaultdict(dict)
    for trial in trials:
        for task in trial.result.tasks.values() if trial.result else ():
            slope, _ = task.term
            arms = arms_by_direction[task.metric]
            arms[slope > 0] = trial.arm
            if len(arms) > 1:
                raise InputError(
                    f"{arms[True]} maximises {task.metric}, and {arms[False]} minimises it. Give both studies the "
                    "same 'direction', and run them again, which trains nothing."
                )


def _common_aggregate(manifests: Sequence["Manifest"]) -> "Aggregate":
    first, *others = dict.fromkeys(manifest.aggregate for manifest in manifests)
    if others:
        raise InputError(
            f"One study sums up its runs by the {first}, and another by the {others[0]}. Give both the same "
            "'aggregate', and run them again, which trains nothing."
        )
    return first


def combined_record(arguments: argparse.Namespace, command: str) -> "StudyRecord":
    """One record that holds the named arms of several stored studies. The first arm is the baseline."""
    from harness.records import Holdings, Manifest, StudyRecord

    wanted = list(dict.fromkeys(arguments.arms))
    if len(wanted) < 2 or not all(":" in given for given in wanted):
        raise InputError("Name two or more different arms, each as STUDY:ARM.")
    load = cache(lambda name: find_one(name, arguments.store, arguments.profile).load())
    studies = {given: load(given.partition(":")[0]) for given in wanted}
    arms, trials = [], []
    for given, study in studies.items():
        for old_name, info in _renamed_arms(given, study, baseline=wanted[0]):
            arms.append(info)
            trials += [replace(trial, arm=info.name) for trial in study.trials if trial.arm == old_name]

    _refuse_opposite_directions(trials)
    manifests = [study.manifest for study in studies.values()]
    profiles = dict.fromkeys(manifest.profile for manifest in manifests)
    sources = dict.fromkeys(manifest.data_source for manifest in manifests)
    seeds_passed = {manifest.seed_passed for manifest in manifests} - {None}
    notes = list(_search_notes(studies))
    if len(profiles) > 1:
        notes.append("The studies ran under different profiles, so a difference may come from their scale.")
    if any(manifest.max_seeds for manifest in manifests):
        notes.append(
            "Some arms' seeds were added as their results came in, which this table does not correct for."
        )
    combined = Manifest(
        name="comparison",
        source=PROGRAM,
        title="Arms from different studies",
        profile=", ".join(profiles),
        data_source="; ".join(sources),
        command=command,
        arms=tuple(arms),
        baseline=wanted[0],
        aggregate=_common_aggregate(manifests),
        deterministic=all(manifest.deterministic for manifest in manifests),
        table=read_table_file(arguments.table),
        holds=Holdings(shared_seeds=False),
        seed_passed=all(seeds_passed) if seeds_passed else None,
        notes=tuple(notes),
    )
    return StudyRecord(combined, tuple(trials))


def report(arguments: argparse.Namespace, words: Sequence[str]) -> int:
    from rich.console import Console

    from analysis.writing import write_report

    study = combined_record(arguments, f"{PROGRAM} {shlex.join(words)}")
    refuse_mistakes(study)
    write_report(study, arguments.out, rebuild=True).show(Console())
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = parser().parse_args(words)
    return run_command(lambda: report(arguments, words))


if __name__ == "__main__":
    sys.exit(main())
