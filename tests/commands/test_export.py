"""An exported model gives what harness.predict gives."""

import io
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import transformers
import yaml

from harness import export, predict
from harness.store.client import Connection, import_mlflow
from harness.trainers.bert.export.serving import Predictor
from tests.support import RECIPE
from tests.trainers.bert.architectures import build, few_rows, settings

TEXTS = pd.DataFrame(
    {
        "text": ["A good film.", "Dull [SEP] and long. " * 9, "Café?"],
        "text_pair": ["A fine film.", "No.", "Tea!"],
    }
)
LEARNING = {"optimizer": {"lr": 3e-3}, "stages": {"train": {"epochs": 1}}}
LETTERS = {"max_length": 128}
"""For a tokenizer that reads letters. It still cuts the longest of `TEXTS`, and cutting a pair shorter is slow."""


def trained(lab, changes=None, **keys):
    lab.run(lab.write(recipe=RECIPE | LEARNING | (changes or {}), **keys))


def inputs(task):
    return TEXTS[["text"]] if task == "sst" else TEXTS


def assert_same(lab, task, found, *flags):
    inputs(task).to_csv("new.csv", index=False)
    lab.call(
        predict.main, "study", "new.csv", "--task", task, "--text", *inputs(task), "--out", "p.csv", *flags
    )
    ours = pd.read_csv("p.csv")
    assert found["score"].tolist() == pytest.approx(
        ours.get("probability", ours["prediction"]).tolist(), abs=1e-4
    )
    if "probability" in ours:
        assert found["label"].tolist() == ours.get("class", ours["prediction"]).astype(str).tolist()


def exported(lab, task, *flags):
    """Export a task's model, run the usage that is printed, and return the library that the model card names."""
    said = lab.call(export.main, "study", "--task", task, "--out", task, *flags)
    exec(said.partition("Use it with:")[2].partition("Exporting")[0], {})
    return yaml.safe_load((lab.folder / task / "README.md").read_text().split("---")[1])["library_name"]


def through_pipeline(folder, task):
    rows = inputs(task).to_dict("records")
    return pd.DataFrame(transformers.pipeline("text-classification", folder)(rows, truncation=True))


def test_single_texts_pairs_and_regression_with_lora_merged(lab):
    trained(lab, {"lora": {"rank": 2}})
    for task in ("sst", "qqp", "sts"):
        assert exported(lab, task) == "transformers"
        assert_same(lab, task, through_pipeline(task, task))
    card = (lab.folder / "sst/README.md").read_text()
    assert f"| dev | accuracy | {lab.table()['sst_accuracy'][0]:.4f} |" in card
    assert "rank: 2" in card


@pytest.mark.parametrize(
    ("kind", "task", "pooling"),
    [
        ("roberta", "ForMaskedLM", "cls"),
        ("roberta", "", "cls"),
        ("bert", "ForMaskedLM", "cls"),
        *((kind, "", "cls") for kind in ("distilbert", "deberta-v2", "electra", "albert", "modernbert")),
        ("modernbert", "", "mean"),
    ],
)
def test_other_architectures_heads(lab, kind, task, pooling):
    encoder = build(kind, lab.folder / "model", task)
    tasks = {name: {"dataset": name} for name in ("sst", "sts")}
    changes = LETTERS | {"encoder": encoder, "pooling": pooling, "tasks": tasks}
    trained(lab, changes, profile=few_rows(lab.folder))
    for name in tasks:
        lab.call(export.main, "study", "--task", name, "--out", name)
        assert_same(lab, name, through_pipeline(name, name))


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_heads_that_transformers_lacks_go_to_sentence_transformers(lab, pooling):
    cosine = {"tasks.sts.encoding": "cosine"} | ({"tasks.qqp.encoding": "cosine"} if pooling == "cls" else {})
    trained(
        lab,
        LETTERS | cosine | {"pooling": pooling, "encoder": build("bert", lab.folder / "model")},
        profile=few_rows(lab.folder),
    )
    for task in ("qqp", "sts"):
        assert exported(lab, task) == "sentence-transformers"
        assert_same(lab, task, Predictor(task).predict(inputs(task)))


def test_a_causal_model(lab):
    trained(lab, settings("gemma", build("gemma", lab.folder / "model")), profile=few_rows(lab.folder))
    assert exported(lab, "sst") == "sentence-transformers"
    assert_same(lab, "sst", Predictor("sst").predict(TEXTS["text"].tolist()))


def test_a_registered_model_needs_nothing_of_ours(lab):
    trained(lab)
    assert "models:/my model/1" in lab.call(export.main, "study", "--task", "sst", "--register", "my model")
    assert "models:/my model/2" in lab.call(export.main, "study", "--task", "qqp", "--register", "my model")
    program = f"""
import sys
sys.modules["harness"] = sys.modules["analysis"] = None
import mlflow
mlflow.set_tracking_uri({Connection(lab.store).uri!r})
print(mlflow.pyfunc.load_model("models:/my model/2").predict({TEXTS.to_dict("records")!r}).to_csv())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_same(lab, "qqp", pd.read_csv(io.StringIO(done.stdout), dtype={"label": str}))
    (version,) = Connection(lab.store).client.search_model_versions("name='my model' and tags.task='sst'")
    assert_same(lab, "sst", import_mlflow().pyfunc.load_model(version.source).predict(TEXTS["text"].tolist()))


def test_a_searchs_winner_is_the_default(lab):
    trained(lab, search={"trials": 2, "space": {"optimizer.lr": [1e-3, 1e-2]}})
    winner = yaml.safe_load((lab.folder / "reports/study/best.yaml").read_text())["recipe"]["optimizer"]["lr"]
    exported(lab, "sts")
    assert f"lr: {winner}" in (lab.folder / "sts/README.md").read_text()
    assert_same(lab, "sts", through_pipeline("sts", "sts"))


def test_labels_are_this_studys_whoever_trained_the_weights(lab):
    for first, second in (("no", "yes"), ("yes", "no")):
        rows = "".join(
            f"{'good' if row % 2 else 'bad'} {row},{second if row % 2 else first}\n" for row in range(20)
        )
        lab.files(rows_csv=f"text,label\n{rows}")
        task = {"train": "rows.csv", "dev": "rows.csv", "classes": {first: first, second: second}}
        lab.run(lab.write(recipe={"tasks": {"sst": task}}))
    assert lab.steps == 0
    assert exported(lab, "sst")
    assert transformers.AutoConfig.from_pretrained("sst").id2label == {0: "yes", 1: "no"}
    assert_same(lab, "sst", through_pipeline("sst", "sst"))


def test_what_cannot_be_exported_is_refused_and_leaves_nothing(lab):
    trained(lab, arms={"a": {}, "bi": {"tasks.qqp.encoding": "bi"}, "both": {"ensemble": ["a", "bi"]}})

    def refusal(*flags):
        return lab.call(export.main, "study", "--task", "qqp", *flags, code=2)

    assert "'cross' and 'cosine' can be exported" in refusal("--arm", "bi", "--out", "new")
    assert "members one by one" in refusal("--arm", "both", "--out", "new")
    assert "not an empty folder" in refusal("--out", "reports")
    assert "cannot be empty, or hold" in refusal("--register", "a/b")
    shutil.rmtree(lab.store / "checkpoints")
    assert "--retrain" in refusal("--out", "new")
    assert not [*lab.folder.glob("new"), *lab.folder.glob(".export*")]
