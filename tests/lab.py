"""Run the study command in this process, in a folder of its own, and look at what it stored."""

import shutil
import textwrap
from collections import defaultdict
from statistics import fmean

import optuna
import pandas as pd

from analysis.sources.store import find_one
from harness import study
from harness.driver import executors
from harness.driver.executors.local import LocalExecutor
from harness.driver.worker import run_job
from harness.store.client import Connection
from harness.store.folder import sqlite_url
from harness.store.logged import logged_studies
from harness.store.names import KIND
from harness.trainers.bert.training import rehearsal
from harness.trainers.bert.training.learner import Learner
from tests.support import CPU, write_study


class InProcessExecutor:
    """Runs a job each time the driver waits, which spares the seconds that a worker takes to start."""

    hardware, threads = CPU, 1

    def __init__(self, lab, options):
        self.lab, self.slots, self.queued = lab, options.workers or 2, []

    def size(self, demand):
        pass

    def submit(self, job):
        self.queued.append(job)

    def wait(self, seconds):
        return [(job.id, self.lab.run_job(job)) for job in [self.queued.pop(0)]] if self.queued else []

    def close(self):
        pass


class Lab:
    def __init__(self, folder, monkeypatch, capsys, databases):
        self.folder, self.store, self.capsys = folder, folder / "mlruns", capsys
        self.run_job, self.monkeypatch = run_job, monkeypatch
        self.steps = 0
        """Optimizer steps taken by the last command."""
        self.databases = databases
        self.new_store(self.store)
        step = Learner.step

        def counted(learner, *arguments):
            step(learner, *arguments)
            self.steps += 1

        monkeypatch.chdir(folder)
        monkeypatch.setenv("COLUMNS", "200")
        monkeypatch.setattr(Learner, "step", counted)
        monkeypatch.setattr(rehearsal, "MAX_ROUNDS", 1)
        monkeypatch.setattr(executors, "LocalExecutor", lambda options: InProcessExecutor(self, options))

    def new_store(self, folder):
        """With its databases, which take seconds to create."""
        folder.mkdir()
        for database in self.databases:
            shutil.copy(database, folder)
        return folder

    def use_worker_processes(self):
        """From now on. The driver stays in this process, which spares the seconds that it takes to start."""
        self.monkeypatch.setattr(executors, "LocalExecutor", LocalExecutor)

    def write(self, name="study", recipe=None, **keys):
        return write_study(self.folder, name, recipe, **keys)

    def files(self, **texts):
        """Write files, given by name with `__` for a slash and `_` for the last dot."""
        for name, text in texts.items():
            path = self.folder / ".".join(name.replace("__", "/").rsplit("_", 1))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))

    def scores(self, name="study"):
        """Each arm's mean score, in the metric's own sign."""
        values = defaultdict(list)
        for trial in self.stored(name).trials:
            if trial.result:
                values[trial.arm].append(
                    trial.result.metrics[f"dev/main/{trial.result.tasks['main'].metric}"]
                )
        return {arm: fmean(found) for arm, found in values.items()}

    def call(self, main, *arguments, code=0):
        returned = main(list(map(str, arguments)))
        output = "".join(self.capsys.readouterr())
        assert returned == code, output
        return output

    def run(self, *arguments, code=0):
        self.steps = 0
        return self.call(study.main, *arguments, "--no-figures", code=code)

    def stored(self, name="study"):
        """A study's latest record."""
        return find_one(name, self.store, None).load()

    def logged(self, name="study"):
        """MLflow's copy of a study's latest run."""
        return logged_studies(self.store, name)[0].load()

    def table(self, name="study"):
        return pd.read_csv(self.folder / "reports" / name / "table.csv")

    def results(self, name="study"):
        return pd.read_csv(self.folder / "reports" / name / "results.csv")

    def runs(self, kind="trial"):
        connection = Connection(self.store)
        experiments = [experiment.experiment_id for experiment in connection.experiments()]
        return list(connection.runs(experiments, f"tags.`{KIND}` = '{kind}'"))

    def optuna_trials(self):
        url = sqlite_url(self.store / "optuna.db")
        return {
            name: optuna.load_study(study_name=name, storage=url).trials
            for name in optuna.get_all_study_names(url)
        }
