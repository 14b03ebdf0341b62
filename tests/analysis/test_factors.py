"""Factors, `across`, the `table` key and `analysis.compare`, from a study file to its report."""

import itertools
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import analysis
from analysis import compare, report
from analysis.findings import Findings
from tests.support import program

FUNCTION = """
import random

def train(config, seed):
    with open("calls", "a") as calls:
        calls.write(".")
    a, b, level = config["augment"], config["opt"]["mixup"], {"easy": 0.7, "hard": 0.3}[config["data"]]
    noise = random.Random(f"{a} {b} {level} {seed}").gauss(0, 0.001)
    return {"acc": level + 0.1 * a + 0.04 * b - 0.02 * a * b + noise, "loss": 0.5}
"""
RECIPE = {"augment": False, "opt": {"mixup": False}, "data": "easy"}
GRID = {"augment": [False, True], "data": ["easy", "hard"], "opt.mixup": [False, True]}


@pytest.fixture
def write(lab):
    lab.files(toy_py=FUNCTION)
    return lambda name="study", recipe=RECIPE, **keys: lab.write(
        name, recipe, trainer="toy:train", **{"seeds": 3} | keys
    )


def read(name, study="study"):
    return Path("reports", study, name).read_text()


def test_a_grid_across_data_sets(lab, write):
    write(grid=GRID, across="data")
    output = lab.run("study.yaml")
    table, study = lab.table(), analysis.load_study("study")
    assert [name.split("=")[-1] for name in table.versus.dropna()] == list(table.data[table.versus.notna()])
    assert list(table.verdict) == ["baseline", "better", "better", "better"] * 2
    assert list(study.effects.factor) == ["augment", "opt.mixup", "augment x opt.mixup"]
    assert list(study.effects.difference) == pytest.approx([0.09, 0.03, -0.02], abs=0.002)
    assert " ".join(study.across.columns[:9]) == "arm easy hard mean mean_rank wins ties losses verdict"
    assert list(study.across["mean"]) == pytest.approx([0.5, 0.54, 0.6, 0.62], abs=0.002)
    assert list(study.across.mean_rank) == [4, 3, 2, 1]
    assert list(study.across.wins[1:]) == [2, 2, 2]
    shown = "".join(
        read(f"table{kind}.{end}") for kind in ("", "-effects", "-across", "-tasks") for end in ("md", "tex")
    )
    assert "augment=" not in shown + output[output.index("Data: ") :]
    assert "✓" in shown

    trained = Path("calls").read_text()
    style = {
        "percent": True,
        "digits": 1,
        "labels": {"augment": "Aug.", "easy": "E_1", "acc": "Top-1"},
        "label": "t:a",
    }
    style |= {
        "columns": ["difference", "acc"],
        "verdicts": "stars",
        "order": "score",
        "caption": "Mine.",
        "notes": False,
    }
    write(grid=GRID, across="data", table=style)
    lab.run("study.yaml")
    header, _, best = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in read("table.md").splitlines()[2:5]
    )
    assert header == ["data", "Aug.", "mixup", r"Δ \[95% interval\]", "Top-1 (%)"]
    assert best[:3] == [
        "E_1",
        "✓",
        "✓",
    ]
    assert best[3].startswith("+1")
    assert r"\*" in best[3]
    assert best[4].startswith("**82.")
    assert r"\caption{Mine. Profile: smoke." in read("table.tex")
    assert r"\label{t:a-effects}" in read("table-effects.tex")
    assert Path("calls").read_text() == trained
    assert sorted(lab.table().main_acc) == sorted(table.main_acc)

    Path("look.yaml").write_text("digits: 5")
    assert f"{table.main_acc[0]:.5f}" in lab.call(report.main, "--table", "look.yaml")
    Path("look.yaml").write_text("columns: [acc, verdikt]")
    assert "Did you mean 'verdict'" in lab.call(report.main, "--table", "look.yaml", code=2)


def test_named_arms_get_added_seeds_within_each_data_set(lab, write):
    arms = {"augmented": {"augment": True}, "plain": {}, "mixed": {"opt.mixup": True, "versus": "augmented"}}
    write(arms=arms, baseline="plain", grid={"data": ["easy", "hard"]}, across="data", seeds=2, max_seeds=10)
    lab.run("study.yaml")
    table = lab.table()
    assert list(table.verdict) == ["better", "baseline", "worse"] * 2
    assert table.n.min() > 2
    assert list(table.versus[3:].dropna()) == ["plain, data=hard", "augmented, data=hard"]


def test_across_must_name_a_factor(lab, write):
    write(grid=GRID, across="date")
    assert "Did you mean 'data'" in lab.run("study.yaml", code=2)


def test_components_are_check_marks_and_have_no_interactions(lab, write):
    write(recipe=RECIPE | {"augment": True, "opt": {"mixup": True}}, leave_one_out=["augment", "opt.mixup"])
    lab.run("study.yaml")
    assert read("table.md").count("✓") == 4
    effects = analysis.load_study("study").effects
    assert list(effects.difference[:2]) == pytest.approx([0.08, 0.02], abs=0.003)
    assert effects.verdict[2] == "cannot be estimated"
    assert "Cannot be estimated" in read("table-effects.md")


def test_an_incomplete_grid_does_not_mix_up_its_factors():
    cells = [("no", 1, 0.5), ("yes", 1, 0.6), ("no", 2, 0.9)]
    rows = [(a, b, seed, value + seed / 100) for a, b, value in cells for seed in range(2)]
    study = analysis.from_runs(
        pd.DataFrame(rows, columns=["a", "b", "seed", "acc"]), arm=["a", "b"], metric="acc"
    )
    assert list(study.effects.difference[:2]) == pytest.approx([0.1, 0.4])
    assert study.effects.settings[2] == 0


def test_arms_of_different_studies_are_compared(lab, write):
    write("one", arms={"plain": {}})
    write("two", arms={"mixed": {"opt.mixup": True}})
    lab.run("one.yaml", "two.yaml")
    lab.call(compare.main, "one:plain", "two:mixed")
    row = lab.table("comparison").iloc[1]
    assert (row.arm, row.versus, row.verdict) == ("two:mixed", "one:plain", "better")
    assert row.difference == pytest.approx(lab.scores("two")["mixed"] - lab.scores("one")["plain"])
    assert "Did you mean 'mixed'" in lab.call(compare.main, "one:plain", "two:mixd", code=2)


def test_tables_and_numbers_go_into_a_two_column_paper(tmp_path):
    cells = itertools.product(["=a_1 & 5%", "<b>"], [False, True], ["x_y", "50%", "=A&B<"], range(3))
    rows = [(*cell, 0.5 + 0.1 * cell[1] + number % 7 / 1000) for number, cell in enumerate(cells)]
    frame = pd.DataFrame(rows, columns=["kind", "use_it", "data", "seed", "top_1"])
    study = analysis.from_runs(frame, arm=["kind", "use_it"], across="data", metric="top_1", out=tmp_path)

    def compiled(name):
        tables = "".join(rf"\input{{runs/table{kind}}}" for kind in ("", "-effects", "-across"))
        preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\input{runs/numbers}"
        body = rf"\begin{{document}}Gain: \result{{{name}}}.{tables}\end{{document}}"
        (tmp_path / "paper.tex").write_text(preamble + body)
        return subprocess.run(
            [program("pdflatex"), "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True
        )

    done = compiled("runs/effects/use_it/difference")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout, done.stdout
    assert (
        f"use_it/difference}}{{{study.effects.difference[1]:+.4f}}}"
        in (tmp_path / "runs/numbers.tex").read_text()
    )
    assert "no result named" in compiled("runs/effects/use_it/diference").stdout
    assert "<b>" not in (tmp_path / "runs/index.html").read_text()
    assert ",'=A&B<," in (tmp_path / "runs/table-across.csv").read_text()


def test_each_data_set_keeps_its_own_classes(lab):
    lab.files(
        toy_py="""
        def train(config, seed):
            return {"acc": 1, "predictions": {"label": config["data"].split(), "prediction": config["data"].split()}}
        """
    )
    lab.write(
        trainer="toy:train", recipe={"data": ""}, grid={"data": ["a b", "x y z"]}, across="data", seeds=1
    )
    lab.run("study.yaml")
    assert [arm.tasks["main"].classes for arm in Findings(lab.stored()).arms] == [("a", "b"), ("x", "y", "z")]
