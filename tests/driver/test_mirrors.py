"""Nothing waits for MLflow, Optuna or the figures, and a rerun that has nothing to log loads none of them."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from harness import study
from harness.store.client import Connection
from harness.store.mlflow_schema import migrated_schema, schema_file
from tests.support import run

LARGE = {"matplotlib", "mlflow", "optuna", "pandas", "pyarrow", "scipy", "sqlalchemy", "torch"}
CODE = {
    "script": {"command": "python fit.py {x} {seed}"},
    "function": {"trainer": "fit:fit"},
}
FIT = """
import sys
def fit(config, seed):
    return config["x"] + seed
if __name__ == "__main__":
    print("val_acc", int(sys.argv[1]) / 7 + int(sys.argv[2]))
"""


def write(lab, kind="script"):
    lab.files(fit_py=FIT)
    return lab.write(recipe={"x": 1}, grid={"x": [1, 2]}, **CODE[kind])


@pytest.mark.parametrize("kind", CODE)
def test_a_rerun_prints_the_table_and_loads_no_large_library(lab, kind):
    lab.run(path := write(lab, kind))
    output = run("harness.study", path, "--no-figures", cwd=lab.folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"^import time:.*\| +(\w+)$", output, re.MULTILINE))
    assert "Verdict" in output
    assert "pydantic" in imported
    assert imported & LARGE == set()


@pytest.mark.parametrize("loss", ["a run", "mlflow.db", "optuna.db", "artifacts"])
def test_a_rerun_still_restores_what_the_copies_have_lost(lab, loss):
    lab.run(path := write(lab))
    if loss == "a run":
        Connection(lab.store).client.delete_run(lab.runs()[0].info.run_id)
    elif loss == "artifacts":
        shutil.rmtree(lab.store / loss)
    else:
        (lab.store / loss).unlink()
    lab.run(path)
    assert [trial.state for trial in lab.logged().trials] == ["complete"] * 2
    assert len(lab.optuna_trials()["study/arms"]) == 2


def test_the_table_is_printed_before_the_figures_are_drawn(lab, monkeypatch):
    monkeypatch.setattr("analysis.figures.gallery.draw_all", lambda *_: print("drawing") or [])
    output = lab.call(study.main, write(lab))
    assert output.index("Verdict") < output.index("drawing") < output.index("Report:")


def test_the_shipped_tables_are_those_that_mlflows_migrations_make():
    def parts(script):
        """A migration lists a table's constraints in any order."""
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript(script)
            return [sorted(re.split(r"[,\s]+", statement)) for statement in connection.iterdump()]

    assert sorted(parts(schema_file().read_text())) == sorted(parts(migrated_schema()))
