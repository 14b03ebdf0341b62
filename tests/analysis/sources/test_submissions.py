import json
import random
import re
import shutil

import numpy as np
import pytest

from analysis.contrasts import on_examples_alone
from analysis.findings import Findings
from analysis.measures import TOTAL, scored_weights
from analysis.score import main
from analysis.sources.submissions import read_submission, read_submissions
from harness.errors import InputError

EXPECTED = {
    "model-a": (0.522252, 0.882149, 0.875323, 0.780688),
    "model-b": (0.532243, 0.834653, 0.784806, 0.753100),
    "model-c": (0.456857, 0.375272, 0.445499, 0.518293),
    "vote": (0.534968, 0.831932, 0.834513, 0.761385),
    "median": (0.532243, 0.831932, 0.834513, 0.760477),
}


@pytest.fixture
def score(real_data, capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--data", str(real_data)]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def models(real_data):
    return sorted((real_data.parent / "predictions").iterdir())


def test_real_predictions(score, models):
    found = json.loads(score(*models, "--json"))
    assert list(found) == list(EXPECTED)
    for name, values in EXPECTED.items():
        assert found[name] == pytest.approx(
            dict(zip(("sst", "qqp", "sts", "score"), values, strict=True)), abs=1e-6
        )


def test_confusion_and_examples_that_only_one_model_gets_right(score, models):
    text = re.sub(" +", " ", score(*models))
    for row in ("70 50 14 5 0", "43 169 51 25 1", "11 49 83 76 10", "2 7 38 154 78", "0 4 8 54 99"):
        assert row in text
    for words in ("model-a 58 ", "model-b 64 ", "model-c 72 ", "one class for all of QQP: model-c"):
        assert words in text


def test_shuffled_rows_and_equal_folder_names(score, models, tmp_path):
    copy = tmp_path / models[0].name
    copy.mkdir()
    for path in models[0].iterdir():
        header, *rows = path.read_text().splitlines()
        random.Random(0).shuffle(rows)
        (copy / path.name).write_text("\n".join([header, *rows]))
    found = json.loads(score(models[0], copy, "--json"))
    assert found[str(copy)] == found[str(models[0])]


def test_one_folder_has_no_ensemble_and_can_get_a_report(score, models, tmp_path):
    assert list(json.loads(score(models[0], "--json", "--out", tmp_path))) == ["model-a"]
    assert (tmp_path / "scores" / "confusion-sst.pdf").is_file()


def test_a_missing_file_is_bad_input(real_data, models, tmp_path, capsys):
    shutil.copy(models[0] / "sst-dev-output.csv", tmp_path)
    assert main([str(tmp_path), "--data", str(real_data)]) == 2
    assert "para-dev-output.csv: no such file" in capsys.readouterr().err


def test_no_data_folder_is_bad_input(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["."]) == 2
    assert "--data" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["id \t Predicted \nb , 0.0 \na , 1 \n", '\ufeffID,x\r\n"a",1\r\n\r\nb,0', "a\t1\nb\t0"]
)
def test_layouts(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert read_submission(tmp_path / "p.csv", ["a", "b"], 2) == [1, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1", "missing for 1 of 2 dev ids, such as b"),
        ("a,1\nb,0\na,1", "line 4: the id a is repeated"),
        ("a,1\nb,0\nc,1", "line 4: the id c is not among"),
        ("a,yes", "line 2: cannot read"),
        ("a", "line 2: cannot read"),
        ("a,nan", "finite number"),
        ("a,0.7", "0.7 is not a class"),
        ("a,2", "from 0 to 1"),
    ],
)
def test_refusals(tmp_path, rows, message):
    (tmp_path / "p.csv").write_text(f"id,x\n{rows}\n")
    with pytest.raises(InputError, match=f"p.csv.*{message}"):
        read_submission(tmp_path / "p.csv", ["a", "b"], 2)


def test_one_models_interval_agrees_with_the_bootstrap(real_data, models):
    (arm,) = Findings(read_submissions(models[:1], real_data)).arms
    rng, resampled = np.random.default_rng(0), np.zeros(500)
    for part, weight in scored_weights(arm.tasks).items():
        labels, predictions = arm.answers("dev", part.task)[0, None].inputs(part.metric)
        for index in range(len(resampled)):
            rows = rng.integers(len(labels), size=len(labels))
            pair = labels[rows], predictions[rows]
            value = np.corrcoef(pair)[0, 1] if part.metric == "pearson" else np.equal(*pair).mean()
            resampled[index] += weight * value
    low, high = on_examples_alone(arm, None, TOTAL).interval
    assert (low + high) / 2 == pytest.approx(EXPECTED["model-a"][-1], abs=1e-6)
    assert (high - low) / 2 == pytest.approx(1.96 * resampled.std(), rel=0.1)


def test_a_file_that_is_cut_inside_a_character_is_bad_input(tmp_path):
    path = tmp_path / "cut.csv"
    path.write_bytes("é, 1\né".encode()[:-1])
    with pytest.raises(InputError, match=r"cut\.csv is not valid text"):
        read_submission(path, ["é"], 2)
