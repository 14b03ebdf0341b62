"""How long a small study takes from start to report, beside the usual ways to run the same twelve trials."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from harness.store.client import QUIET

RATES, SEEDS = (1, 2, 3, 4), (0, 1, 2)
FILES = {
    "work.py": """
import random, time
def work(rate, seed):
    until = time.process_time() + 1
    while time.process_time() < until:
        pass
    return rate / 10 + random.Random(f"{rate} {seed}").random() / 20
""",
    "train.py": """
import sys
from work import work
print("val_acc", work(int(sys.argv[1]), int(sys.argv[2])))
""",
    "study.yaml": f"""
command: python train.py {{rate}} {{seed}}
recipe: {{rate: 1}}
grid: {{rate: {list(RATES)}}}
seeds: {len(SEEDS)}
""",
    "loop.py": f"""
import subprocess, sys
for rate in {RATES}:
    for seed in {SEEDS}:
        subprocess.run([sys.executable, "train.py", str(rate), str(seed)], check=True)
""",
    "with_hydra.py": """
import hydra
from work import work
@hydra.main(version_base=None)
def main(config):
    print("val_acc", work(config.rate, config.seed))
main()
""",
    "with_optuna.py": f"""
import subprocess, sys
import mlflow, optuna
mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("study")
def objective(trial):
    words = [str(trial.suggest_categorical(name, values)) for name, values in space.items()]
    with mlflow.start_run():
        mlflow.log_params(trial.params)
        score = float(subprocess.check_output([sys.executable, "train.py", *words]).split()[-1])
        mlflow.log_metric("val_acc", score)
    return score
space = {{"rate": {RATES}, "seed": {SEEDS}}}
study = optuna.create_study(storage="sqlite:///optuna.db", sampler=optuna.samplers.GridSampler(space))
study.optimize(objective, n_trials={len(RATES) * len(SEEDS)}, n_jobs=2)
""",
}
OURS = ("-m", "harness.study", "study.yaml", "--workers", "2")
PLAIN = "A plain loop, one run after another"
COMMANDS = {
    PLAIN: ("loop.py",),
    "Hydra's multirun": ("with_hydra.py", "--multirun", "+rate=1,2,3,4", "+seed=0,1,2"),
    "Optuna and MLflow, two trials at once, with no report": ("with_optuna.py",),
    "Ours, with figures": OURS,
    "Ours again, with nothing to train": OURS,
}
TABLE = "Ours, until the table is on screen"


def timed(folder: Path, words: tuple[str, ...]) -> tuple[float, float | None]:
    """The seconds until a Python command ends, and until it prints a table's heading, if it does."""
    began, table_at = time.perf_counter(), None
    environment = os.environ | QUIET | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        [sys.executable, *words],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout
        for line in process.stdout:
            if table_at is None and b"Verdict" in line:
                table_at = time.perf_counter() - began
    if process.returncode:
        raise SystemExit(f"{' '.join(words)} failed: {line.decode()}")
    return time.perf_counter() - began, table_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    seconds = defaultdict(list)
    for _ in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as temporary:
            for name, text in FILES.items():
                Path(temporary, name).write_text(text)
            for title, words in COMMANDS.items():
                total, table_at = timed(Path(temporary), words)
                if table_at and title == "Ours, with figures":
                    seconds[TABLE].append(table_at)
                seconds[title].append(total)
    print("| | Seconds | Against the plain loop |\n|---|--:|--:|")
    for title, times in seconds.items():
        print(f"| {title} | {median(times):.1f} | {median(times) / median(seconds[PLAIN]):.2f} |")


if __name__ == "__main__":
    main()
