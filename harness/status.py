"""Show what each study in the store is doing: its trials, its failures and its best arms. It only reads."""

import argparse
import json
import shlex
import sys
import time
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.cli import add_store_flag, run_command
from harness.errors import InputError, suggest
from harness.files import matches
from harness.store.folder import FORMAT, current_driver, store_format
from harness.store.names import log_path
from harness.store.study_state import StudyState, TrialState, all_states, is_live
from harness.wording import duration, failure_pattern, printable

STATES = ("complete", "running", "failed", "pruned", "unfinished")
BEST_ARMS, SHOWN_TRIALS = 5, 16


def _read(store: Path) -> list[StudyState]:
    """The state of every run of every study, the oldest first."""
    if store_format(store) == FORMAT:
        states = [state for _, state in all_states(store)]
    else:
        from harness.store.migration import format_1_runs

        states = [run.state() for run in format_1_runs(store)]
    return sorted(states, key=lambda state: state.updated_at)


def _choose(states: list[StudyState], given: str | None, profile: str | None) -> list[StudyState]:
    """The latest run of each study, or of the one with this name or file."""
    if given is not None:
        found = [item for item in states if item.source in (given, str(Path(given).resolve()))]
        found = found or [item for item in states if item.name in (given, Path(given).stem)]
        if not found:
            names = sorted({item.name for item in states})
            raise InputError(
                f"{given}: the store holds no run of this study. {suggest(Path(given).stem, names)}"
            )
        states = found
    if profile and profile not in (profiles := sorted({item.profile for item in states})):
        raise InputError(f"--profile: no run has the profile '{profile}'. {suggest(profile, profiles)}")
    return list({item.source: item for item in states if profile in (None, item.profile)}.values())


def _summary(store: Path, study: StudyState) -> dict[str, Any]:
    """What `--json` prints for a study."""
    live = is_live(store, study)
    states = Counter(
        "unfinished" if t["state"] == "running" and not live else t["state"] for t in study.trials
    )
    scores, failures = defaultdict(list), defaultdict(list)
    for trial in study.trials:
        if trial["state"] == "complete" and "score" in trial:
            scores[trial["arm"]].append(trial["score"])
        elif trial["state"] == "failed":
            failures[failure_pattern(trial.get("reason", ""))].append(trial)
    best = sorted(scores, key=lambda arm: -fmean(scores[arm]))[:BEST_ARMS]
    running = [trial for trial in study.trials if live and trial["state"] == "running"]
    return {
        "name": study.name,
        **{state: states[state] for state in STATES},
        "state": "running" if live else "dead" if study.driver else "finished" if study.done else "stopped",
        **{
            key: getattr(study, key)
            for key in ("source", "profile", "command", "driver", "updated_at", "metric", "split")
        },
        "seconds_left": study.seconds_left if live else None,
        "running_trials": [
            {key: t.get(key) for key in ("arm", "seed", "since", "progress")} for t in running
        ],
        "best": [
            {"arm": arm, "mean": study.sign * fmean(scores[arm]), "n": len(scores[arm])} for arm in best
        ],
        "origins": [
            {"arm": trial["arm"], "seed": trial["seed"], "metrics": trial["origins"]}
            for trial in study.trials
            if "origins" in trial
        ],
        "failures": [
            {
                "reason": first.get("reason", ""),
                "count": 1 + len(others),
                "arm": first["arm"],
                "seed": first["seed"],
            }
            for first, *others in sorted(failures.values(), key=len, reverse=True)
        ],
    }


def _lines(study: dict[str, Any], store: Path) -> list[str]:
    when = f"{datetime.fromtimestamp(study['updated_at']):%Y-%m-%d %H:%M}"
    left = f", about {duration(study['seconds_left'])} left in its command" if study["seconds_left"] else ""
    state = {
        "running": f"running in {study['driver']}{left}",
        "dead": f"its driver, {study['driver']}, is dead. It was last heard from at {when}",
    }.get(study["state"], f"{study['state']} at {when}")
    counts = ", ".join(f"{study[name]:,} {name}" for name in STATES if study[name]) or "none yet"
    lines = [f"{study['name']} ({study['profile']}): {state}", f"  Trials: {counts}"]
    if running := study["running_trials"]:
        lines.append("  Running:")
        for trial in running[:SHOWN_TRIALS]:
            began = trial["since"]
            since = f"since {datetime.fromtimestamp(began):%H:%M:%S} ({duration(time.time() - began)})"
            lines.append(
                "    "
                + ", ".join(filter(None, (trial["arm"], f"seed {trial['seed']}", since, trial["progress"])))
            )
        lines += [f"    and {len(running) - SHOWN_TRIALS} more"] * (len(running) > SHOWN_TRIALS)
    if best := study["best"]:
        width = max(len(item["arm"]) for item in best)
        lines.append(f"  Best by mean {study['split']} {study['metric']}, with no test of the differences:")
        lines += [f"    {item['arm']:<{width}}  {item['mean']:#.4g}  (n = {item['n']})" for item in best]
    for trial in study["origins"][:1]:
        lines.append(
            f"  Where the numbers of {trial['arm']}, seed {trial['seed']} came from (--log shows any trial's):"
        )
        lines += [f"    {name}: {origin}" for name, origin in trial["metrics"].items()]
    lines += ["  Failures:"] * bool(study["failures"])
    for failure in study["failures"]:
        words = [
            "python",
            "-m",
            "harness.status",
            study["name"],
            "--log",
            failure["arm"],
            "--seed",
            str(failure["seed"]),
        ]
        words += ["--store", str(store)] * (store != Path("mlruns"))
        lines += [f"    {failure['count']:,} x {failure['reason']}", f"      {shlex.join(words)}"]
    return lines + [f"  To go on: {study['command']}"] * (study["state"] in ("dead", "stopped"))


def _trial(studies: list[StudyState], arm: str, seed: int | None) -> TrialState:
    """With no seed, the one that a user most likely wants: a running one, else a failed one, else the first."""
    having = [study for study in studies if any(trial["arm"] == arm for trial in study.trials)]
    if not having:
        arms = dict.fromkeys(trial["arm"] for study in studies for trial in study.trials)
        raise InputError(f"--log: there is no arm '{arm}'. {suggest(arm, arms)}")
    if len(having) > 1:
        raise InputError(
            f"--log: several studies have an arm '{arm}'. Name one: {', '.join(s.name for s in having)}."
        )
    trials = [trial for trial in having[0].trials if trial["arm"] == arm]
    if not (chosen := [trial for trial in trials if seed in (None, trial["seed"])]):
        raise InputError(f"--seed {seed}: '{arm}' has the seeds {', '.join(str(t['seed']) for t in trials)}.")
    return min(chosen, key=lambda trial: (trial["state"] != "running", trial["state"] != "failed"))


def _print_log(store: Path, trial: TrialState) -> None:
    path = log_path(store, trial["key"])
    print(printable(f"{trial['arm']}, seed {trial['seed']}: {path}"), file=sys.stderr)
    for name, origin in trial.get("origins", {}).items():
        print(printable(f"{name} came from {origin}"), file=sys.stderr)
    output = path.read_bytes().decode(errors="replace") if path.is_file() else ""
    # A progress bar draws over its line, and a terminal would show only the last of it.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in output.rstrip().split("\n")]
    ending = [trial.get("details", "").rstrip(), f"It failed: {trial.get('reason')}"] * (
        trial["state"] == "failed"
    )
    print(printable("\n".join([*lines, *filter(None, ending)]).strip("\n") or "It has printed nothing."))


def _run(arguments: argparse.Namespace) -> int:
    store = arguments.store
    if arguments.seed is not None and arguments.log is None:
        raise InputError("--seed chooses the trial for --log. Add --log ARM.")
    if store_format(store) is None:
        foreign = bool(matches(store, "*.db") or matches(store, "*/meta.yaml"))
        other = " It holds another program's MLflow runs, which python -m analysis.runs reports." * foreign
        raise InputError(
            f"There is no store in {store}.{other} Run a study first, or name the store with --store."
        )
    studies = _choose(_read(store), arguments.study, arguments.profile)
    if arguments.log is not None:
        _print_log(store, _trial(studies, arguments.log, arguments.seed))
        return 0
    summaries = [_summary(store, study) for study in studies]
    if arguments.json:
        print(json.dumps(summaries, indent=1))
        return 0
    blocks = ["\n".join(_lines(study, store)) for study in summaries] or [
        f"The store {store} holds no study yet."
    ]
    if (driver := current_driver(store)) and not any(study["state"] == "running" for study in summaries):
        blocks.append(f"The store is in use by {driver}.")
    print(printable("\n\n".join(blocks)))
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.status", description=__doc__)
    add = parser.add_argument
    add("study", nargs="?", metavar="STUDY", help="a study's name or file (default: every study)")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--json", action="store_true", help="print a list of studies as JSON")
    instead("--log", metavar="ARM", help="print a trial's output and traceback, even while it runs")
    add(
        "--seed",
        type=int,
        metavar="N",
        help="with --log (default: a running seed, a failed one, or the first)",
    )
    add("--profile", metavar="NAME", help="the run with this profile (default: the latest run)")
    add_store_flag(parser)
    arguments = parser.parse_args(argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(main())
