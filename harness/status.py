"""Show each study's trials, failures and best arms, even while the study runs. This command only reads."""

import argparse
import json
import shlex
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.cli import add_store_flag, run_command
from harness.errors import InputError, suggest
from harness.files import matches
from harness.store.activity import Activity
from harness.store.attempts import GateAttempt, read_attempts
from harness.store.detached import DetachedDriver, all_drivers
from harness.store.folder import FORMAT, released_driver, store_format
from harness.store.names import log_path, slurm_log_path
from harness.store.study_state import StepState, StudyState, TrialState, all_states, is_live
from harness.wording import duration, failure_pattern, last_lines, printable

STATES = ("complete", "running", "failed", "pruned", "unfinished")
BEST_ARMS = 5
SHOWN_ATTEMPTS = 50
SHOWN_TRIALS = 16
"""How many running trials of one study are listed."""
SHOWN_JOBS = 64

Summary = dict[str, Any]
"""One study, as `--json` prints it."""


# Reading the store


def _read_states(store: Path) -> list[StudyState]:
    """The state of every run of every study, the oldest first."""
    version = store_format(store)
    if version is None:
        sentences = [f"There is no store in {store}."]
        if matches(store, "*.db") or matches(store, "*/meta.yaml"):
            sentences.append("It holds another program's MLflow runs, which python -m analysis.runs reports.")
        sentences.append("Run a study first, or name the store with --store.")
        raise InputError(" ".join(sentences))
    if version == FORMAT:
        states = [state for _, state in all_states(store)]
    else:
        from harness.store.migration import format_1_runs

        states = [run.state() for run in format_1_runs(store)]
    return sorted(states, key=lambda state: state.updated_at)


def _study_file(state: StudyState) -> str:
    """The file that a study was loaded from, without the ` (gate)` that ends the source of a gate's study."""
    return state.source.removesuffix(" (gate)") if state.manifest.get("gate") else state.source


def _runs_of_study(states: list[StudyState], given: str) -> list[StudyState]:
    """The runs of the study whose file is `given`, or else of the studies with that name."""
    by_file = [state for state in states if _study_file(state) in (given, str(Path(given).resolve()))]
    if by_file:
        return by_file
    stem = Path(given).stem
    by_name = [state for state in states if {state.name, Path(_study_file(state)).stem} & {given, stem}]
    if by_name:
        return by_name
    names = sorted({state.name for state in states})
    raise InputError(f"{given}: the store holds no run of this study. {suggest(stem, names)}")


def _latest_runs(states: list[StudyState], profile: str | None) -> list[StudyState]:
    """The latest run of each study among `states`, which lists the oldest run first.

    If `profile` is given, only the runs with that profile count.
    """
    profiles = sorted({state.profile for state in states})
    if profile and profile not in profiles:
        raise InputError(f"--profile: no run has the profile '{profile}'. {suggest(profile, profiles)}")
    latest = {state.source: state for state in states if profile in (None, state.profile)}
    return list(latest.values())


# A study's summary


def _summary(store: Path, study: StudyState, activity: Activity) -> Summary:
    live = is_live(store, study)
    # The trials that a dead driver was running have stopped with the driver, unless they are Slurm's jobs.
    trials = [_as_of_now(trial, live, activity) for trial in study.trials]
    counts = Counter(trial["state"] for trial in trials)
    running = [trial for trial in trials if trial["state"] == "running"]
    return {
        "name": study.name,
        **{state: counts[state] for state in STATES},
        "state": _state_of_study(study, live),
        "source": study.source,
        "profile": study.profile,
        "command": study.command,
        "driver": study.driver,
        "updated_at": study.updated_at,
        "metric": study.metric,
        "split": study.split,
        "seconds_left": study.seconds_left if live else None,
        "running_trials": [
            _identity(trial) | {"since": trial.get("since"), "progress": trial.get("progress")}
            for trial in running
        ],
        "steps": [_as_of_now(step, live, activity) for step in study.steps],
        "jobs": _jobs(study, activity),
        "best": _best_arms(study),
        "origins": [
            _identity(trial) | {"metrics": trial["origins"]} for trial in study.trials if "origins" in trial
        ],
        "failures": _failures(study),
        "attempts": [attempt.as_json() for attempt in read_attempts(store, study.source, study.profile)],
    }


def _as_of_now(entry: TrialState | StepState, live: bool, activity: Activity) -> dict[str, Any]:
    """Copy a trial's or a step's entry, changing `running` to `unfinished` if the work is queued or has stopped.

    `live` says whether the study's driver is still running, and `activity` holds the store's jobs.
    """
    if entry["state"] != "running":
        return dict(entry)
    job = activity.jobs.get(entry["key"])
    has_stopped = not live and not (job and job.slurm_id)
    if has_stopped or (job and job.waiting):
        return {**entry, "state": "unfinished"}
    if job and job.since:
        return {**entry, "since": job.since}
    return dict(entry)


def _jobs(study: StudyState, activity: Activity) -> list[dict[str, Any]]:
    """The Slurm jobs of a study's trials and steps, and the jobs in which other commands are training them."""
    entries: list[tuple[dict[str, Any], TrialState | StepState]] = []
    entries += [({"label": step["label"]}, step) for step in study.steps]
    entries += [(_identity(trial), trial) for trial in study.trials]
    jobs = []
    for identity, entry in entries:
        job = activity.jobs.get(entry["key"])
        if (
            job
            and entry["state"] in ("running", "unfinished")
            and (job.slurm_id or job.waiting or job.driver != study.driver)
        ):
            jobs.append(
                identity | {"job": job.slurm_id or None, "waiting": job.waiting or None, "driver": job.driver}
            )
    return jobs


def _detached_words(driver: DetachedDriver, activity: Activity) -> str:
    """The id and the state of a detached driver's job."""
    if driver.exit_code is not None:
        return f"job {driver.job_id}, ended with exit code {driver.exit_code}"
    entry = driver.entry_in(activity.entries)
    if entry:
        return entry.words
    return (
        f"job {driver.job_id}, {'in an unknown state' if activity.slurm_error else 'no longer in the queue'}"
    )


def _with_detached(summaries: list[Summary], names: set[str] | None, activity: Activity) -> list[Summary]:
    """Add each study's latest detached driver, and list the studies that such a driver has yet to begin.

    Args:
        summaries: The studies that have records.
        names: The names of the studies that were asked for. None for all.
        activity: The store's jobs.
    """
    latest = {name: driver for driver in activity.detached for name in driver.studies}
    unrecorded = [name for name in latest if all(study["name"] != name for study in summaries)]
    summaries = summaries + [_unbegun(name) for name in unrecorded if names is None or name in names]
    for study in summaries:
        driver = latest.get(study["name"])
        study["detached"] = None
        if driver is None:
            continue
        entry = driver.entry_in(activity.entries)
        is_queued = entry is not None and not entry.has_ended and driver.exit_code is None
        study["detached"] = {
            "job": driver.job_id,
            "status": _detached_words(driver, activity),
            "exit_code": driver.exit_code,
            "output": str(driver.output),
        }
        if is_queued and study["state"] != "running":
            study["state"] = "queued"
    return summaries


def _unbegun(name: str) -> Summary:
    """The summary of a study that has no record yet."""
    unknown = ("source", "profile", "command", "driver", "updated_at", "metric", "split", "seconds_left")
    return {
        "name": name,
        **dict.fromkeys(STATES, 0),
        "state": "stopped",
        **dict.fromkeys(unknown),
        **{key: [] for key in ("running_trials", "steps", "jobs", "attempts", "best", "origins", "failures")},
    }


def _state_of_study(study: StudyState, live: bool) -> str:
    if live:
        return "running"
    if study.driver:
        return "dead"
    if study.done:
        return "finished"
    return "stopped"


def _identity(trial: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON keys that name a trial: the arm, the seed, and in cross-validation the fold."""
    identity = {"arm": trial["arm"], "seed": trial["seed"]}
    if "fold" in trial:
        identity["fold"] = trial["fold"]
    return identity


def _best_arms(study: StudyState) -> list[dict[str, Any]]:
    """The few arms with the best mean score, each with the mean in the metric's own sign."""
    scores = defaultdict(list)
    for trial in study.trials:
        if trial["state"] == "complete" and "score" in trial:
            scores[trial["arm"]].append(trial["score"])
    tuned = {arm["name"] for arm in study.manifest["arms"] if arm.get("tuning")}
    if tuned & scores.keys():
        # Selection flatters the points of a tuned arm, so the points give way to the arms' own runs.
        for arm in study.manifest["arms"]:
            if arm.get("base") in tuned:
                scores.pop(arm["name"], None)
    best = sorted(scores, key=lambda arm: -fmean(scores[arm]))[:BEST_ARMS]
    return [{"arm": arm, "mean": study.sign * fmean(scores[arm]), "n": len(scores[arm])} for arm in best]


def _failures(study: StudyState) -> list[dict[str, Any]]:
    """Each distinct failure's reason, count and first trial. The commonest failure comes first."""
    by_pattern = defaultdict(list)
    for trial in study.trials:
        if trial["state"] == "failed":
            by_pattern[failure_pattern(trial.get("reason", ""))].append(trial)
    return [
        {"reason": trials[0].get("reason", ""), "count": len(trials), **_identity(trials[0])}
        for trials in sorted(by_pattern.values(), key=len, reverse=True)
    ]


# A summary as text


def _label(trial: Mapping[str, Any]) -> str:
    """A trial's name in the output: `bi, seed 3`, in cross-validation `bi, seed 3, fold 1`, or a step's label."""
    if "label" in trial:
        return f"step {trial['label']}"
    # `records.Repeat.label` has the same words, but importing that module would load pydantic.
    label = f"{trial['arm']}, seed {trial['seed']}"
    if "fold" in trial:
        label += f", fold {trial['fold']}"
    return label


def _describe(study: Summary, store: Path) -> str:
    """The block of text that the command prints for one study."""
    profile = f" ({study['profile']})" if study["profile"] not in (None, "", "full") else ""
    lines = [
        f"{study['name']}{profile}: {_state_in_words(study)}",
        *_detached_lines(study, store),
        f"  Trials: {_counts_in_words(study) or 'none yet'}",
        *_step_lines(study),
        *_running_lines(study),
        *_job_lines(study),
        *_best_lines(study),
        *_origin_lines(study),
        *_failure_lines(study, store),
        *_attempt_lines(study),
    ]
    if study["state"] in ("dead", "stopped") and study["command"]:
        lines.append(f"  To go on: {study['command']}")
    return "\n".join(lines)


def _state_in_words(study: Summary) -> str:
    if study["state"] == "running":
        words = f"running in {study['driver']}"
        if study["seconds_left"]:
            words += f", about {duration(study['seconds_left'])} left in its command"
        return words
    if study["state"] == "queued":
        return "waiting for its detached driver to begin"
    if study["updated_at"] is None:
        return "its driver ended before the first trial"
    when = f"{datetime.fromtimestamp(study['updated_at']):%Y-%m-%d %H:%M}"
    if study["state"] == "dead":
        return f"its driver, {study['driver']}, is dead. It was last heard from at {when}"
    return f"{study['state']} at {when}"


def _step_lines(study: Summary) -> list[str]:
    """A line for each step, with the states of the step's runs."""
    by_name: dict[str, Counter[str]] = defaultdict(Counter)
    for step in study["steps"]:
        by_name[step["name"]][step["state"]] += 1
    return [f"  Step {name}: {_counts_in_words(counts)}" for name, counts in by_name.items()]


def _counts_in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in STATES if counts[state])


def _running_lines(study: Summary) -> list[str]:
    running = [step for step in study["steps"] if step["state"] == "running"] + study["running_trials"]
    if not running:
        return []
    lines = ["  Running:"]
    for trial in running[:SHOWN_TRIALS]:
        began = datetime.fromtimestamp(trial["since"])
        line = f"    {_label(trial)}, since {began:%H:%M:%S} ({duration(time.time() - trial['since'])})"
        if trial.get("progress"):
            line += f", {trial['progress']}"
        lines.append(line)
    if len(running) > SHOWN_TRIALS:
        lines.append(f"    and {len(running) - SHOWN_TRIALS} more")
    return lines


def _job_lines(study: Summary) -> list[str]:
    jobs = sorted(study["jobs"], key=lambda job: bool(job["waiting"]))
    if not jobs:
        return []
    lines = ["  Jobs:"]
    for job in jobs[:SHOWN_JOBS]:
        words = [f"job {job['job']}"] if job["job"] else []
        words.append(f"queued ({job['waiting']})" if job["waiting"] else "running")
        if job["driver"] and job["driver"] != study["driver"]:
            words.append(f"for {job['driver']}")
        lines.append(f"    {_label(job)}: {', '.join(words)}")
    if len(jobs) > SHOWN_JOBS:
        lines.append(f"    and {len(jobs) - SHOWN_JOBS} more")
    return lines


def _detached_lines(study: Summary, store: Path) -> list[str]:
    if not study["detached"]:
        return []
    return [f"  Detached driver: {study['detached']['status']}. Its output: {_log_command(study, store)}"]


def _log_command(study: Summary, store: Path, *trial: str) -> str:
    """The shell command that prints a trial's output.

    `trial` holds the words that choose the trial, such as `bi --seed 3`. Without any, the command prints the output of
    the study's detached driver.
    """
    command = ["python", "-m", "harness.status", study["name"], "--log", *trial]
    if store != Path("mlruns"):
        command += ["--store", str(store)]
    return shlex.join(command)


def _best_lines(study: Summary) -> list[str]:
    best = study["best"]
    if not best:
        return []
    width = max(len(arm["arm"]) for arm in best)
    return [
        f"  Best by mean {study['metric']} ({study['split']}), with no test of the differences:",
        *(f"    {arm['arm']:<{width}}  {arm['mean']:#.4g}  (n = {arm['n']})" for arm in best),
    ]


def _origin_lines(study: Summary) -> list[str]:
    """The lines that say where a user's code gave each metric, for the first trial that has metrics."""
    if not study["origins"]:
        return []
    trial = study["origins"][0]
    return [
        f"  Where the numbers of {_label(trial)} came from (--log shows any trial's):",
        *(f"    {name}: {origin}" for name, origin in trial["metrics"].items()),
    ]


def _failure_lines(study: Summary, store: Path) -> list[str]:
    """The lines that give each distinct failure, with the command that prints the traceback."""
    if not study["failures"]:
        return []
    lines = ["  Failures:"]
    for failure in study["failures"]:
        trial = [failure["arm"], "--seed", str(failure["seed"])]
        if "fold" in failure:
            trial += ["--fold", str(failure["fold"])]
        command = _log_command(study, store, *trial)
        lines += [f"    {failure['count']:,} x {failure['reason']}", f"      {command}"]
    return lines


def _attempt_lines(study: Summary) -> list[str]:
    """A line for each of a gate's latest attempts, with the answer, the difference and the change."""
    attempts = [GateAttempt(**fields) for fields in study["attempts"]]
    if not attempts:
        return []
    answers = Counter(attempt.answer for attempt in attempts)
    shown = attempts[-SHOWN_ATTEMPTS:]
    width = max(len(attempt.difference_text) for attempt in shown)
    return [
        f"  Attempts ({', '.join(f'{number:,} {answer}' for answer, number in answers.most_common())}):",
        *(
            f"  {attempt.number:>4}. {attempt.answer:<9}  {attempt.difference_text:<{width}}  {attempt.change}"
            for attempt in shown
        ),
    ]


# One trial's log


def _loggable(study: StudyState) -> list[dict[str, Any]]:
    """The entries that `--log` can show: a study's trials, and then the study's steps.

    A step's name is put under the key `arm`. A step with the same name as an arm is left out.
    """
    arms = {trial["arm"] for trial in study.trials}
    steps = [{**step, "arm": step["name"]} for step in study.steps if step["name"] not in arms]
    return [*map(dict, study.trials), *steps]


def _choose_trial(studies: list[StudyState], arm: str, seed: int | None, fold: int | None) -> dict[str, Any]:
    """The trial that `--log` shows. If several fit, that is a running trial, else a failed trial, else the first."""
    with_arm = [study for study in studies if any(trial["arm"] == arm for trial in _loggable(study))]
    if not with_arm:
        arms = dict.fromkeys(trial["arm"] for study in studies for trial in _loggable(study))
        raise InputError(f"--log: there is no arm '{arm}'. {suggest(arm, arms)}")
    if len(with_arm) > 1:
        names = ", ".join(study.name for study in with_arm)
        raise InputError(f"--log: several studies have an arm '{arm}'. Name one: {names}.")
    trials = [trial for trial in _loggable(with_arm[0]) if trial["arm"] == arm]
    for key, wanted in (("seed", seed), ("fold", fold)):
        chosen = [trial for trial in trials if wanted in (None, trial.get(key, wanted))]
        if not chosen:
            known = dict.fromkeys(str(trial[key]) for trial in trials)
            raise InputError(f"--{key} {wanted}: '{arm}' has the {key}s {', '.join(known)}.")
        trials = chosen
    return min(trials, key=lambda trial: (trial["state"] != "running", trial["state"] != "failed"))


def _failed_step(studies: list[StudyState], trial: Mapping[str, Any]) -> StepState | None:
    """The step whose failure kept a trial from running, if there is one."""
    failed = (step for study in studies for step in study.steps if step["state"] == "failed")
    reason = trial.get("reason", "")
    return next((step for step in failed if reason.startswith(f"the step {step['label']} failed")), None)


def _print_log(store: Path, trial: Mapping[str, Any]) -> None:
    """Print a trial's output and failure. The log's path and the metrics' origins go to standard error."""
    path = log_path(store, trial["key"])
    print(printable(f"{_label(trial)}: {path}"), file=sys.stderr)
    for name, origin in trial.get("origins", {}).items():
        print(printable(f"{name} came from {origin}"), file=sys.stderr)
    lines = []
    if path.is_file():
        output = path.read_bytes().decode(errors="replace")
        # A progress bar redraws its line after each carriage return. As a terminal would, show the last drawing.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in output.rstrip().split("\n")]
    slurm_log = slurm_log_path(store, trial["key"])
    outside_trial = last_lines(slurm_log)
    if outside_trial:
        lines += [f"Its Slurm jobs also printed, in {slurm_log}:", outside_trial]
    if trial["state"] == "failed":
        details = trial.get("details", "").rstrip()
        if details:
            lines.append(details)
        lines.append(f"It failed: {trial.get('reason')}")
    text = "\n".join(lines).strip("\n")
    print(printable(text or "It has printed nothing."))


def _print_drivers_log(store: Path, study: str | None) -> None:
    """Print the output of the latest detached driver that runs `study`, or of any study if `study` is None."""
    drivers = [
        driver for driver in all_drivers(store) if study is None or _names(study) & set(driver.studies)
    ]
    if not drivers:
        raise InputError(
            "--log without an arm prints a detached driver's output, and there is none. Name an arm."
        )
    output = drivers[-1].output
    print(f"job {drivers[-1].job_id}: {output}", file=sys.stderr)
    text = output.read_bytes().decode(errors="replace").rstrip() if output.exists() else ""
    print(printable(text or "It has printed nothing."))


def _names(given: str) -> set[str]:
    """The study names that a command-line argument may mean: `given` itself, and its stem in case it is a path."""
    return {given, Path(given).stem}


# The command


def _run(arguments: argparse.Namespace) -> int:
    store = arguments.store
    for flag in ("seed", "fold"):
        if getattr(arguments, flag) is not None and not arguments.log:
            raise InputError(f"--{flag} chooses the trial for --log. Add --log ARM.")
    states = _read_states(store)
    if arguments.log == "":
        _print_drivers_log(store, arguments.study)
        return 0
    names = None if arguments.study is None else _names(arguments.study)
    if names is not None:
        is_unbegun = all(state.name not in names for state in states)
        is_detached = any(names & set(driver.studies) for driver in all_drivers(store))
        states = [] if is_unbegun and is_detached else _runs_of_study(states, arguments.study)
    studies = _latest_runs(states, arguments.profile)
    if arguments.log is not None:
        trial = _choose_trial(studies, arguments.log, arguments.seed, arguments.fold)
        _print_log(store, _failed_step(studies, trial) or trial)
        return 0
    activity = Activity(store)
    if activity.slurm_error:
        print(f"warning: Slurm could not be asked about the jobs: {activity.slurm_error}", file=sys.stderr)
    summaries = _with_detached([_summary(store, study, activity) for study in studies], names, activity)
    if arguments.json:
        print(json.dumps(summaries, indent=1))
        return 0
    blocks = [_describe(study, store) for study in summaries]
    if not blocks:
        blocks.append(f"The store {store} holds no study yet.")
    drivers = [driver.name for driver in activity.drivers] or [released_driver(store)]
    if any(drivers) and not any(study["state"] == "running" for study in summaries):
        blocks.append(f"The store is in use by {', '.join(drivers)}.")
    print(printable("\n\n".join(blocks)))
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.status", description=__doc__)
    add = parser.add_argument
    add("study", nargs="?", metavar="STUDY", help="a study's name or file (default: every study)")
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--json", action="store_true", help="print a list of studies as JSON")
    add_mode(
        "--log",
        nargs="?",
        const="",
        metavar="ARM",
        help="print a trial's or a step's output and traceback, even while it runs; with no ARM, a detached driver's",
    )
    add(
        "--seed",
        type=int,
        metavar="N",
        help="with --log (default: a running seed, a failed one, or the first)",
    )
    add("--fold", type=int, metavar="N", help="with --log, in a study with folds")
    add("--profile", metavar="NAME", help="the run with this profile (default: the latest run)")
    add_store_flag(parser)
    arguments = parser.parse_args(argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(main())
