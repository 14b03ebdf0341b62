"""Export a trained arm as a Hugging Face folder, or to MLflow's model registry."""

import argparse
import sys
import tempfile
from pathlib import Path

from harness.cli import add_store_flag, run_command
from harness.errors import InputError


def _check_target(out: Path | None, name: str | None) -> None:
    """Refuse an `--out` folder that is in use, or a `--register` name that MLflow cannot take."""
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out {out}: it exists and is not an empty folder. Name a new one.")
    if name is not None and (not name.strip() or set(name) & set("/:@")):
        raise InputError(f"--register '{name}': a model's name cannot be empty, or hold '/', ':' or '@'.")


def _run(arguments: argparse.Namespace) -> int:
    out, name = arguments.out, arguments.register
    _check_target(out, name)
    from harness.store.registry import register_model
    from harness.trainers.bert.export.folder import SERVING_FILE, write_model
    from harness.trainers.bert.prediction import load_arm

    arm = load_arm(arguments.study, arguments.arm, arguments.seed, arguments.store, arguments.profile)
    task = arm.choose_task(arguments.task)
    print(
        f"Exporting '{arm.info.name}', seed {arm.seed}, task {task}, profile {arm.profile}.", file=sys.stderr
    )
    # The model is built on the same disk as its target and then renamed, so that it appears whole or not at all.
    parent = out.resolve().parent if out else arguments.store
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=parent) as scratch:
        folder = Path(scratch, "model")
        exported = write_model(arm, task, folder)
        if out:
            folder.replace(out.resolve())
            print(f"Wrote {out}. Use it with:\n\n{exported.usage(str(out))}")
        else:
            tags = {
                "study": arm.study.manifest.name,
                "arm": arm.info.name,
                "seed": str(arm.seed),
                "task": task,
            }
            registry, uri = register_model(
                arguments.store, arm.study, name, folder, SERVING_FILE, exported.requirements, tags
            )
            print(
                f"Registered {uri}. Use it with:\n\nimport mlflow\n\n"
                f"mlflow.set_tracking_uri({registry!r})\n"
                f"mlflow.pyfunc.load_model({uri!r}).predict({exported.example!r})"
            )
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.export", description=__doc__)
    add = parser.add_argument
    add("study", metavar="STUDY", help="a study in the store, by name or path")
    add("--arm", metavar="NAME", help="an arm (default: the baseline, or a search's winner)")
    add("--seed", type=int, metavar="N", help="which of the arm's seeds (default: the first)")
    add("--task", metavar="NAME", help="the task whose head to export, if there are several")
    add("--profile", metavar="NAME", help="the run with this profile (default: the latest run)")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, metavar="DIR", help="a new folder")
    target.add_argument("--register", metavar="NAME", help="a registered model, which gets a new version")
    add_store_flag(parser)
    arguments = parser.parse_args(argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(main())
