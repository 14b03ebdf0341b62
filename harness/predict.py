"""Apply a trained arm or ensemble to a file. With no FILE, write the course's submission files."""

import argparse
import sys
from pathlib import Path

from harness.cli import add_data_flag, add_store_flag, run_command
from harness.errors import InputError
from harness.files import write_text


def _run(arguments: argparse.Namespace) -> int:
    file, out = arguments.file, arguments.out
    if file and out and (out.is_dir() or out.resolve() == file.resolve()):
        raise InputError(f"--out {out}: name a new file for the predictions.")
    from harness.data.source import DataSource, find_data_folder
    from harness.trainers.bert.prediction import load_arm, predictions_csv, write_submissions

    arm = load_arm(arguments.study, arguments.arm, arguments.seed, arguments.store, arguments.profile)
    print(f"Predicting with '{arm.info.name}', seed {arm.seed}, profile {arm.profile}.", file=sys.stderr)
    if file is None:
        source = DataSource(find_data_folder(arguments.data))
        for path in write_submissions(arm, source, out or Path("predictions")):
            print(f"Wrote {path}", file=sys.stderr)
        return 0
    table = predictions_csv(arm, arguments.task, file, arguments.text)
    if out:
        write_text(out, table)
        print(f"Wrote {out}", file=sys.stderr)
    else:
        sys.stdout.write(table)
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.predict", description=__doc__)
    add = parser.add_argument
    add("study", metavar="STUDY", help="a study in the store, by name or path")
    add("file", metavar="FILE", nargs="?", type=Path, help="the texts to predict")
    add("--arm", metavar="NAME", help="an arm or an ensemble (default: the baseline, or a search's winner)")
    add("--seed", type=int, metavar="N", help="which of the arm's seeds (default: the first)")
    add("--task", metavar="NAME", help="the task to predict FILE for, if there are several")
    add("--text", nargs="+", metavar="COL", help="FILE's text columns (default: inferred)")
    add("--profile", metavar="NAME", help="the run with this profile (default: the latest run)")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a CSV file (default: print), or the submission's folder (./predictions)",
    )
    add_data_flag(parser)
    add_store_flag(parser)
    arguments = parser.parse_intermixed_args(argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(main())
