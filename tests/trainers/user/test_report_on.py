"""Choose on dev, and report on test."""

from pathlib import Path

import pandas as pd
import pytest

import analysis

CURVE = """
def points(x, seed):
    '''Dev prefers the second epoch and the lower x. Test prefers the first epoch and the higher x.'''
    for epoch, (dev, test) in enumerate([(0.7, 0.9), (0.8, 0.6), (0.75, 0.65)]):
        yield {"epoch": epoch, "val_acc": dev - x / 10 - x * seed / 1000, "test_acc": test + x / 10 + x * seed / 1000}

def train(config, seed, report):
    open("calls", "a").write(".")
    for point in points(config["x"], seed):
        report(**point)
    return {name: point[name] for name in ("val_acc", "test_acc")}

if __name__ == "__main__":
    import sys
    train({"x": float(sys.argv[1])}, int(sys.argv[2]), lambda **point: print(point))
"""
KINDS = [{"command": "python fit.py {x} {seed}"}, {"trainer": "fit:train"}]


def write(lab, kind, code=CURVE, **keys):
    lab.files(fit_py=code)
    return lab.write(**{"recipe": {"x": 0}, "seeds": 3, "grid": {"x": [0, 1]}} | kind | keys)


def read(name):
    return pd.read_csv(f"reports/study/{name}.csv")


@pytest.mark.parametrize("kind", KINDS)
def test_the_epoch_is_chosen_on_dev_and_the_verdict_is_the_test_splits(lab, kind):
    lab.run(write(lab, kind, result="best"))
    assert read("table").verdict[1] == "worse"
    assert read("table-test").verdict[1] == "better"
    assert r"{study/test/x-1/main_acc}{0.701}" in Path("reports/study/numbers.tex").read_text()
    output = lab.run(write(lab, kind, result="best", report_on="test"))
    assert read("table").main_acc.tolist() == pytest.approx([0.6, 0.701])
    assert "Test results" in output
    assert read("table").equals(read("table-test"))
    assert read("table-dev").verdict[1] == "worse"
    assert read("table-effects").verdict[0] == analysis.load_study("study").table.verdict[1] == "better"
    lab.run(write(lab, kind, objective="test_acc"))
    assert len(Path("calls").read_text()) == 6


def test_a_choice_that_was_made_on_test_is_said_to_be_one(lab):
    output = lab.run(write(lab, KINDS[0], objective="test_acc", result="best", seeds=1))
    assert "Test results" in output
    assert "Dev results" not in output
    assert "was made on test" in output
    assert lab.results().query("split == 'dev' and task == 'overall'").value.tolist() == [0.9, 1.0]


def test_a_search_chooses_on_dev_and_gives_its_choices_test_figure(lab):
    search = {"trials": 2, "confirm": 1, "space": {"x": [0, 1]}}
    lab.files(fit_py=CURVE)
    lab.run(lab.write(**KINDS[0], recipe={"x": 0}, seeds=2, search=search, report_on="test"))
    assert (read("table").fresh[0], read("table").test[0]) == (0.75, 0.65)


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("val_acc=0.5 test_loss=2", 0, "Lower is better for loss"),
        ("val_acc=0.5 test_loss=2 test_f1=0.5", 2, "no one test metric is the twin"),
        ("val_acc=0.5", 1, "it gave no test metric"),
    ],
)
def test_without_a_twin_the_only_test_metric_is_reported_or_the_study_asks(lab, line, code, words):
    path = write(lab, KINDS[0], f"print('{line}')", report_on="test", seeds=1)
    assert words in " ".join(lab.run(path, code=code).split())


def test_test_predictions_count_the_test_sets_own_noise(lab):
    code = """
    def train(config, seed):
        def split(right):
            return {"label": [0, 1] * 20, "prediction": [i % 2 if i < right else 1 - i % 2 for i in range(40)]}
        right = 20 + 4 * config["x"] + seed
        return {"val_acc": 75.0, "test_acc": 2.5 * right, "predictions": split(30), "test_predictions": split(right)}
    """
    intervals = []
    for objective in ("val_acc", "accuracy"):
        assert "seed and test-set noise" in " ".join(
            lab.run(write(lab, KINDS[1], code, objective=objective, report_on="test")).split()
        )
        intervals.append(read("table")[["difference", "difference_low"]].iloc[1].tolist())
    assert intervals[0] == pytest.approx([100 * value for value in intervals[1]])
    assert intervals[0][0] == 10


def test_the_built_in_trainer_reports_on_a_labelled_test_split_and_refuses_a_hidden_one(lab):
    for split, size in (("train", 24), ("dev", 8), ("test", 10)):
        rows = "".join(f"{split} text {row},{row % 2}\n" for row in range(size))
        Path(f"{split}.csv").write_text(f"text,label\n{rows}")
    recipe = {"tasks": {"own": {split: f"{split}.csv" for split in ("train", "dev", "test")}}}
    recipe["stages"] = {"fit": {"epochs": 1}}
    lab.run(lab.write(recipe=recipe))
    on_dev, on_test = read("table"), read("table-test")
    assert "Test results" in lab.run(lab.write(recipe=recipe, report_on="test"))
    assert not lab.steps
    assert read("table").equals(on_test)
    assert read("table-dev").equals(on_dev)
    Path("test.csv").write_text("text\nno label here\nnor here\n")
    assert "has no labelled test split" in lab.run(lab.write(recipe=recipe, report_on="test"), code=2)


@pytest.mark.parametrize(("clock", "code"), [("epoch={epoch} ", 0), ("", 1)])
def test_a_test_curve_in_another_source_is_read_at_the_best_epoch_or_not_at_all(lab, clock, code):
    script = f"""
    import sys
    open(sys.argv[1] + "/metrics.csv", "w").write("epoch,val_acc\\n1,0.7\\n2,0.8\\n3,0.75\\n")
    for epoch, value in enumerate([0.9, 0.6, 0.65], 1):
        print(f"{clock}test_acc={{value}}")
    """
    kind = {"command": "python fit.py {dir} {x}"}
    output = lab.run(write(lab, kind, script, result="best", report_on="test", seeds=1), code=code)
    if code:
        assert "no test metric at the point" in " ".join(output.split())
    else:
        assert read("table").main_acc[0] == 0.6
