import io
import re

import pandas as pd
import pytest

import analysis
from analysis import score
from harness import disk, predict
from tests.support import RECIPE

ARMS = {
    "a": {},
    "b": {"tasks.qqp.encoding": "bi"},
    "untrained": {"stages.pre.epochs": 0, "stages.joint.epochs": 0},
    "all": {"ensemble": ["a", "b", "untrained"], "combine": "mean"},
}


@pytest.mark.parametrize("arm", ["b", "untrained", "all"])
def test_predicting_the_dev_texts_gives_the_stored_predictions(lab, arm):
    lab.run(lab.write(arms=ARMS))
    for task in ("qqp", "sts"):
        stored = (
            analysis.load_study("study").predictions(arm, 0).query(f"split == 'dev' and task == '{task}'")
        )
        stored[["id", "text_a", "text_b"]].to_csv("new.csv", index=False)
        lab.call(predict.main, "study", "new.csv", "--arm", arm, "--task", task, "--out", "out.csv")
        found = pd.read_csv("out.csv")
        assert found.prediction.tolist() == pytest.approx(stored.prediction.tolist(), abs=1e-6)
        if task == "qqp":
            assert found.probability.tolist() == pytest.approx(
                stored.probabilities.map(max).tolist(), abs=1e-5
            )


def test_own_labels_come_back_as_they_were_written_and_text_stays_text(lab):
    rows = "".join(f"some words in row {row},{'ham' if row % 2 else 'spam'}\n" for row in range(40))
    (lab.folder / "mail.csv").write_text(f"text,label\n{rows}")
    (lab.folder / "new.csv").write_text("text\n=SUM(A1) and more words\nplain words here\n")
    lab.run(lab.write(recipe={"tasks": {"mail": {"train": "mail.csv"}}}))
    assert predict.main(["study.yaml", "new.csv"]) == 0
    found = pd.read_csv(io.StringIO(lab.capsys.readouterr().out))
    assert set(found.prediction) <= {"ham", "spam"}
    assert found.text_a[0] == "'=SUM(A1) and more words"


def test_submission_files_have_the_courses_format(lab, real_data):
    lab.run(lab.write(recipe=RECIPE | {"max_length": 8}))
    lab.call(predict.main, "study", "--data", real_data)
    for name in ("sst-dev-output.csv", "para-dev-output.csv", "sts-dev-output.csv"):
        ours, theirs = (
            (folder / name).read_bytes()
            for folder in (lab.folder / "predictions", real_data.parent / "predictions/model-a")
        )
        masked = [
            re.sub(rb"(?<= , )-?\d+(\.[\de-]+)?", lambda match: b"float" if match[1] else b"int", text)
            for text in (ours, theirs)
        ]
        assert masked[0] == masked[1]
    assert len((lab.folder / "predictions/sst-test-output.csv").read_text().splitlines()) == 1 + 2210
    assert '"predictions"' in lab.call(score.main, "predictions", "--data", real_data, "--json")


def test_mistakes_are_named(lab):
    lab.run(lab.write(arms={"cross": {}}))
    (lab.folder / "new.csv").write_text("text\nsome words\n")
    assert "Did you mean 'cross'?" in lab.call(predict.main, "study", "new.csv", "--arm", "cros", code=2)
    assert "say which task" in lab.call(predict.main, "study", "new.csv", code=2)
    assert "name a new file" in lab.call(predict.main, "study", "new.csv", "--out", "new.csv", code=2)
    lab.call(disk.main, "--free", "models")
    assert "--retrain" in lab.call(predict.main, "study", "new.csv", "--task", "sst", code=2)
